"""Cutting and resizing photos for a network."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.


def fold_count(height: int, width: int) -> int:
    """Return how many pieces `fold_to_square` makes of a photo."""
    return round(math.sqrt(max(height, width) / min(height, width)))


def fold_to_square(photo: np.ndarray) -> np.ndarray:
    """Return a long photo cut into pieces that are stacked into a nearly square one. An ordinary photo stays as it is.

    A network takes a square. Squeezing a panorama into one would deform its texture, and cropping would lose the ends.
    """
    height, width = photo.shape[:2]
    pieces = fold_count(height, width)
    if pieces == 1:
        return photo
    along = int(width > height)
    whole_pieces = photo.take(range(photo.shape[along] // pieces * pieces), along)
    return np.concatenate(np.split(whole_pieces, pieces, along), 1 - along)


def centre_box(height: int, width: int, box_height: float, box_width: float) -> Box:
    """Return the box of the given size in the middle of a photo of `height` x `width` pixels."""
    return (width - box_width) / 2, (height - box_height) / 2, (width + box_width) / 2, (height + box_height) / 2


def resample(photo: np.ndarray, box: Box, size: int | Sequence[int]) -> np.ndarray:
    """Return the `box` of an RGB photo, resized without aliasing, as height x width x 3 float32 on 0..1.

    `size` is the side of the result, or its width and its height, in pixels.
    """
    width, height = (size, size) if isinstance(size, int) else size

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC, box), np.float32)

    if photo.dtype == np.uint8:
        return resized(photo) / np.float32(255)
    white = np.float32(65535 if photo.dtype == np.uint16 else 1)
    planes = [resized(photo[..., channel].astype(np.float32)) for channel in range(3)]
    return np.clip(np.stack(planes, axis=2) / white, 0, 1)
