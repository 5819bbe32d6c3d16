"""A photo's signature: a tiny picture that lets copies be recognised without a network.

A signature is 1,152 bytes: 32 x 32 grey pixels at full contrast, and then the shares of red and of blue
in 8 x 8 cells. The photo is squeezed into the square, whatever its shape.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from matcli.imaging.resample import resample

GREY_SIDE = 32
COLOUR_SIDE = 8
MIN_PHOTO_SIDE = 48  # A photo need not be decoded any larger than this.

_MAX_DIRECT_SIDE = 640  # A larger photo is first reduced in its own data type, which takes less memory.
_REDUCED_SIDE = 128
_CELL_MEANS = np.repeat(np.eye(COLOUR_SIDE, dtype=np.float32), GREY_SIDE // COLOUR_SIDE, 0) * COLOUR_SIDE / GREY_SIDE
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MIN_CONTRAST = 0.03  # A flatter photo is not stretched further, since only its noise would grow.
_COLOUR_FLOOR = 0.125  # Added to each channel, relative to the brightest, so that near-black counts as grey.


def signature_of(photo: np.ndarray) -> np.ndarray:
    """Return the signature of a height x width x 3 photo, as `read_photo` gives it."""
    height, width = photo.shape[:2]
    if max(height, width) > _MAX_DIRECT_SIDE:
        photo = resample(photo, (0, 0, width, height), _REDUCED_SIDE)
        height = width = _REDUCED_SIDE
    planes = photo.transpose(2, 0, 1).astype(np.float32, order="C")
    small = _reduction(height).T @ planes @ _reduction(width)
    small /= max(small.max(), 1e-6)
    grey = _LUMA @ small.reshape(3, -1)
    grey -= grey.min()
    grey /= max(grey.max(), _MIN_CONTRAST)
    colours = (_CELL_MEANS.T @ small @ _CELL_MEANS).reshape(3, -1).clip(0) + _COLOUR_FLOOR
    red_and_blue = colours[::2] / colours.sum(0)
    return np.rint(255 * np.concatenate([grey, red_and_blue.ravel()])).astype(np.uint8)


@lru_cache(maxsize=256)
def _reduction(side: int) -> np.ndarray:
    """Return Lanczos resampling from `side` pixels to `GREY_SIDE` as a matrix, which is quicker than Pillow here."""
    return np.asarray(
        Image.fromarray(np.eye(side, dtype=np.float32)).resize((GREY_SIDE, side), Image.Resampling.LANCZOS)
    )


def greys_of(signatures: np.ndarray) -> np.ndarray:
    """Return the grey pictures of some signatures, as float32 photos x 32 x 32."""
    return signatures[:, : GREY_SIDE**2].reshape(-1, GREY_SIDE, GREY_SIDE).astype(np.float32)


def colours_of(signatures: np.ndarray) -> np.ndarray:
    """Return the shares of red and blue in some signatures, as float32 photos x 2 x 8 x 8 on 0..255."""
    return signatures[:, GREY_SIDE**2 :].reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE).astype(np.float32)
