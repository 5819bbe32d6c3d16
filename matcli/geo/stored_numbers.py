"""Keeping the valid numbers that a raster stores apart from its nodata value."""

import numpy as np


def keep_off_nodata(pixels: np.ndarray, nodata: float) -> None:
    """Change by one, in place, each integer that would be taken for `nodata`. Floats are left alone."""
    if pixels.dtype.kind == "f":
        return
    number = pixels.dtype.type(nodata)
    if (clashes := pixels == number).any():
        pixels[clashes] = number - 1 if number == np.iinfo(pixels.dtype).max else number + 1
