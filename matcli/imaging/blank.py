"""Telling a frame that shows nothing: a covered lens, a night without light, or a plain fill."""

import numpy as np

# On the scale 0..1, for the means of blocks of pixels, in which a sensor's noise has died down.
MAX_BLANK_STD = 0.003
MAX_DARK_LEVEL = 0.05
MAX_NOISE_STD = 0.012  # Of single pixels. It keeps a fine weave, which vanishes in the blocks, from counting as blank.
BLOCK = 4  # In pixels.


def is_blank(picture: np.ndarray) -> bool:
    """Return whether a picture is all of one colour, or all but black. It is height x width x channels on 0..1.

    Only the first three channels count, since any others are a second stream. A stack of views must all be blank.
    """
    if picture.ndim == 4:
        return all(map(is_blank, picture))
    block = min(BLOCK, *picture.shape[:2])
    rows, columns = (side // block for side in picture.shape[:2])
    planes = np.ascontiguousarray(picture[: rows * block, : columns * block, :3].transpose(2, 0, 1))
    blocks = planes.reshape(3, rows, block, -1).mean(2).reshape(3, rows, columns, block) @ np.full(block, 1 / block)
    if blocks.max() <= MAX_DARK_LEVEL:
        return True
    return bool(blocks.std((1, 2)).max() <= MAX_BLANK_STD and planes.std((1, 2)).max() <= MAX_NOISE_STD)
