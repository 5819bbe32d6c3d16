"""Landsat 4 to 9, as the USGS delivers it: a GeoTIFF for each band, and an MTL file that lists them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from matcli.errors import InputError
from matcli.geo.band_stacks import StoredBand
from matcli.io.archives import shown
from matcli.satellite.calibration import SURFACE, TOP_OF_ATMOSPHERE, why_no_reflectance
from matcli.satellite.quality_flags import bqa, qa_pixel
from matcli.satellite.vendors.linear import NO_RADIANCE, LinearProduct, Lines, unsupported
from matcli.satellite.vendors.metadata_files import (
    Fields,
    find_file,
    has_root,
    parse_xml,
    read_metadata_text,
    required_file,
)
from matcli.satellite.vendors.product import MaskFile, ProductFiles, group_by_stem

_THEMATIC_MAPPER = {"1": "blue", "2": "green", "3": "red", "4": "nir", "5": "swir1", "7": "swir2"}
_OLI = {"1": "coastal", "2": "blue", "3": "green", "4": "red", "5": "nir", "6": "swir1", "7": "swir2", "8": "pan"}
# The common name of each band number, by SENSOR_ID.
_BANDS = {
    "MSS": {"1": "green", "2": "red", "3": "nir", "4": "nir2"},
    "TM": _THEMATIC_MAPPER | {"6": "thermal"},
    "ETM": _THEMATIC_MAPPER | {"6_VCID_1": "thermal", "6_VCID_2": "thermalhighgain", "8": "pan"},
    "OLI": _OLI | {"9": "cirrus"},
    "OLI_TIRS": _OLI | {"9": "cirrus", "10": "thermal", "11": "thermal2"},
}
# The bands that make up the image. Without OLI's coastal band, the dates of all satellites have the same ones.
_IMAGE_BANDS = ("blue", "green", "red", "nir", "nir2", "swir1", "swir2")

_PRODUCT_ID = r"(?P<id>L[COTEM]\d\d_L[12]\w\w_\d{6}_\d{8}_\d{8}_\d\d_\w\w)"
_METADATA_NAME = re.compile(r"(?P<id>.+)_MTL\.(?:txt|xml)", re.IGNORECASE)
_BAND_NAME = re.compile(_PRODUCT_ID + r"_(?:SR_)?B(?P<band>\d+(?:_VCID_\d)?)\.TIFF?", re.IGNORECASE)
_LAYERS = "(?:SR_QA|SR_ATMOS|SR_CLOUD|ST|QA|GM)_[A-Z0-9_]+|BQA|[SV][AZ]A|ANG|MD5|MTL|GCP|VER"
_OTHER_NAME = re.compile(rf"{_PRODUCT_ID}_(?P<layer>{_LAYERS})\.(?:TIF|txt|json|jpg)", re.IGNORECASE)
_ROOT = "LANDSAT_METADATA_FILE|L1_METADATA_FILE"  # In Collection 2, and before it.


class LandsatProduct(LinearProduct):
    """A scene of level 1 or 2. Collection 1 has the same fields as Collection 2, in other groups."""

    constants_source = "MTL"
    index_name = _METADATA_NAME
    image_name = _BAND_NAME

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product of an MTL file, in text or XML, or None for any other file."""
        if not (mtl := _read_mtl(path, name)):
            return None
        bands = _bands_of(mtl)
        satellite = mtl.text("SPACECRAFT_ID")
        is_surface = _is_level_2(mtl)
        return cls.summarised(
            name,
            satellite=satellite,
            acquired=mtl.time("DATE_ACQUIRED", "SCENE_CENTER_TIME"),
            acquisition_id=f"{satellite} {mtl.text('SENSOR_ID')} {mtl.text('WRS_PATH')}",
            bands=[band for band in bands.values() if band in _IMAGE_BANDS],
            angles={
                "sun_elevation": mtl.number("SUN_ELEVATION"),
                "sun_azimuth": mtl.number("SUN_AZIMUTH") % 360,
                "off_nadir": abs(mtl.number("ROLL_ANGLE")) if "ROLL_ANGLE" in mtl else 0,
            },
            cloud_cover=mtl.cloud_share("CLOUD_COVER"),
            radiance=NO_RADIANCE if is_surface else _lines(mtl, "RADIANCE"),
            reflectance=_lines(mtl, "REFLECTANCE") if is_surface else _top_of_atmosphere(mtl),
            level=SURFACE if is_surface else TOP_OF_ATMOSPHERE,
        )

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product of one band's or layer's file, from the MTL file of its scene."""
        found = _BAND_NAME.fullmatch(image.name) or _OTHER_NAME.fullmatch(image.name)
        path = found and _mtl_in(image.parent, found["id"])
        return cls.read(path).for_file(image) if path else None

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterator[ProductFiles]:
        """Yield each scene that has an MTL file or a band."""
        for stem, group in group_by_stem(filter(_product_id, files), _product_id):
            name = _product_id(group[0])
            if path := _mtl_in(group[0].parent, name):
                yield ProductFiles(name, path, group, stem)
            else:
                problem = f"{shown(group[0])}: has no {name}_MTL.txt beside it; get the whole delivery"
                yield ProductFiles(name, group[0], group, stem, problem)

    @classmethod
    def stored_bands(cls, index: Path, pan: bool) -> list[StoredBand]:
        """Return the files of the image's bands, or of the panchromatic band if the scene has it."""
        mtl = _read_mtl(index, shown(index)) or Fields(shown(index), {})
        wanted = ("pan",) if pan else _IMAGE_BANDS
        if pan and _is_level_2(mtl):
            return []
        return [
            StoredBand(band, required_file(index, mtl.text(f"FILE_NAME_BAND_{number}"), f"{band} band"))
            for number, band in _bands_of(mtl).items()
            if band in wanted
        ]

    @classmethod
    def mask_files(cls, image: Path) -> list[MaskFile]:
        """Return the scene's QA_PIXEL band, or the BQA band of Collection 1."""
        name = _product_id(image)
        if path := find_file(image.parent, f"{name}_QA_PIXEL.TIF"):
            return [MaskFile(path, qa_pixel)]
        # Scenes from before Collection 1 have another kind of name, and other bits in their BQA band.
        path = find_file(image.parent, f"{name}_BQA.TIF") if re.fullmatch(_PRODUCT_ID, name) else None
        return [MaskFile(path, bqa)] if path else []

    def for_file(self, image: Path) -> Self:
        """Return the product of the one band that a file is named for, if it is named so."""
        if other := _OTHER_NAME.fullmatch(image.name):  # Such as a mask or a temperature, which has no constants.
            return self.with_bands([other["layer"].lower()])
        found = _BAND_NAME.fullmatch(image.name)
        if not found:
            return self
        sensor = str(self.acquisition_id).split()[1]
        return self.with_bands([_BANDS[sensor].get(found["band"].upper(), f"b{found['band']}")])


