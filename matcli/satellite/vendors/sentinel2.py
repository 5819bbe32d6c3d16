"""Sentinel-2 in ESA's SAFE format: a JPEG 2000 file for each band, listed in MTD_MSIL1C.xml or MTD_MSIL2A.xml."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

from matcli.errors import InputError
from matcli.geo.band_stacks import StoredBand
from matcli.io.archives import files_below, files_in, shown
from matcli.io.bands import RGB
from matcli.satellite.calibration import SURFACE, TOP_OF_ATMOSPHERE
from matcli.satellite.quality_flags import msk_classi, scl
from matcli.satellite.vendors.linear import NO_RADIANCE, LinearProduct, Lines
from matcli.satellite.vendors.metadata_files import (
    Fields,
    find_file,
    has_root,
    parse_xml,
    path_inside,
    read_metadata_text,
    read_xml,
    required_file,
)
from matcli.satellite.vendors.product import MaskFile, ProductFiles, group_by_stem

# The common name of each band. The metadata numbers them from 0 in this order.
_BANDS = {
    "B01": "coastal",
    "B02": "blue",
    "B03": "green",
    "B04": "red",
    "B05": "rededge",
    "B06": "rededge2",
    "B07": "rededge3",
    "B08": "nir",
    "B8A": "narrownir",
    "B09": "watervapour",
    "B10": "cirrus",
    "B11": "swir1",
    "B12": "swir2",
}
# The three bands of 60 m measure the atmosphere, and are no part of the image.
_IMAGE_BANDS = [band for band in _BANDS.values() if band not in ("coastal", "watervapour", "cirrus")]
_FIRST_BASELINE_WITH_OFFSET = 4
_EARTH_OVER_ORBIT = 6371 / (6371 + 786)  # The ratio of their radii.

_METADATA_NAME = re.compile(r"MTD_MSIL(?:1C|2A)\.xml", re.IGNORECASE)
_BAND_NAME = re.compile(r"(?P<id>T\d\d[A-Z]{3}_\d{8}T\d{6})_(?P<band>B0[1-9]|B1[012]|B8A)(?:_\d\dm)?\.(?:jp2|tif)")
_LAYER_NAME = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_(?P<layer>TCI|PVI|SCL|AOT|WVP)(?:_\d\dm)?\.(?:jp2|tif)")
_FOR_DISPLAY = "its TCI and PVI pictures are made for display; calibrate the SAFE folder, or a band's file"
_SAFE_FOLDERS = ("GRANULE", "DATASTRIP", "AUX_DATA", "HTML", "rep_info")
_SAFE_FILES = ("manifest.safe", "INSPIRE.xml")
# The ends of the masks' names, from the best to the worst. Polygons have no rule.
_MASKS = {"_SCL_20m": scl, "_SCL_60m": scl, "MSK_CLASSI_B00": msk_classi, "MSK_CLOUDS_B00": None}


class Sentinel2Product(LinearProduct):
    """One tile of level 1C or 2A."""

    constants_source = "MTD_MSI"
    index_name = _METADATA_NAME
    image_name = _BAND_NAME

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product of a product's MTD file, or None for any other. The angles are in the tile's MTD file."""
        text = read_metadata_text(path, name)
        if not has_root(text, "Level-(?:1C|2A)_User_Product"):
            return None
        root = parse_xml(text, name)
        fields = Fields.of_xml(name, root)
        is_surface = root.tag.startswith("Level-2A")
        angles = _tile_angles(path, root)
        reflectance = _reflectance(root, fields, is_surface)
        satellite = fields.text("SPACECRAFT_NAME")
        return cls.summarised(
            name,
            satellite=satellite,
            acquired=fields.time("PRODUCT_START_TIME"),
            acquisition_id=f"{satellite} {fields.text('SENSING_ORBIT_NUMBER')}",
            bands=_IMAGE_BANDS,
            angles=angles,
            cloud_cover=fields.cloud_share("Cloud_Coverage_Assessment"),
            radiance=NO_RADIANCE if is_surface else _radiance(root, fields, reflectance, angles),
            reflectance=reflectance,
            level=SURFACE if is_surface else TOP_OF_ATMOSPHERE,
        )

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product of one band's file, from the MTD file beside it or at the top of its SAFE folder."""
        is_named = _BAND_NAME.fullmatch(image.name) or _LAYER_NAME.fullmatch(image.name)
        path = _metadata_above(image) if is_named else None
        return cls.read(path).for_file(image) if path else None

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterator[ProductFiles]:
        """Yield each SAFE folder, and as a problem each set of bands that lies outside one."""
        claimed = set()
        for path in (file for file in files if _METADATA_NAME.fullmatch(file.name)):
            members = [file for file in files_in(path.parent) if file.name in (path.name, *_SAFE_FILES)]
            members += [file for folder in _SAFE_FOLDERS for file in files_below(path.parent / folder)]
            members += [file for file in files if file.parent == path.parent and file.stem.endswith("-ql")]
            claimed |= set(members)
            name = re.sub(r"(\.SAFE)?(\.zip)?$", "", Path(shown(path.parent)).name, flags=re.IGNORECASE)
            yield ProductFiles(name, path, members, name.lower())
        loose = [file for file in files if _BAND_NAME.fullmatch(file.name) and file not in claimed]
        for stem, group in group_by_stem(loose, lambda file: file.name.partition("_B")[0]):
            problem = f"{shown(group[0])}: is one band, outside its SAFE folder; give that folder, or stack the bands"
            yield ProductFiles(group[0].stem, group[0], group, stem, problem)

    @classmethod
    def stored_bands(cls, index: Path, pan: bool) -> list[StoredBand]:
        """Return the finest file of each of the image's bands. There is no panchromatic band."""
        if pan:
            return []
        root = read_xml(index)
        suffix = ".tif" if root.find(".//Granule[@imageFormat='GeoTIFF']") is not None else ".jp2"
        listed: dict[str, str] = {}
        for reference in sorted(_image_references(root), key=lambda reference: reference[-3:]):  # 10m comes first.
            if found := _BAND_NAME.search(reference + suffix):
                listed.setdefault(_BANDS[found["band"]], reference + suffix)
        if missing := [band for band in _IMAGE_BANDS if band not in listed]:
            raise InputError(f"{shown(index)}: lists no file for the {missing[0]} band; get the whole delivery")
        return [StoredBand(band, required_file(index, listed[band], f"{band} band")) for band in _IMAGE_BANDS]

    @classmethod
    def mask_files(cls, image: Path) -> list[MaskFile]:
        """Return the best mask in the SAFE folder: the scene classification, or else level 1C's clouds."""
        metadata = _metadata_above(image)
        files = files_below(metadata.parent / "GRANULE") if metadata else []
        rasters = [file for file in files if file.suffix in (".jp2", ".tif", ".gml")]
        masks = [MaskFile(file, rule) for end, rule in _MASKS.items() for file in rasters if file.stem.endswith(end)]
        return masks[:1]

    def for_file(self, image: Path) -> Self:
        """Return the product of the one band that a file is named for, if it is named so."""
        if other := _LAYER_NAME.fullmatch(image.name):
            if other["layer"] in ("TCI", "PVI"):
                return self.with_bands(RGB).with_lines(_FOR_DISPLAY, _FOR_DISPLAY, self.level)
            return self.with_bands([other["layer"].lower()])  # It has no constants.
        found = _BAND_NAME.fullmatch(image.name)
        return self.with_bands([_BANDS[found["band"]]]) if found else self


