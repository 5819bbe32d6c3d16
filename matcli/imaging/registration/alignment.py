"""Fitting one raster on another, and choosing how much freedom the motion needs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from matcli.geo.rasters import Raster
from matcli.imaging.grey import Correlation, Grey, detail
from matcli.imaging.registration.flow import flow_in_tile
from matcli.imaging.registration.lucas_kanade import Fit, RegistrationError
from matcli.imaging.registration.pyramid import register
from matcli.imaging.registration.rasters import Positions, Warp, grey_of, grey_sampler
from matcli.threads import ordered_map
from matcli.tiles import Window

# The levels of the flow's pyramid. It reaches about 8 pixels with the first, and 32 with the second.
_SHORT_FLOW = 3
_LONG_FLOW = 5
# Flow matches some noise too, which takes away up to a fifth of the mismatch between two dates. It is chosen only if it
# takes away clearly more, and if there was a mismatch to speak of.
_MIN_SHARE_REMOVED = 1 / 3
_MIN_GAIN = 0.05
_MIN_GAIN_OF_LONG_FLOW = 0.01
# Motions are compared in a few windows that both images fill, out of a lattice of candidates.
_SAMPLE_SIDE = 256
_SAMPLE_COUNT = 4
_CANDIDATES_A_SIDE = 6


@dataclass(frozen=True)
class Alignment:
    """How an image is moved onto a reference.

    Attributes:
        base: The reference's grey values.
        other: The image's grey values, on its own grid.
        warp: The way from the reference's pixels to the image's.
        motion: The kind of motion: "none", one of `pyramid.MOTIONS`, or "flow".
        fit: The fit of the motion in `warp`, or None if there is none.
        flow_levels: The levels of the flow that comes on top of it, or 0 for no flow.
    """

    base: Grey
    other: Grey
    warp: Warp
    motion: str = "none"
    fit: Fit | None = None
    flow_levels: int = 0

    @classmethod
    def unmoved(cls, image: Raster, reference: Raster) -> Alignment:
        """Return the alignment that leaves an image where its georeferencing puts it."""
        return cls(grey_of(reference), grey_of(image), Warp(reference.grid, image.grid, np.eye(3)))

    def positions(self, tile: Window) -> Positions:
        """Return where a tile's pixels fall in the image. A tile starts at multiples of 16 if there is flow."""
        flow = flow_in_tile(self.base, self.warp.grey(self.other), tile, self.flow_levels) if self.flow_levels else None
        return self.warp.positions(tile, flow)


def fit_motion(unmoved: Alignment, motion: str | None) -> Alignment:
    """Return the alignment by a kind of motion, or raise RegistrationError.

    By default, photos get a homography. Maps get a shift, or flow where one shift does not fit.
    """
    if not unmoved.warp.is_on_map:
        if motion == "flow":
            return _with_flow(_fitted(unmoved, "homography"), _LONG_FLOW)
        return _fitted(unmoved, motion or "homography")
    if motion not in (None, "flow"):
        return _fitted(unmoved, motion)
    try:
        rigid = _fitted(unmoved, "translation")
    except RegistrationError:
        rigid = _fitted(unmoved, "affine")  # On a slope, only a narrow band follows any one shift.
    windows = _sample_windows(rigid)
    if motion == "flow":
        return _best_flow(unmoved, rigid, windows)[0]
    before = _agreement(rigid, windows)
    if not before < 1 - _MIN_GAIN:
        return rigid
    flow, after = _best_flow(unmoved, rigid, windows)
    is_needed = after - before >= max(_MIN_GAIN, _MIN_SHARE_REMOVED * (1 - before))
    return flow if is_needed else rigid


def _fitted(unmoved: Alignment, motion: str) -> Alignment:
    """Return the alignment by one of `pyramid.MOTIONS`."""
    warp = unmoved.warp
    needs_placing = warp.is_on_map and not warp.image.matches(warp.reference)
    fit = register(unmoved.base, warp.grey(unmoved.other) if needs_placing else unmoved.other, motion)
    return replace(unmoved, warp=replace(warp, motion=fit.matrix), motion=motion, fit=fit)


def _with_flow(alignment: Alignment, levels: int) -> Alignment:
    return replace(alignment, motion="flow", flow_levels=levels)


def _best_flow(unmoved: Alignment, rigid: Alignment, windows: Sequence[Window]) -> tuple[Alignment, float]:
    """Return the flow that makes two maps agree best in the windows, with its `_agreement`.

    A short flow after an affine motion suits an even slope. Rougher ground needs a long one, which strays more easily.
    """
    affine = rigid
    with suppress(RegistrationError):
        affine = _fitted(unmoved, "affine") if rigid.motion != "affine" else rigid
    short, long = _with_flow(affine, _SHORT_FLOW), _with_flow(rigid, _LONG_FLOW)
    short_agreement, long_agreement = (_agreement(flow, windows) for flow in (short, long))
    if long_agreement > short_agreement + _MIN_GAIN_OF_LONG_FLOW:
        return long, long_agreement
    return short, short_agreement


def _sample_windows(alignment: Alignment) -> list[Window]:
    """Return a few windows of the reference that are spread over the ground that both images show."""
    base = alignment.base
    moved = alignment.warp.grey(alignment.other)
    tops, lefts = (
        np.unique(np.linspace(0, math.ceil(side / _SAMPLE_SIDE) - 1, _CANDIDATES_A_SIDE).round()) for side in base.shape
    )
    candidates = [Window(int(top), int(left), 1, 1).scaled(_SAMPLE_SIDE) for top, left in product(tops, lefts)]
    candidates = [window.clipped(base.shape) for window in candidates]
    shared = list(ordered_map(lambda window: np.isfinite(base.read(window) + moved.read(window)).sum(), candidates))
    filled = [window for window, count in zip(candidates, shared, strict=True) if count >= max(max(shared) / 2, 1)]
    count = min(_SAMPLE_COUNT, len(filled))
    return [filled[(2 * number + 1) * len(filled) // (2 * count)] for number in range(count)]


def _agreement(alignment: Alignment, windows: Sequence[Window]) -> float:
    """Return the correlation of the two images' fine detail in the windows once they are aligned, or NaN."""
    sampler = grey_sampler(alignment.other, alignment.warp.reduction)

    def compare(window: Window) -> Correlation:
        moved = sampler.sample(*alignment.positions(window))[0][0]
        return Correlation.of(detail(alignment.base.read(window)), detail(moved))

    return Correlation.pooled(ordered_map(compare, windows))