def _product_id(file: Path) -> str:
    """Return the id of the scene that a file is a part of, or nothing if its name is not the USGS's."""
    matches = (pattern.fullmatch(file.name) for pattern in (_METADATA_NAME, _BAND_NAME, _OTHER_NAME))
    return next((found["id"] for found in matches if found), "")


def _mtl_in(folder: Path, product_id: str) -> Path | None:
    return find_file(folder, f"{product_id}_MTL.txt", f"{product_id}_MTL.xml")


def _read_mtl(path: Path, name: str) -> Fields | None:
    """Return the fields of an MTL file, or None for another file.

    A level-2 file ends with the fields of the level-1 scene that it was made from, under the same keys. Those groups
    are left out, since their constants do not fit its pixels.
    """
    text = read_metadata_text(path, name)
    groups: Mapping[str, Mapping[str, str]]
    if has_root(text, _ROOT):
        groups = {group.tag: Fields.of_xml(name, group).values for group in parse_xml(text, name)}
    elif re.match(rf"GROUP\s*=\s*(?:{_ROOT})\b", text):
        groups = _text_groups(text, name)
    else:
        return None
    is_level_2 = _is_level_2(Fields(name, groups.get("PRODUCT_CONTENTS", {})))
    if is_level_2 != any(group.startswith("LEVEL2") for group in groups):
        raise InputError(f"{name}: its PROCESSING_LEVEL does not fit its groups; use the vendor's own file")
    kept = [values for group, values in groups.items() if not (is_level_2 and group.startswith("LEVEL1"))]
    return Fields(name, {key: value for values in reversed(kept) for key, value in values.items()})


def _text_groups(text: str, name: str) -> dict[str, dict[str, str]]:
    """Return the `KEY = value` lines of each group of an MTL text file."""
    if not re.search(r"\nEND\W*$", text[-256:].rstrip("\0")):
        raise InputError(f"{name}: is cut off, since it does not end with 'END'; copy it again")
    groups: dict[str, dict[str, str]] = {}
    values: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key == "GROUP":
            values = groups.setdefault(value, {})
        else:
            values[key] = value
    return groups


def _is_level_2(mtl: Fields) -> bool:
    """Return whether the scene holds surface reflectance."""
    return mtl.values.get("PROCESSING_LEVEL", "").startswith("L2")


def _bands_of(mtl: Fields) -> dict[str, str]:
    """Return the common name of each of the sensor's band numbers."""
    satellite, sensor = mtl.text("SPACECRAFT_ID"), mtl.text("SENSOR_ID")
    if sensor not in _BANDS or not re.fullmatch("LANDSAT_[45789]", satellite):
        raise InputError(f"{mtl.name}: {unsupported(f'{satellite} {sensor}', 'Landsat 4 to 9')}")
    return _BANDS[sensor]


def _lines(mtl: Fields, quantity: str, divisor: float = 1) -> Lines:
    """Return the scale and offset of the image's bands, and of any other band that has them, over `divisor`."""
    return {
        band: (
            mtl.number(f"{quantity}_MULT_BAND_{number}") / divisor,
            mtl.number(f"{quantity}_ADD_BAND_{number}") / divisor,
        )
        for number, band in _bands_of(mtl).items()
        if band in _IMAGE_BANDS or f"{quantity}_MULT_BAND_{number}" in mtl
    }


def _top_of_atmosphere(mtl: Fields) -> Lines:
    """Return the lines to reflectance at level 1, whose constants leave out the sun's angle."""
    elevation = mtl.number("SUN_ELEVATION")
    return why_no_reflectance(elevation) or _lines(mtl, "REFLECTANCE", math.sin(math.radians(elevation)))
