"""Cutting and resizing photos for a network."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom

MOST_SQUEEZE = 1.5


def whole_view(height: int, width: int) -> Box:
    """All of an ordinary photo; of a panorama, the middle, since squeezing it square would deform the texture."""
    return centred(height, width, min(height, width * MOST_SQUEEZE), min(width, height * MOST_SQUEEZE))


def centred(height: int, width: int, box_height: float, box_width: float) -> Box:
    return (width - box_width) / 2, (height - box_height) / 2, (width + box_width) / 2, (height + box_height) / 2


def resample(photo: np.ndarray, box: Box, size: int | Sequence[int]) -> np.ndarray:
    """The `box` of a photo as float32 on 0..1, without aliasing. `size` is the side, or the width and the height."""
    width, height = (size, size) if isinstance(size, int) else size

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC, box), np.float32)

    if photo.dtype == np.uint8:
        return resized(photo) / np.float32(255)
    white = np.float32(65535 if photo.dtype == np.uint16 else 1)
    planes = [resized(photo[..., channel].astype(np.float32)) for channel in range(3)]
    return np.clip(np.stack(planes, axis=2) / white, 0, 1)
