"""Cloud masks that the user supplies: finding the one that belongs to a view, and hiding what it marks."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.hiding import Marks, marks_on
from matcli.geo.rasters import Raster, open_raster
from matcli.io.bands import describe_bands, is_named
from matcli.io.kinds import VECTOR_SUFFIXES, kind_of
from matcli.io.locations import Location, display_name, is_standard, is_virtual
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.satellite.mask_codes import FMASK_CODES, FMASK_FILL, codes_in, listed_values, meaning_of

_MASK_WORDS = re.compile(r"(?:[-_. ]+(?:masks?|clouds?(?:mask)?|c?fmask|scl|qa[-_]?pixel|qa60|udm2))+")
_MASK_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".jp2", ".img", ".vrt", ".png", *VECTOR_SUFFIXES)
_PACKAGING = re.compile(r"(?:\.(?:safe|tar|gz|tgz|bz2|xz|zip))+$")
# Without separators. Where an image has several of these bands, the earlier one says more.
_MASK_BAND_NAMES = ("scl", "qapixel", "fmask", "cfmask", "cloudmask", "cloudsmask", "clouds", "cloud", "qa60")


def is_mask_of(candidate: Path, view: Path) -> bool:
    """Return whether a file's name makes it the mask of a view beside it, as `a_fmask.tif` is that of `a.tif`.

    The view may be a file, a folder or an archive. Neither needs to exist.
    """
    if candidate.parent != view.parent or candidate.suffix.lower() not in _MASK_SUFFIXES:
        return False
    name = view.name.lower()
    stem = candidate.stem.lower()
    # A folder's name may have dots in it, so the whole name is tried too.
    view_stems = {name, view.stem.lower(), _PACKAGING.sub("", name)}
    return any(stem.startswith(start) and _MASK_WORDS.fullmatch(stem, len(start)) for start in view_stems)


def mask_band(image: Raster) -> str | None:
    """Return the name, or the number from 1, of a band that is a cloud mask and not imagery. None if there is none."""
    if len(image.bands) < 2:
        return None
    by_letters = {re.sub(r"[\W_]+", "", name.lower()): name for name in image.bands}
    for letters in _MASK_BAND_NAMES:
        if letters in by_letters:
            return by_letters[letters]
    *others, last = image.bands
    is_stack = image.dtype.kind in "iu" and image.dtype.itemsize == 2 and all(map(is_named, others))
    if is_stack and not is_named(last):
        codes = codes_in(image, len(others)) - {FMASK_FILL}
        # A band of ones alone is more likely to mark the valid pixels than a scene that is all water.
        if codes and codes - {image.nodata} <= FMASK_CODES and codes - {image.nodata} != {1}:
            return str(len(image.bands))
    return None


def apply_user_mask(stack: ExitStack, image: Raster, mask: Location, values: Sequence[int] | None = None) -> None:
    """Make an open image read as nodata wherever a mask marks it. The arguments are those of `open_user_mask`."""
    image.hide(open_user_mask(stack, image, mask, values))


def open_user_mask(stack: ExitStack, image: Raster, mask: Location, values: Sequence[int] | None = None) -> Marks:
    """Return the pixels of an image that a mask marks.

    Args:
        stack: Keeps the mask open, which it must be while the result is in use.
        image: The image.
        mask: A raster, a vector file of polygons, or the name or the number (from 1) of one of the image's bands.
            That band is dropped from the image.
        values: The numbers that mark a pixel. By default the mask's name and content tell which do.
    """
    band = _band_called(image, mask)
    if band is None:
        path = stack.enter_context(seekable(mask))
        if not is_raster(mask, path, kind_of(path)):
            if values:
                raise InputError(f"{display_name(mask)}: is a vector file, and has no pixel values; leave out --values")
            return _polygon_marks(image, path, mask)
        raster = stack.enter_context(open_raster(mask, path, as_classes=True))
        title = Path(mask).stem
    else:
        # `mask_band` gives a number only for Fmask's codes, in which 1 is water and not cloud.
        title = "fmask" if not values and mask_band(image) == str(band + 1) else ""
        raster = _split_off_band(stack, image, band)
    meaning = listed_values(values) if values else meaning_of(raster, title)
    marks = marks_on(image, raster, meaning.is_marked)
    log.info(f"{raster.name}: masking by {meaning.description}")
    return marks


def _band_called(image: Raster, mask: Location) -> int | None:
    """Return the index of the band that `mask` names, or None if it names a file."""
    text = os.fspath(mask).strip()
    if is_standard(mask) or is_virtual(mask) or (Path(mask).exists() and not Path(mask).is_dir()):
        return None
    names = [name.lower() for name in image.bands]
    if text and text.lower() in names:
        return names.index(text.lower())
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return int(text) - 1
    if Path(text).name == Path(text).stem and not Path(mask).exists():
        raise InputError(
            f"{text}: is neither a file nor a band of {image.name}, which has {describe_bands(image.bands)}; "
            "check --mask"
        )
    return None


def _split_off_band(stack: ExitStack, image: Raster, band: int) -> Raster:
    """Drop a band from an image, and return it as a raster of its own."""
    if len(image.bands) == 1:
        raise InputError(f"{image.name}: has only one band, so that cannot be its mask; give a file to --mask")
    # It is opened again, because what is hidden in the image would be hidden in its mask too.
    mask = stack.enter_context(open_raster(image.source, image.path))
    mask.select_bands([image.stored_order[band]])
    mask.name = f"{image.name}, band {band + 1}"
    image.select_bands([other for other in range(len(image.bands)) if other != band])
    return mask


def _polygon_marks(image: Raster, path: Path, source: Location) -> Marks:
    """Return the pixels of an image whose centres lie in any polygon of a vector file, whose content is at `path`."""
    from matcli.geo.polygons import PixelShapes
    from matcli.geo.vectors import POLYGON, list_layers, read_features

    name = display_name(source)
    groups = [group for layer in list_layers(path, source) for group in read_features(path, source, layer.name)]
    if not groups:
        log.info(f"{name}: is empty, so nothing is masked")
        return lambda window: np.zeros(window.shape, bool)
    polygons = [group for group in groups if group.kind == POLYGON]
    if not polygons:
        raise InputError(f"{name}: holds no polygon; draw each cloud as one")
    if not image.grid.crs:
        raise InputError(
            f"{name}: polygons need an image on a map, and {image.name} is on none; "
            "orthorectify it first, or give a raster mask of its shape"
        )
    shapes = PixelShapes(polygons, image)
    log.info(f"{name}: masking by its polygons ({len(shapes.inside):,} on the image)")
    return lambda window: shapes.burn(window) > 0
