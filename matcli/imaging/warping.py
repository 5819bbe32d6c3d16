"""Sampling an image at arbitrary positions: aware of nodata, and without aliasing where it is reduced."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matcli.kernels import kernel
from matcli.tiles import Shape, Window

RADII = {"nearest": 0, "bilinear": 1, "cubic": 2}  # Of each method's filter, in pixels.
_MIN_REDUCTION = 1.25  # A slighter one aliases too little to be worth a wider filter.


def reduction_of(pixels: np.ndarray) -> tuple[float, float]:
    """Return how many columns and how many rows of a source one result pixel spans, which is a `Sampler`'s `reduction`.

    `pixels` is 2 x 3: the source column and row of a result pixel, and of its neighbours across and down.
    """
    across, down = np.nan_to_num(np.linalg.norm(pixels[:, 1:] - pixels[:, :1], axis=1), nan=1.0)
    return float(across), float(down)


@dataclass(frozen=True)
class Sampler:
    """Samples an image at arbitrary positions.

    A result is missing where the nearest source value is. Elsewhere it draws on the valid values alone, and never comes
    out as `fill`.

    Attributes:
        read: Returns a window of the source, as bands x height x width.
        shape: The source's height and width.
        bands: The number of bands.
        nodata: The source's value for missing data. NaN is always missing.
        dtype: The type of the result.
        fill: The result's value for missing data.
        method: `nearest`, `bilinear` or `cubic`.
        reduction: The number of source columns and rows for each result pixel.
    """

    read: Callable[[Window], np.ndarray]
    shape: Shape
    bands: int
    nodata: float
    dtype: np.dtype
    fill: float
    method: str
    reduction: tuple[float, float] = (1, 1)

    def sample(self, positions: np.ndarray, origin: tuple[int, int] = (0, 0)) -> tuple[np.ndarray, int]:
        """Return the values at `positions` as bands x height x width, and the number of pixels valid in some band.

        `positions` is 2 x height x width float32 columns and rows of the source, counted from the column and the row in
        `origin`. A position of NaN gives nodata.
        """
        radius = RADII[self.method]
        across, down = (float(factor) if factor >= _MIN_REDUCTION and radius else 1.0 for factor in self.reduction)
        left, top = np.fmin.reduce(positions.reshape(2, -1), 1) + origin
        right, bottom = np.fmax.reduce(positions.reshape(2, -1), 1) + origin
        result = np.empty((self.bands, *positions.shape[1:]), self.dtype)
        window = Window(0, 0, 0, 0)
        if np.isfinite([left, top, right, bottom]).all():
            window = Window.around(top, left, bottom, right).grown(math.ceil(radius * max(across, down)))
            window = window.clipped(self.shape)
        if not window.area:
            result.fill(self.fill)
            return result, 0
        limits = np.iinfo(self.dtype) if self.dtype.kind in "iu" else None
        lowest, highest = (float(limits.min), float(limits.max)) if limits else (-math.inf, math.inf)
        shift = float(origin[0] - window.left), float(origin[1] - window.top)
        output = (float(self.fill), lowest, highest)
        source = self.read(window)
        valid_pixels = _sample(source, float(self.nodata), positions, shift, radius, (across, down), output, result)
        return result, valid_pixels


@kernel
def _weight(distance: float, radius: int) -> float:
    """Return the filter's weight at a distance in pixels: a triangle for radius 1, or Keys's cubic with a = -1/2."""
    if radius == 1:
        return max(1 - distance, 0.0)
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 if distance < 2 else 0.0


@kernel
def _taps(position: float, size: int, radius: int, reduction: float, weights: np.ndarray) -> tuple[int, int]:
    """Fill `weights` for one axis of `size` pixels, and return the first source index and the number of taps."""
    if radius == 0:
        weights[0] = 1
        return int(position + 0.5), 1
    first = max(math.floor(position - radius * reduction) + 1, 0)
    count = min(math.floor(position + radius * reduction) + 1, size) - first
    for tap in range(count):
        weights[tap] = _weight(abs(first + tap - position) / reduction, radius)
    return first, count


@kernel
def _stored(value: float, fill: float, lowest: float, highest: float) -> float:
    """Return the value to store. For an integer type it is rounded, clamped and kept off the nodata value `fill`."""
    if lowest == -math.inf:
        return value
    rounded = min(max(np.floor(value + 0.5), lowest), highest)
    if rounded != fill:
        return rounded
    return fill + 1 if (value >= fill or fill == lowest) and fill < highest else fill - 1


@kernel
def _sample(
    source: np.ndarray,
    nodata: float,
    positions: np.ndarray,
    shift: tuple[float, float],
    radius: int,
    reduction: tuple[float, float],
    output: tuple[float, float, float],
    result: np.ndarray,
) -> int:
    """Fill `result` for `Sampler.sample`, and return the number of pixels that are valid in some band.

    `shift` takes `positions` to the columns and rows of `source`. `output` is the result's nodata value, and then the
    lowest and the highest value of its type.
    """
    bands, height, width = source.shape
    fill, lowest, highest = output
    across, down = np.empty(int(2 * radius * reduction[0]) + 2), np.empty(int(2 * radius * reduction[1]) + 2)
    is_bilinear = radius == 1 and reduction[0] == 1 and reduction[1] == 1
    flat = source.reshape(bands, -1)
    valid_pixels = 0
    for row in range(positions.shape[1]):
        for column in range(positions.shape[2]):
            x, y = positions[0, row, column] + shift[0], positions[1, row, column] + shift[1]
            if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
                for band in range(bands):
                    result[band, row, column] = fill
                continue
            # The fast path: four neighbours, for as many bands as have all four valid.
            done = 0
            if is_bilinear and 0 <= x < width - 1 and 0 <= y < height - 1:
                i, j = int(y), int(x)
                upper = np.uint64(i * width + j)
                lower = upper + np.uint64(width)
                one = np.uint64(1)
                u = x - j
                v = y - i
                while done < bands:
                    plane = np.uint64(done)
                    a, b = np.float64(flat[plane, upper]), np.float64(flat[plane, upper + one])
                    c, d = np.float64(flat[plane, lower]), np.float64(flat[plane, lower + one])
                    top = a + u * (b - a)
                    value = top + v * (c + u * (d - c) - top)
                    if (value != value) | (a == nodata) | (b == nodata) | (c == nodata) | (d == nodata):
                        break
                    result[plane, row, column] = _stored(value, fill, lowest, highest)
                    done += 1
            is_valid = done > 0
            if done < bands:  # The general path: a weighted mean of the valid taps.
                left, columns = _taps(x, width, radius, reduction[0], across)
                first, rows = _taps(y, height, radius, reduction[1], down)
                for band in range(done, bands):
                    nearest = source[band, int(y + 0.5), int(x + 0.5)]
                    if nearest != nearest or nearest == nodata:
                        result[band, row, column] = fill
                        continue
                    total = weights = 0.0
                    for m in range(rows):
                        start = np.uint64((first + m) * width + left)
                        for n in range(columns):
                            tap = flat[np.uint64(band), start + np.uint64(n)]
                            if tap == tap and tap != nodata:
                                total += down[m] * across[n] * tap
                                weights += down[m] * across[n]
                    # Among gaps, a cubic's negative lobes can cancel the rest.
                    mean = total / weights if weights > 0.3 else nearest
                    result[band, row, column] = _stored(mean, fill, lowest, highest)
                    is_valid = True
            valid_pixels += is_valid
    return valid_pixels
