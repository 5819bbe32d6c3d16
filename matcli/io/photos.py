"""Photos, read upright and as sRGB whatever way they were saved."""

import struct
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from matcli.errors import InputError, first_line
from matcli.io.colour_profiles import to_srgb
from matcli.io.kinds import kind_of
from matcli.io.locations import Location
from matcli.io.orientation import upright
from matcli.io.photo_decoders import Decoded, decode

# A 16-bit photo that stays below this is more likely data of 10, 12 or 14 bits than a very dark picture.
_MAX_14_BIT = 2**14 - 1
_FLOAT_OVERSHOOT = 1.5  # Resampling and highlights take a few values past 1.
# What the decoders raise for a damaged file.
_DAMAGE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    AttributeError,
    StopIteration,
    ZeroDivisionError,
    struct.error,
)


class UnreadablePhoto(InputError):
    """A photo that is missing or damaged. `--skip-unreadable` leaves it out."""


class UnknownDepth(InputError):
    """A photo whose brightness depends on `--bits`. It is never skipped, since its whole set is likely alike."""


def read_photo(path: Location, min_side: float | None = None, bits: int | None = None) -> np.ndarray:
    """Return height x width x RGB: uint8 or uint16 with the type's highest value as white, or float32 on 0..1.

    Transparent pixels get the mean colour of the others. With `min_side`, a large JPEG is decoded at a fraction of
    its size, but with no side shorter than that. `bits` is the depth of deep data in a file that does not state it.
    """
    return read_with_alpha(path, min_side, bits)[0]


def read_with_alpha(
    path: Location, min_side: float | None = None, bits: int | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return what `read_photo` does, and the opacity as height x width on 0..1, or None for an opaque photo."""
    decoded = _decoded(path, min_side)
    pixels = to_srgb(_at_full_scale(decoded, bits, path), decoded.profile)
    pixels = upright(pixels, decoded.orientation)
    if decoded.alpha is None:
        return pixels, None
    alpha = upright(decoded.alpha, decoded.orientation)
    if not alpha.any():
        raise UnreadablePhoto(f"{path}: is transparent all over; replace it")
    return _over_mean_colour(pixels, alpha), alpha


def describe_photo(path: Location) -> dict[str, object]:
    """Return a photo's format, colour model, upright size and data type."""
    decoded = _decoded(path, None)
    height, width, channels = upright(decoded.pixels, decoded.orientation).shape
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[channels]
    if decoded.alpha is not None:
        mode += "A"
    return {
        "format": decoded.format,
        "mode": mode,
        "width": width,
        "height": height,
        "dtype": decoded.pixels.dtype.name,
    }


def _over_mean_colour(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return a photo composited over the mean colour of its visible pixels, in the same dtype."""
    weights = alpha[..., None] / alpha.max()
    shown = pixels * weights
    mean_colour = (shown.sum((0, 1), np.float64) / weights.sum(dtype=np.float64)).astype(np.float32)
    blended = shown + (1 - weights) * mean_colour
    return blended if pixels.dtype.kind == "f" else np.rint(blended).astype(pixels.dtype)


def _decoded(path: Location, min_side: float | None) -> Decoded:
    """Decode a photo, and turn any failure into UnreadablePhoto."""
    try:
        return decode(Path(path), min_side)
    except FileNotFoundError as error:
        raise UnreadablePhoto(f"{path}: no such photo; correct the path") from error
    except UnidentifiedImageError as error:
        if kind_of(Path(path)) == "video":
            raise UnreadablePhoto(f"{path}: is a video; take photos from it with `matcli frames`") from error
        raise UnreadablePhoto(f"{path}: is not a photo that can be read; save it as JPEG, PNG or TIFF") from error
    except _DAMAGE_ERRORS as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UnreadablePhoto(f"{path}: cannot be read ({cause}); replace it") from error


def _at_full_scale(decoded: Decoded, bits: int | None, path: Location) -> np.ndarray:
    """Return the pixels as uint8 or uint16 with the type's highest value as white, or as float32 on 0..1."""
    pixels = decoded.pixels
    if pixels.dtype == np.uint8:
        return pixels
    visible = pixels if decoded.alpha is None else pixels[decoded.alpha > 0]
    white = decoded.white or _unstated_white(visible, bits, path)
    if pixels.dtype.kind == "f":
        return (np.nan_to_num(pixels) / white).clip(0, 1).astype(np.float32, copy=False)
    if pixels.dtype == np.uint16 and white == 65535:
        return pixels
    return np.rint(pixels * np.float32(65535 / white)).clip(0, 65535).astype(np.uint16)


def _unstated_white(values: np.ndarray, bits: int | None, path: Location) -> float:
    """Return the value of white in a deep file that does not state it. Raises unless `bits` or the values settle it."""
    lowest = float(np.fmin.reduce(values, None, initial=np.iinfo(np.int16).max))
    highest = float(np.fmax.reduce(values, None, initial=0))
    is_float = values.dtype.kind == "f"
    is_far_below_zero = lowest < -0.25 * max(highest, 1)
    if highest > 65535 or is_far_below_zero:
        raise UnreadablePhoto(f"{path}: has values from {lowest:g} to {highest:g}, unlike a photo; save it in 16 bits")
    if is_float and highest <= _FLOAT_OVERSHOOT:
        return 1
    if bits and highest < 2**bits:
        return 2**bits - 1
    if bits:
        raise UnknownDepth(f"{path}: has values up to {highest:g}, more than {bits} bits hold; correct --bits")
    is_blank = lowest == highest  # It shows nothing at any depth, and need not stop a batch.
    if not is_float and (highest > _MAX_14_BIT or is_blank):
        return 65535
    likely = next(depth for depth in (8, 10, 12, 14, 16) if highest < 2**depth)
    raise UnknownDepth(
        f"{path}: is stored as {values.dtype.name}, but its values reach only {highest:g} and it does not state their "
        f"depth; pass --bits {likely} if it holds {likely}-bit data, or the depth that it has"
    )