def _metadata_above(file: Path) -> Path | None:
    """Return the product's MTD file, which lies beside a file or beside the GRANULE folder above it."""
    granules = [folder for folder in file.parents[:4] if folder.name == "GRANULE"]
    return find_file((granules[0] if granules else file).parent, "MTD_MSIL1C.xml", "MTD_MSIL2A.xml")


def _image_references(root: Element) -> list[str]:
    """Return the path of each image in the SAFE folder, without its suffix."""
    return [(element.text or "").strip() for element in root.iter("IMAGE_FILE")]


def _by_band(root: Element, name: str, tag: str, attribute: str) -> Fields:
    """Return the elements with a tag, which `attribute` numbers by band, under keys such as "TAG of red"."""
    numbered = {element.get(attribute): (element.text or "").strip() for element in root.iter(tag)}
    bands = enumerate(_BANDS.values())
    return Fields(name, {f"{tag} of {band}": numbered.get(str(number), "") for number, band in bands})


def _reflectance(root: Element, fields: Fields, is_surface: bool) -> dict[str, tuple[float, float]]:
    """Return the lines to reflectance, which is (DN + offset) / quantification value."""
    steps = fields.positive("BOA_QUANTIFICATION_VALUE" if is_surface else "QUANTIFICATION_VALUE")
    tag = "BOA_ADD_OFFSET" if is_surface else "RADIO_ADD_OFFSET"
    if tag not in fields and fields.number("PROCESSING_BASELINE") < _FIRST_BASELINE_WITH_OFFSET:
        return dict.fromkeys(_BANDS.values(), (1 / steps, 0))
    offsets = _by_band(root, fields.name, tag, "band_id")
    return {band: (1 / steps, offsets.number(f"{tag} of {band}") / steps) for band in _BANDS.values()}


def _radiance(
    root: Element, fields: Fields, reflectance: dict[str, tuple[float, float]], angles: dict[str, float]
) -> Lines:
    """Return the lines to radiance, by undoing ESA's conversion with the tile's mean sun angle."""
    if not angles:
        return "has no MTD_TL.xml with the sun's angle, which radiance needs; give the whole SAFE folder"
    irradiances = _by_band(root, fields.name, "SOLAR_IRRADIANCE", "bandId")
    sunlight = fields.positive("U") * math.sin(math.radians(angles["sun_elevation"])) / math.pi
    factors = {band: sunlight * irradiances.positive(f"SOLAR_IRRADIANCE of {band}") for band in reflectance}
    return {band: (scale * factors[band], offset * factors[band]) for band, (scale, offset) in reflectance.items()}


def _tile_angles(metadata: Path, root: Element) -> dict[str, float]:
    """Return the tile's mean angles, or none if its MTD_TL.xml is not there. The view is that of the red band."""
    granule = next(iter(_image_references(root)), "").partition("/IMG_DATA/")[0]
    path = find_file(path_inside(metadata, granule), "MTD_TL.xml")
    if not path:
        return {}
    tile = read_xml(path)
    sun = Fields.of_xml(shown(path), tile.find(".//Mean_Sun_Angle"))
    angles = {"sun_elevation": 90 - sun.number("ZENITH_ANGLE"), "sun_azimuth": sun.number("AZIMUTH_ANGLE")}
    view = Fields.of_xml(shown(path), tile.find(".//Mean_Viewing_Incidence_Angle[@bandId='3']"))
    if view.values.get("ZENITH_ANGLE", "NaN") != "NaN":  # A sliver of a tile may lie outside the band's detectors.
        incidence = view.number("ZENITH_ANGLE")
        angles["view_elevation"] = 90 - incidence
        angles["view_azimuth"] = view.number("AZIMUTH_ANGLE")
        angles["off_nadir"] = math.degrees(math.asin(_EARTH_OVER_ORBIT * math.sin(math.radians(incidence))))
    return angles
