"""Sampling an image at arbitrary positions: aware of nodata, and without aliasing where it is reduced."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matcli.kernels import kernel
from matcli.tiles import Shape, Window

RADII = {"nearest": 0, "bilinear": 1, "cubic": 2}
_MIN_REDUCTION = 1.25  # A slighter one aliases too little to be worth a wider filter.


def stretch(pixels: np.ndarray) -> tuple[float, float]:
    """From where a cell and its two neighbours fall in a source, how many of its columns and rows a cell spans."""
    across, down = np.nan_to_num(np.linalg.norm(pixels[:, 1:] - pixels[:, :1], axis=1), nan=1.0)
    return float(across), float(down)


@dataclass(frozen=True)
class Sampler:
    """Samples the image behind `read`, in which `nodata` and NaN are missing, into `dtype` with `fill` for nodata.

    `reduction` is the number of source columns and rows for each result pixel. A result is missing where the
    nearest source value is; elsewhere it draws on the valid values alone, and never comes out as `fill`.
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
        """`positions` are 2 x height x width float32 columns and rows, counted from `origin`; NaN gives nodata.

        Returns bands x height x width, and the number of pixels that are valid in some band.
        """
        radius = RADII[self.method]
        across, down = (float(factor) if factor >= _MIN_REDUCTION and radius else 1.0 for factor in self.reduction)
        (left, top), (right, bottom) = (
            np.add(extreme.reduce(positions.reshape(2, -1), 1), origin) for extreme in (np.fmin, np.fmax)
        )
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
        return result, _sample(
            self.read(window), float(self.nodata), positions, shift, radius, (across, down), output, result
        )


@kernel
def _weight(distance: float, radius: int) -> float:
    """A triangle, or Keys's cubic with a = -1/2."""
    if radius == 1:
        return max(1 - distance, 0.0)
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 if distance < 2 else 0.0


@kernel
def _taps(position: float, size: int, radius: int, reduction: float, weights: np.ndarray) -> tuple[int, int]:
    """The first source index and the number of them; their weights go into `weights`."""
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
    """Rounded and clamped for an integer type, and kept off its nodata value."""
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
    bands, height, width = source.shape
    fill, lowest, highest = output
    across, down = np.empty(int(2 * radius * reduction[0]) + 2), np.empty(int(2 * radius * reduction[1]) + 2)
    is_plain = radius == 1 and reduction[0] == 1 and reduction[1] == 1
    flat, valid = source.reshape(bands, -1), 0
    for row in range(positions.shape[1]):
        for column in range(positions.shape[2]):
            x, y = positions[0, row, column] + shift[0], positions[1, row, column] + shift[1]
            if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
                for band in range(bands):
                    result[band, row, column] = fill
                continue
            done = 0
            if is_plain and 0 <= x < width - 1 and 0 <= y < height - 1:
                i, j = int(y), int(x)
                upper = np.uint64(i * width + j)
                lower, one, u, v = upper + np.uint64(width), np.uint64(1), x - j, y - i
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
            if done < bands:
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
                                total, weights = total + down[m] * across[n] * tap, weights + down[m] * across[n]
                    # Among gaps, a cubic's negative lobes can cancel the rest.
                    result[band, row, column] = _stored(
                        total / weights if weights > 0.3 else nearest, fill, lowest, highest
                    )
                    is_valid = True
            valid += is_valid
    return valid
