"""Grey images for matching: reduced, normalised and sampled, with NaN for nodata."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from matcli.threads import ordered_map
from matcli.tiles import TILE, Shape, Window, tiles

_NEIGHBOURHOOD = 15  # The side, in pixels, of the square over which the local mean and contrast are taken.
_MIN_SAMPLED_PIXELS = 10_000
_MIN_VALID_SHARE = 0.25  # Of a block, for its mean to be valid.


@dataclass(frozen=True)
class Grey:
    """A grey image that is read by window, so that it need not fit in memory. `Grey.of` makes one from an array.

    Attributes:
        shape: The height and the width, in pixels.
        read: Returns a window's height x width float32 values, in any units, with NaN for nodata. It is asked only
            for windows inside the image, and several threads may call it at once.
    """

    shape: Shape
    read: Callable[[Window], np.ndarray]

    @classmethod
    def of(cls, image: np.ndarray) -> Grey:
        """Return the grey image of an array.

        Args:
            image: Height x width, or height x width x channels, of which the mean is taken. It may have any numeric
                dtype and any units. NaN is nodata.
        """
        grey = image.astype(np.float32, copy=False) if image.ndim == 2 else image.mean(2, dtype=np.float32)
        return cls((grey.shape[0], grey.shape[1]), lambda window: grey[window.slices()])

    def reduced(self, window: Window, factor: int) -> np.ndarray:
        """Return a window of the image reduced `factor` times, as float32 with NaN for nodata and outside the image.

        Args:
            window: The part to return, in pixels of the reduced image.
            factor: The side of the block of pixels that is averaged into each one.
        """
        result = np.full(window.shape, np.nan, np.float32)
        inside = window.clipped((self.shape[0] // factor, self.shape[1] // factor))
        side = max(TILE // factor, 1)
        parts = [
            tile._replace(top=tile.top + inside.top, left=tile.left + inside.left)
            for tile in tiles(inside.shape, (side, side))
        ]
        threads = None if len(parts) > 1 else 1
        pixels = ordered_map(lambda part: shrunk(self.read(part.scaled(factor)), factor), parts, threads)
        for part, values in zip(parts, pixels, strict=True):
            result[part.slices(window)] = values
        return result


@dataclass(frozen=True)
class Correlation:
    """What one part of two images adds to their Pearson correlation.

    Attributes:
        count: The number of pixels that are valid in both.
        means: Their mean in each image.
        scatter: The 2 x 2 sums of the products of their deviations from those means.
    """

    count: int
    means: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Correlation:
        """Return the sums for two arrays of one shape, with NaN for nodata. A large one is sampled on a lattice."""
        step = 1 if first.size < _MIN_SAMPLED_PIXELS else 3
        values = np.array([first[::step, ::step].ravel(), second[::step, ::step].ravel()], float)
        values = values.compress(np.isfinite(values).all(0), axis=1)
        means = values.mean(1) if values.size else np.zeros(2)
        values -= means[:, None]
        return cls(values.shape[1] * step * step, means, np.einsum("in,jn->ij", values, values) * step * step)

    @staticmethod
    def pooled(parts: Iterable[Correlation]) -> float:
        """Return the correlation over all the parts, or NaN if an image is flat or they share no pixel."""
        parts = [part for part in parts if part.count]
        if not parts:
            return math.nan
        means = np.average([part.means for part in parts], axis=0, weights=[part.count for part in parts])
        offsets = [part.count * np.outer(part.means - means, part.means - means) for part in parts]
        scatter = np.sum([part.scatter for part in parts], axis=0) + np.sum(offsets, axis=0)
        spread = math.sqrt(scatter[0, 0] * scatter[1, 1])
        return float(scatter[0, 1] / spread) if spread else math.nan


def shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the mean of the valid pixels in each `factor` x `factor` block, or NaN where too few are valid."""
    if factor == 1:
        return image
    height, width = image.shape[0] // factor, image.shape[1] // factor
    if np.isfinite(image.sum()):
        return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
    values, valid = filled(image[: height * factor, : width * factor])
    total, share = (cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in (values, valid))
    return np.where(share >= _MIN_VALID_SHARE, total / np.maximum(share, _MIN_VALID_SHARE), np.float32("nan"))


def filled(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the image with 0 for nodata, and a float32 mask that is 1 where it is valid."""
    valid = np.isfinite(image)
    return np.where(valid, image, np.float32(0)), valid.astype(np.float32)


def detail(image: np.ndarray) -> np.ndarray:
    """Return the local contrast normalisation of a height x width float32 image. Nodata stays NaN.

    That is the slightly smoothed image, minus its local mean and divided by its local standard deviation.
    """
    is_valid = np.isfinite(image)
    is_whole = is_valid.all()
    # Taking off one of the image's own values keeps float32 precise when they are all large.
    values = image - (image.flat[is_valid.argmax()] if is_valid.any() else 0)
    if is_whole:
        smoothing_share, box_share = _whole_shares(image.shape)
    else:
        values, valid = filled(values)
        smoothing_share, box_share = _valid_shares(valid)
    contrast = _smoothed(values) / smoothing_share - _box_mean(values) / box_share
    if not is_whole:
        contrast *= valid
    variance = np.maximum(_box_mean(contrast * contrast) / box_share, 0)
    # The floor keeps flat areas, such as water, from having their noise raised to the level of real texture.
    sample = variance[::4, ::4][is_valid[::4, ::4]]
    median = np.partition(sample, len(sample) // 2)[len(sample) // 2] if len(sample) else 0
    rounding_noise = 1e-10 * float(max(values.max(), -values.min())) ** 2
    variance += np.float32(0.05 * median + rounding_noise + 1e-30)
    contrast /= np.sqrt(variance, out=variance)
    return contrast if is_whole else np.where(is_valid, contrast, np.float32("nan"))


def _smoothed(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (5, 5), 0.9, borderType=cv2.BORDER_CONSTANT)


def _box_mean(image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (_NEIGHBOURHOOD, _NEIGHBOURHOOD), borderType=cv2.BORDER_CONSTANT)


def _valid_shares(valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how much of the smoothing filter and of the box filter falls on valid pixels, at each pixel."""
    return np.maximum(_smoothed(valid), 1e-3), np.maximum(_box_mean(valid), 1e-3)


@lru_cache(maxsize=8)
def _whole_shares(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return `_valid_shares` for an image without nodata, where only the edges matter."""
    return _valid_shares(np.ones(shape, np.float32))


def gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an image's central differences across and down, as float32 change per pixel."""
    across, down = (cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))
    return across, down


def sampled(image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the image's bilinear values at float32 `columns` and `rows`, with NaN next to nodata and outside it."""
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=math.nan)


def transform_points(matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the columns and rows, stacked on a new first axis, after a 3 x 3 homography; NaN beyond its horizon."""
    x, y, w = (line[0] * columns + line[1] * rows + line[2] for line in matrix)
    return np.array([x, y]) / np.where(w > 1e-9, w, np.nan)
