"""Working out which numbers of a user's cloud mask stand for cloud, from its name and the numbers that it holds."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.hiding import MaskRule
from matcli.geo.rasters import Raster
from matcli.geo.view_sets import reading_size
from matcli.progress import log
from matcli.satellite import quality_flags
from matcli.tiles import tiles

FMASK_FILL = 255
FMASK_CODES = {0, 1, 2, 3, 4}  # Clear land, water, shadow, snow and cloud.

_PYTHON_FMASK_CODES = {0, 1, 2, 3, 4, 5}  # No data, clear land, cloud, shadow, snow and water.
_HLS_FMASK_BITS = 0b1111  # Cirrus, cloud, the surroundings of cloud, and shadow.
_SCL_CODES = set(range(12))
_QA60_CODES = {0, 1024, 2048, 3072}  # Bit 10 is cloud, and bit 11 is cirrus.
_BINARY_CODES = {0, 1, 255}
_UDM2_BAND_COUNT = 8
_MAX_CLOUD_GRADES = 3  # Such as thick cloud, thin cloud and shadow.
_MAX_CODES = 256  # No more of a mask's different numbers are collected.
_KIND_WORD = re.compile(r"(?<![a-z])(?:c?(fmask)|(scl|udm2|qa60)|(qa)[ _-]?pixel|(cloud)s?(?:mask)?)(?![a-z])")


class Meaning(NamedTuple):
    """How to read a mask: the rule, and a phrase that tells the user what it marks."""

    is_marked: MaskRule
    description: str


def listed_values(values: Sequence[int]) -> Meaning:
    """Return the meaning of a mask in whose first band these numbers mark the pixels to hide."""
    return Meaning(lambda numbers: np.isin(numbers[0], values), f"the values {listing(values)}")


def codes_in(mask: Raster, band: int = 0) -> set[float]:
    """Return the different numbers in a band, other than NaN. The search ends once there are too many for a mask."""
    codes: set[float] = set()
    for tile in tiles(mask.grid.shape, reading_size([mask])):
        found = np.unique_values(mask.read(tile, [band]))
        codes.update(found[~np.isnan(found)].tolist())
        if len(codes) > _MAX_CODES:
            break
    return codes


def meaning_of(mask: Raster, title: str) -> Meaning:
    """Return how to read a mask, or raise InputError if that is unclear. `title` is its file's or its band's name."""
    words = _KIND_WORD.findall(f"{title} {mask.bands[0]}".lower())
    kind = "".join(words[-1]) if words else ""
    if len(mask.bands) == _UDM2_BAND_COUNT and (kind == "udm2" or mask.bands[0].lower() == "clear"):
        return Meaning(quality_flags.udm2, "Planet's UDM2 (cloud, heavy haze and shadow)")
    if len(mask.bands) not in (1, 3):  # A black and white picture may be saved as RGB.
        raise InputError(f"{mask.name}: has {len(mask.bands)} bands, so it seems to be no mask; give a mask of one")
    stored = codes_in(mask)
    codes = stored - ({mask.nodata} - {0})  # Masks often declare 0 as nodata, only to be transparent in a GIS.
    if all(float(code).is_integer() for code in codes):
        if meaning := _standard_meaning(kind, {int(code) for code in codes}, mask.nodata):
            return meaning
        if len(codes - {0}) <= (_MAX_CLOUD_GRADES if 0 in codes else 1):
            return _nonzero_meaning(mask, codes, has_nodata=codes != stored)
    raise InputError(
        f"{mask.name}: holds the values {listing(f'{code:g}' for code in sorted(codes))}, and it is unclear which are "
        "cloud; list those with `matcli mask --values`, or put fmask, scl or qa_pixel in its name if it is one"
    )


def _standard_meaning(kind: str, codes: set[int], nodata: float) -> Meaning | None:
    """Return the meaning of a mask in a published coding, or None if its name and its codes fit none."""
    classes = codes - {FMASK_FILL}
    if kind == "fmask" and classes <= _PYTHON_FMASK_CODES:
        # In the original codes, 2 would be shadow without any cloud.
        lacks_land_or_cloud = 4 not in classes and {1, 2} <= classes and (nodata == 0 or 0 not in classes)
        if 5 in classes or lacks_land_or_cloud:
            return Meaning(listed_values([2, 3]).is_marked, "python-fmask's codes (2 is cloud, 3 is shadow)")
    if classes <= FMASK_CODES and (kind == "fmask" or (4 in classes and kind != "scl")):
        return Meaning(listed_values([2, 4, FMASK_FILL]).is_marked, "Fmask's codes (4 is cloud, 2 is shadow)")
    if kind == "fmask" and min(codes) >= 0 and max(codes) <= FMASK_FILL:
        return Meaning(_hls_fmask, "the bits of HLS's Fmask (cloud, its surroundings and shadow)")
    if codes <= _BINARY_CODES:
        return None
    if kind == "scl" and classes <= _SCL_CODES:
        return Meaning(quality_flags.scl, "Sentinel-2's SCL (cloud, cirrus, shadow and faulty pixels)")
    if codes <= _QA60_CODES:
        return Meaning(listed_values(sorted(_QA60_CODES - {0})).is_marked, "Sentinel-2's QA60 (cloud and cirrus)")
    # Apart from fill, every pixel of a QA_PIXEL band has a confidence in bits 8 and 9, and in bits 12 and 13.
    if kind == "qa" or all(code >> 8 & 3 and code >> 12 & 3 for code in codes - {0, 1}):
        return Meaning(quality_flags.qa_pixel, "Landsat's QA_PIXEL (cloud, cirrus and shadow)")
    return None


def _hls_fmask(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels in or near cloud or its shadow, by the Fmask band of Harmonized Landsat and Sentinel-2."""
    return np.nan_to_num(numbers[0]).astype(np.int16) & _HLS_FMASK_BITS > 0


def _nonzero_meaning(mask: Raster, codes: set[float], has_nodata: bool) -> Meaning:
    """Return the meaning of a mask in which 0 is clear. `codes` are its numbers other than a nonzero nodata value."""
    marks = sorted(int(code) for code in codes - {0})
    if len(marks) > 1:
        log.warning(f"{mask.name}: has several values besides 0, and all count as cloud; to choose, use mask --values")
    elif codes == {0} and has_nodata:
        # It is either cloud or the edge of the scene, and hiding it is right for both.
        log.warning(f"{mask.name}: holds only 0 and its nodata value, {mask.nodata:g}, so that value counts as cloud")
        marks = [int(mask.nodata)]
    found = f"here {listing(marks)}" if marks else "there is none"
    return Meaning(listed_values(marks).is_marked, f"every value but 0 ({found})")
