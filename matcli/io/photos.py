"""Photos, read upright and as RGB whatever way they were saved."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from matcli.errors import InputError, first_line
from matcli.io.streams import Location

MOST_PIXELS = 250_000_000  # Phones reach 200 million.
_BITS_PER_SAMPLE = 258

Image.MAX_IMAGE_PIXELS = None  # Replaced by MOST_PIXELS.
warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd EXIF blocks and palettes do not matter to the pixels.


class UnreadablePhoto(InputError):
    pass


def read_photo(path: Location, least_side: float | None = None) -> np.ndarray:
    """Height x width x 3, at the file's own depth: uint8, uint16, or float32 on 0..1.

    With `least_side`, a large JPEG is decoded at a fraction of its size, but with no side shorter than that.
    """
    with _opened(path) as photo:
        deep = _is_deep(photo)
        if least_side:
            photo.draft(None, (math.ceil(least_side),) * 2)
        ImageOps.exif_transpose(photo, in_place=True)  # Also decodes, and so notices a cut-off file.
        if deep:
            return _read_deep(path, photo)
        return np.asarray(photo if photo.mode == "RGB" else photo.convert("RGB"))


def describe_photo(path: Location) -> dict[str, object]:
    with _opened(path) as photo:
        stored = {"format": photo.format, "mode": photo.mode}
    pixels = read_photo(path)
    return {**stored, "width": pixels.shape[1], "height": pixels.shape[0], "dtype": pixels.dtype.name}


@contextmanager
def _opened(path: Location) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as photo:
            if photo.width * photo.height > MOST_PIXELS:
                raise ValueError(f"{photo.width} x {photo.height} is past the limit of {MOST_PIXELS:,} pixels")
            yield photo
    except FileNotFoundError as error:
        raise UnreadablePhoto(f"{path}: no such photo; correct the path") from error
    except UnidentifiedImageError as error:
        raise UnreadablePhoto(f"{path}: is not a photo that can be read; save it as JPEG, PNG or TIFF") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadablePhoto(f"{path}: cannot be read ({first_line(error)}); replace it") from error


def _is_deep(photo: Image.Image) -> bool:
    if photo.mode.startswith(("I", "F")):
        return True
    if photo.mode == "CMYK":
        return False
    if photo.format == "TIFF":
        return np.max(photo.getexif().get(_BITS_PER_SAMPLE, 8)) > 8
    return photo.format == "PNG" and ";16" in str(photo.tile[0].args)  # type: ignore[attr-defined]


def _read_deep(path: Location, photo: Image.Image) -> np.ndarray:
    if photo.mode == "F":
        grey = np.asarray(photo)
        if not (grey.min() >= 0 and grey.max() <= 1):
            raise ValueError("its floating-point values are not on a 0..1 scale")
        return np.repeat(grey[..., None], 3, axis=2)
    import cv2  # Pillow drops the low byte of 16-bit colour.

    pixels = cv2.imdecode(np.fromfile(Path(path), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None or pixels.dtype != np.uint16:
        raise ValueError("only 8-bit and 16-bit unsigned values are supported")
    return pixels[..., ::-1]
