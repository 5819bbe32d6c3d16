"""Photos that are in memory, such as a caller's arrays and the frames of a video, as input to an encoder."""

from os import PathLike
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.io.photos import read_photo
from matcli.photo.loading import Reader, photo_reader
from matcli.photo.model import EncoderSpec
from matcli.photo.pairs import EXTERNAL, UnusablePair, cause_of, no_partner, registered_pair
from matcli.photo.row_loading import picture_from
from matcli.progress import log

type Image = Any  # A path, or anything that NumPy reads as height x width [x RGB].

_FLOAT_OVERSHOOT = 0.5  # Resampling takes a few values past 0..1.


def is_path(image: Image) -> bool:
    """Return whether an image is given by its file."""
    return isinstance(image, str | PathLike)


def as_photo(image: Image, name: str) -> np.ndarray:
    """Return an image as `read_photo` does, or raise InputError if it could be misread. `name` is for messages."""
    if is_path(image):
        return read_photo(image)
    photo = np.asarray(image.convert("RGB") if getattr(image, "mode", None) in ("P", "CMYK", "YCbCr") else image)
    if photo.ndim == 2:
        photo = photo[..., None]
    if photo.ndim != 3 or photo.shape[2] not in (1, 3) or not photo.size:
        raise InputError(f"{name}: has the shape {photo.shape}; give height x width x RGB, without alpha")
    if photo.dtype.kind == "f":
        if not (photo.min() >= -_FLOAT_OVERSHOOT and photo.max() <= 1 + _FLOAT_OVERSHOOT):  # NaN fails too.
            raise InputError(f"{name}: has floats from {photo.min():g} to {photo.max():g}; scale them to 0..1")
        photo = photo.clip(0, 1).astype(np.float32)
    elif photo.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name}: has the type {photo.dtype}; give uint8, uint16, or floats on 0..1")
    return photo if photo.shape[2] == 3 else photo.repeat(3, axis=2)


def view_picture(spec: EncoderSpec, image: Image, offset: Image | None, name: str) -> tuple[np.ndarray, bool]:
    """Return one view as the encoder takes it, and whether it lacks a usable pair that the encoder would take."""
    if not spec.stream:
        return picture_from(spec, [_reader(image, name, is_cropped=True)], name), False
    second = None if offset is None else _second_stream(spec, image, offset, name)
    return picture_from(spec, [_reader(image, name), second or no_partner], name), second is None


def lone_picture(spec: EncoderSpec, photo: np.ndarray, name: str) -> np.ndarray:
    """Return the whole input of an encoder for a photo that has neither a pair nor other views."""
    picture, _ = view_picture(spec, photo, None, name)
    return np.stack([picture] * spec.views) if spec.pools_views else picture


def _reader(image: Image, name: str, is_cropped: bool = False) -> Reader:
    if is_path(image):
        return photo_reader(image, is_cropped=is_cropped)
    photo = as_photo(image, name)
    return lambda _: photo


def _second_stream(spec: EncoderSpec, image: Image, offset: Image, name: str) -> Reader | None:
    """Return a reader of the offset view or of the differential image, or None if the pair cannot be registered."""
    offset_name = f"the offset of {name}"
    if spec.stream == "offset":
        return _reader(offset, offset_name)
    if spec.difference == EXTERNAL:
        raise InputError("the model takes differences that were made elsewhere; give those to `matcli predict`")
    from matcli.imaging.difference_files import as_picture

    views = as_photo(image, name), as_photo(offset, offset_name)
    try:
        signed, _, _ = registered_pair(*views, spec.difference or "affine", [name, offset_name], None)
    except UnusablePair as error:
        log.warning(f"{cause_of(error)}; using its colour view alone")
        return None
    difference = as_picture(signed)
    return lambda _: difference
