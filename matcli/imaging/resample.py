"""Cutting and resizing photos for a network."""

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom

_MOST_SQUEEZE = 1.5


def whole_view(height: int, width: int) -> Box:
    """All of an ordinary photo; of a panorama, the middle, since squeezing it square would deform the texture."""
    return centred(height, width, min(height, width * _MOST_SQUEEZE), min(width, height * _MOST_SQUEEZE))


def centred(height: int, width: int, box_height: float, box_width: float) -> Box:
    return (width - box_width) / 2, (height - box_height) / 2, (width + box_width) / 2, (height + box_height) / 2


def resample(photo: np.ndarray, box: Box, size: int) -> np.ndarray:
    """The `box` of a photo as size x size x 3 float32 on 0..1, without aliasing."""

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC, box), np.float32)

    if photo.dtype == np.uint8:
        return resized(photo) / np.float32(255)
    white = np.float32(65535 if photo.dtype == np.uint16 else 1)
    planes = [resized(photo[..., channel].astype(np.float32)) for channel in range(3)]
    return np.clip(np.stack(planes, axis=2) / white, 0, 1)
