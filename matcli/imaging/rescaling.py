"""Reducing and enlarging images between two grids whose axes are parallel, at any ratio and offset.

Each step is a banded matrix for each axis. Matrix products are as fast as a compiled loop, and spare loading Numba.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

_CUBIC_RADIUS = 2
_CORRECTIONS = 2  # Each leaves a third of the error, at most.
_RADIUS = _CUBIC_RADIUS * (1 + _CORRECTIONS)  # The reach of the enlarging filter, in coarse pixels.
_FILL_DECAY = 0.1  # A gap takes the mean of its valid neighbours, whose weights fall by this factor for each pixel.
_BLOCK_ROWS = 32  # Of a filter's matrix. A reducing filter, whose rows are wider, takes fewer at a time.
_PHASE_DIGITS = 4
_CACHED_SPANS = 256


class AxisFilter:
    """A linear filter along one axis, from its matrix of results x sources. It skips the matrix's zeros."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._length = len(matrix)
        self._blocks = []
        block_rows = math.ceil(_BLOCK_ROWS * min(len(matrix) / matrix.shape[1], 1))
        for start in range(0, len(matrix), block_rows):
            results = slice(start, start + block_rows)
            used = np.flatnonzero(matrix[results].any(0))
            sources = slice(used[0], used[-1] + 1)
            self._blocks.append((results, sources, matrix[results, sources].astype(np.float32)))

    def down(self, image: np.ndarray) -> np.ndarray:
        """Filter each column of a float32 height x width image."""
        filtered = np.empty((self._length, image.shape[1]), np.float32)
        for results, sources, weights in self._blocks:
            np.matmul(weights, image[sources], out=filtered[results])
        return filtered

    def down_in_strips(self, image: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the result of `down` a few rows at a time, so that the caller can use them while they are in cache."""
        for results, sources, weights in self._blocks:
            yield results, weights @ image[sources]

    def across(self, image: np.ndarray) -> np.ndarray:
        """Filter each row of a float32 height x width image."""
        filtered = np.empty((len(image), self._length), np.float32)
        for results, sources, weights in self._blocks:
            np.matmul(image[:, sources], weights.T, out=filtered[:, results])
        return filtered


@dataclass(frozen=True)
class Span:
    """A run of fine pixels along one axis, with the filters between it and the coarse pixels around it.

    Attributes:
        coarse: The coarse pixels that the run is enlarged from. They may lie outside the image.
        fine: The fine pixels that those cover, which include the run.
        nearest: For each pixel of the run, the index in `coarse` of the pixel that it lies in.
        reduce: From `fine` to `coarse`, by the mean over each pixel's area.
        correct: From `coarse` to `coarse`. Applied before `enlarge`, it makes `reduce` give the coarse values again.
        enlarge: From `coarse` to the run, by cubic interpolation.
        spread: From `coarse` to `coarse`, with the weights by which gaps are filled.
    """

    coarse: range
    fine: range
    nearest: np.ndarray
    reduce: AxisFilter
    correct: AxisFilter
    enlarge: AxisFilter
    spread: AxisFilter

    @classmethod
    def of(cls, run: range, origin: float, step: float) -> Span:
        """Return the span of a run. The edge at which fine pixel `i` begins is at `origin + i * step` coarse pixels."""
        # Runs that begin at the same fraction of a coarse pixel share their filters.
        whole, phase = divmod(round(origin + run.start * step, _PHASE_DIGITS), 1)
        span = _first_span(len(run), round(phase, _PHASE_DIGITS), step)
        return replace(span, coarse=_moved(span.coarse, int(whole)), fine=_moved(span.fine, run.start))


def _moved(pixels: range, distance: int) -> range:
    return range(pixels.start + distance, pixels.stop + distance)


@lru_cache(_CACHED_SPANS)
def _first_span(length: int, origin: float, step: float) -> Span:
    """Return the span of the first `length` fine pixels, which begin at `origin` within the first coarse one."""
    coarse = range(-_RADIUS, math.ceil(origin + length * step) + _RADIUS)
    fine = range(math.floor((coarse.start - origin) / step), math.ceil((coarse.stop - origin) / step))
    centres = origin + (np.array(fine) + 0.5) * step
    distances = np.abs(centres[:, None] - (np.array(coarse) + 0.5))
    areas = (0.5 + step / 2 - distances.T).clip(0, step)
    areas /= areas.sum(1, keepdims=True)
    cubic = _cubic(distances)
    cubic /= cubic.sum(1, keepdims=True)

    # Interpolating and then reducing blurs. This series undoes that, and unlike an inverse it has a short reach.
    error = np.eye(len(coarse)) - areas @ cubic
    correction = np.sum([np.linalg.matrix_power(error, power) for power in range(_CORRECTIONS + 1)], axis=0)
    apart = np.abs(np.subtract.outer(coarse, coarse))
    spread = _FILL_DECAY ** apart.clip(max=_RADIUS) * (apart <= _RADIUS)
    run = slice(-fine.start, length - fine.start)
    nearest = np.floor(centres[run]).astype(int) - coarse.start
    return Span(coarse, fine, nearest, *map(AxisFilter, (areas, correction, cubic[run], spread)))


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Return the weight that cubic interpolation (Keys, a = -1/2) gives a sample at each distance in pixels."""
    near = np.polyval([1.5, -2.5, 0, 1], distance)
    far = np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < _CUBIC_RADIUS], [near, far])


def weighted_means(image: np.ndarray, down: AxisFilter, across: AxisFilter) -> np.ndarray:
    """Return the means of a float32 image's valid pixels under two filters, with NaN where they reach none."""
    is_valid = np.isfinite(image)
    with np.errstate(invalid="ignore"):
        sums = across.across(down.down(np.where(is_valid, image, 0)))
        return sums / across.across(down.down(is_valid.astype(np.float32)))


def reduced(image: np.ndarray, rows: Span, columns: Span) -> np.ndarray:
    """Return the mean of the valid fine pixels in each coarse one. `image` holds the `fine` pixels of both spans."""
    with np.errstate(invalid="ignore"):
        means = columns.reduce.across(rows.reduce.down(image))
    if np.isfinite(means).all():  # A gap would have spread to them.
        return means
    return weighted_means(image, rows.reduce, columns.reduce)


def enlarged(image: np.ndarray, rows: Span, columns: Span) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the runs of two spans in strips, each with its rows, interpolated from the spans' `coarse` pixels.

    Gaps are filled from their neighbours first.
    """
    if not (is_valid := np.isfinite(image)).all():
        filling = weighted_means(image, rows.spread, columns.spread)
        image = np.where(is_valid, image, np.where(np.isnan(filling), 0, filling))
    corrected = rows.correct.down(columns.correct.across(image))
    return rows.enlarge.down_in_strips(columns.enlarge.across(corrected))
