"""Aligned views to a map, tile by tile."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matcli.geo.legends import UNLABELLED
from matcli.nets import crf
from matcli.nets.segmenters import Segmenter
from matcli.nets.tuning import fold_batch_norm
from matcli.progress import track
from matcli.scene.crops import look_up_histograms
from matcli.scene.model import SceneModel
from matcli.scene.segmenters import build_segmenter, standardised
from matcli.tiles import Shape, Window, tiles
from matcli.training.hardware import return_freed_memory
from matcli.training.placement import Placement

# Tiles start on multiples of the coarsest stride, so that they sample the scene just as one pass would.
_ALIGNMENT = 64
_MARGIN = 192
_TILE_VALUES = 60_000_000  # Bounds a tile's pixels times its bands and classes.
_LARGEST_TILE = 2048
_PIXEL_TILE = 256
_STRIP = 64


@dataclass(frozen=True)
class Views:
    """Each of `readers` gives bands x height x width, with NaN for nodata."""

    shape: Shape
    readers: Sequence[Callable[[Window], np.ndarray]]
    read_segments: Callable[[Window], np.ndarray] | None = None
    histograms: np.ndarray | None = None


class Mapper:
    """`voting` counts each view's best class, and otherwise probabilities are averaged."""

    def __init__(self, model: SceneModel, placement: Placement, voting: bool, use_crf: bool, tile: int | None) -> None:
        self.model, self.placement, self.voting, self.use_crf = model, placement, voting, use_crf
        self.ids = np.array([UNLABELLED, *model.legend], np.uint16)
        self.net = build_segmenter(model).eval()
        self.margin = _aligned(_MARGIN + self.net.context_reach) if isinstance(self.net, Segmenter) else 0
        if model.spec.backbone:
            self.net = placement.module(fold_batch_norm(self.net, *self._probe()))
            if placement.bf16:
                for module in self.net.modules():
                    if isinstance(module, torch.nn.Conv2d):
                        module.bfloat16()
        self.net.to(placement.device)
        fitting = math.isqrt(_TILE_VALUES // (len(model.mean) + len(model.legend)))
        self.side = _aligned(tile or (min(fitting, _LARGEST_TILE) if model.spec.backbone else _PIXEL_TILE))

    def _probe(self) -> tuple[Tensor, list[Tensor]]:
        random, side = torch.Generator().manual_seed(0), _ALIGNMENT
        strides = self.model.spec.histogram_strides if self.model.bins else []
        histograms = [torch.rand(1, self.model.bins, side // s, side // s, generator=random) for s in strides]
        return torch.randn(1, len(self.model.mean), side, side, generator=random), histograms

    def map(self, views: Views) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """Each tile with its class ids (UNLABELLED where no view sees) and its confidence (NaN there)."""
        # The scene's own edges need no margin, which leaves room for more of it.
        size = [_aligned(side / math.ceil(max(side - 2 * self.margin, 1) / self.side)) for side in views.shape]
        parts = list(tiles(views.shape, (size[0], size[1])))
        for tile in track(parts, "mapping", len(parts)):
            area = tile.grown(_aligned(crf.REACH) * self.use_crf).clipped(views.shape)
            with torch.inference_mode():
                tally = _Tally(area, len(self.model.legend), self.placement.device, self.voting and not self.use_crf)
                (self._add_views if self.model.spec.backbone else self._add_spectra)(tally, views, area)
                best, confidence = (part[tile.slices(area)].cpu().numpy() for part in self._decided(tally))
            del tally
            if self.margin:
                return_freed_memory()
            yield tile, self.ids[best], confidence

    def _decided(self, tally: "_Tally") -> tuple[Tensor, Tensor]:
        if self.use_crf and tally.count.any():
            seen = tally.count[..., None]
            shares = (tally.total / seen.clamp(min=1)).permute(2, 0, 1).contiguous()
            tally.total = crf.refine(shares, tally.guide / tally.count).permute(1, 2, 0) * seen
        return tally.result()

    def _add_views(self, tally: "_Tally", views: Views, area: Window) -> None:
        whole = Window(0, 0, *map(_aligned, views.shape))
        window = area.grown(self.margin)
        window = Window(window.top, window.left, *map(_aligned, window.shape)).overlap(whole)
        histograms = []
        if views.read_segments and views.histograms is not None:
            inside, segments = window.clipped(views.shape), np.zeros(window.shape, np.uint32)
            segments[inside.slices(window)] = views.read_segments(inside)
            maps = look_up_histograms(views.histograms, segments, self.model.spec.histogram_strides)
            histograms = [self.placement.maps(one[None]) for one in maps]
        own = (0, *area.slices(window))
        for read in views.readers:
            images, seen = standardised(torch.from_numpy(read(window)).to(self.placement.device)[None], self.model)
            if not seen[own].any():
                continue
            if self.use_crf:
                tally.guide = tally.guide + images.movedim(1, 0)[(slice(None), *own)] * seen[own]
            images = images.to(torch.bfloat16 if self.placement.bf16 else None, memory_format=torch.channels_last)
            with self.placement.autocast():
                scores = self.net(images, histograms).fine.float()
            tally.add_enlarged(scores, seen[own], window, len(views.readers) > 1)

    def _add_spectra(self, tally: "_Tally", views: Views, area: Window) -> None:
        from matcli.imaging.spectra import spectra_across_views

        stack = np.stack([read(area) for read in views.readers])
        spectra = spectra_across_views(stack.reshape(*stack.shape[:2], -1))
        inputs, seen = standardised(torch.from_numpy(spectra).to(self.placement.device), self.model)
        tally.count += seen[:, 0].reshape(area.shape)
        tally.total += self.net(inputs.flatten(1)).softmax(1).reshape(*area.shape, -1) * tally.count[..., None]
        tally.guide = inputs[..., inputs.shape[2] // 2].T.reshape(-1, *area.shape) * tally.count


class _Tally:
    """The views' votes or probabilities for each pixel of an area."""

    def __init__(self, area: Window, classes: int, device: torch.device, voting: bool) -> None:
        self.area, self.voting, self.has_votes = area, voting, False
        self.total = torch.zeros(*area.shape, classes, device=device)
        self.count = torch.zeros(area.shape, device=device)
        self.guide = torch.zeros((), device=device)

    def add_enlarged(self, scores: Tensor, seen: Tensor, window: Window, among_several: bool) -> None:
        """`scores` cover `window` at a reduced size. They are enlarged in strips, which stay in the cache."""
        stride, self.has_votes = window.height // scores.shape[2], self.voting and among_several
        columns = self.area.slices(window)[1]
        for top in range(0, self.area.height, _STRIP):
            rows, start = slice(top, top + _STRIP), self.area.top - window.top + top
            first = max(start // stride - 1, 0)
            coarse = scores[:, :, first : (start + _STRIP) // stride + 2]
            strip = functional.interpolate(coarse, scale_factor=stride, mode="bilinear")[0].permute(1, 2, 0)
            shares = strip[start - first * stride :][: len(seen[rows]), columns].softmax(2)
            if self.has_votes:  # A thousandth of the probability breaks ties.
                best = shares.argmax(2, keepdim=True)
                shares.mul_(1e-3).scatter_add_(2, best, torch.ones_like(best, dtype=shares.dtype))
            self.total[rows].addcmul_(shares, seen[rows, :, None].float())
        self.count += seen

    def result(self) -> tuple[Tensor, Tensor]:
        """The best class from 1, or 0; and its share of the votes, or its mean probability."""
        highest, best = self.total.max(2)
        return (best + 1) * (self.count > 0), (highest.floor() if self.has_votes else highest) / self.count


def _aligned(size: float) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
