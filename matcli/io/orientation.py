"""EXIF orientation: the turn or flip that makes a stored image upright."""

import numpy as np

UPRIGHT = 1
NOT_UPRIGHT = range(2, 9)  # The other valid orientations.
SIDEWAYS = (5, 6, 7, 8)  # The orientations that swap height and width.
ORIENTATION_TAG = 274


def upright(pixels: np.ndarray, orientation: int, axes: tuple[int, int] = (0, 1)) -> np.ndarray:
    """Return an upright view of `pixels`, whose rows and columns lie along `axes`."""
    rows, columns = axes
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(rows, columns)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, columns)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, rows)
    return pixels
