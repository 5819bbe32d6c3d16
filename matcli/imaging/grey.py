"""Grey images for matching: reduced, normalised and sampled, with NaN for nodata."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from matcli.threads import ordered_map
from matcli.tiles import TILE, Shape, Window, tiles

_NEIGHBOURHOOD = 15


@dataclass(frozen=True)
class Grey:
    """An image that is read by window, as float32 with NaN for nodata. `read` is asked only for pixels inside it."""

    shape: Shape
    read: Callable[[Window], np.ndarray]

    @classmethod
    def of(cls, image: np.ndarray) -> "Grey":
        """From height x width (x channels)."""
        grey = image.astype(np.float32, copy=False) if image.ndim == 2 else image.mean(2, dtype=np.float32)
        return cls((grey.shape[0], grey.shape[1]), lambda window: grey[window.slices()])

    def reduced(self, window: Window, factor: int) -> np.ndarray:
        """`window` counts pixels of the image reduced `factor` times."""
        result = np.full(window.shape, np.nan, np.float32)
        inside = window.clipped((self.shape[0] // factor, self.shape[1] // factor))
        side = max(TILE // factor, 1)
        parts = [
            tile._replace(top=tile.top + inside.top, left=tile.left + inside.left)
            for tile in tiles(inside.shape, (side, side))
        ]
        pixels = ordered_map(
            lambda part: shrunk(self.read(part.scaled(factor)), factor), parts, None if parts[1:] else 1
        )
        for part, values in zip(parts, pixels, strict=True):
            result[part.slices(window)] = values
        return result


def shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """Block means of the valid pixels."""
    if factor == 1:
        return image
    height, width = image.shape[0] // factor, image.shape[1] // factor
    if np.isfinite(image.sum()):
        return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
    values, valid = filled(image[: height * factor, : width * factor])
    total, share = (cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in (values, valid))
    return np.where(share >= 0.25, total / np.maximum(share, 0.25), np.float32("nan"))


def filled(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    valid = np.isfinite(image)
    return np.where(valid, image, np.float32(0)), valid.astype(np.float32)


def detail(image: np.ndarray) -> np.ndarray:
    """The slightly smoothed image, less its local mean and over its local contrast; NaN where it was."""
    is_valid = np.isfinite(image)
    is_whole, box = is_valid.all(), (_NEIGHBOURHOOD, _NEIGHBOURHOOD)
    values = image - (image.flat[is_valid.argmax()] if is_valid.any() else 0)
    values, valid = (values, None) if is_whole else filled(values)
    near, around = _whole_shares(image.shape) if valid is None else _valid_shares(valid)
    smooth = cv2.GaussianBlur(values, (5, 5), 0.9, borderType=cv2.BORDER_CONSTANT) / near
    contrast = smooth - cv2.blur(values, box, borderType=cv2.BORDER_CONSTANT) / around
    contrast = contrast if valid is None else contrast * valid
    variance = np.maximum(cv2.blur(contrast * contrast, box, borderType=cv2.BORDER_CONSTANT) / around, 0)
    # The floor keeps flat areas, such as water, from having their noise raised to the level of real texture.
    some = variance[::4, ::4][is_valid[::4, ::4]]
    floor = 0.05 * np.partition(some, len(some) // 2)[len(some) // 2] if len(some) else 0
    variance += np.float32(floor + 1e-10 * float(max(values.max(), -values.min())) ** 2 + 1e-30)
    contrast /= np.sqrt(variance, out=variance)
    return contrast if is_whole else np.where(is_valid, contrast, np.float32("nan"))


def _valid_shares(valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of each of `detail`'s two filters falls on valid pixels."""
    near = cv2.GaussianBlur(valid, (5, 5), 0.9, borderType=cv2.BORDER_CONSTANT)
    around = cv2.blur(valid, (_NEIGHBOURHOOD, _NEIGHBOURHOOD), borderType=cv2.BORDER_CONSTANT)
    return np.maximum(near, 1e-3), np.maximum(around, 1e-3)


@lru_cache(maxsize=8)
def _whole_shares(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    return _valid_shares(np.ones(shape, np.float32))


def gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, down = (cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))
    return across, down


def sampled(image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Bilinear, and NaN near nodata or outside."""
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=math.nan)


def moved(matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Columns and rows, stacked, after a homography; NaN beyond its horizon."""
    x, y, w = (line[0] * columns + line[1] * rows + line[2] for line in matrix)
    return np.array([x, y]) / np.where(w > 1e-9, w, np.nan)
