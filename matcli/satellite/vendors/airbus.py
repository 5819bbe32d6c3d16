"""Airbus's Pléiades, Pléiades Neo and SPOT 6 and 7, in the DIMAP v2 format.

GDAL's DIMAP driver joins the tiles, pairs Pléiades Neo's RGB and NED files, and reads the RPC file. This module says
which band is which, and how each is calibrated.
"""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

import numpy as np

from matcli.errors import InputError
from matcli.geo.band_stacks import StoredBand
from matcli.io.archives import shown
from matcli.satellite.calibration import Calibration, why_no_reflectance
from matcli.satellite.vendors.linear import LinearProduct, Lines, unsupported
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
from matcli.satellite.vendors.product import ProductFiles

# The common name of each BAND_ID, in spectral order. Pléiades Neo has the letters.
_BANDS = {
    **dict.fromkeys(("P", "PAN"), "pan"),
    "DB": "coastal",
    **dict.fromkeys(("B0", "B"), "blue"),
    **dict.fromkeys(("B1", "G"), "green"),
    **dict.fromkeys(("B2", "R"), "red"),
    "RE": "rededge",
    **dict.fromkeys(("B3", "NIR"), "nir"),
}
# The bands in Pléiades Neo's two files of a six-band product, by the word in their names.
_PAIRED_FILES = {"RGB": ["red", "green", "blue"], "NED": ["nir", "rededge", "coastal"]}
_SATELLITES = re.compile(r"PHR1[AB]|PNEO\d|SPOT[67]")
_CHANNELS = ("RED_CHANNEL", "GREEN_CHANNEL", "BLUE_CHANNEL", "ALPHA_CHANNEL")
_READ_BY_GDAL = ("RPC_", "STRIP_")  # The starts of the names of side files.
_UNKNOWN_IRRADIANCE = 999  # Early products have this.
# The kinds of RADIOMETRIC_PROCESSING that cannot be undone, with what was done.
_IRREVERSIBLE = {"DISPLAY": "has a colour curve for display", "SEAMLESS": "is a mosaic with blended colours"}

_METADATA_NAME = re.compile(r"DIM_(?P<id>.+)\.XML", re.IGNORECASE)
_TILE_NAME = re.compile(r"IMG_(?P<id>.+?)(?:_(?P<part>RGBN|RGB|NED|NRG|P))?_R\d+C\d+\.(?:JP2|TIFF?|NTF)", re.IGNORECASE)


class AirbusProduct(LinearProduct):
    """A product with a DIM_*.XML file. Its `band_names` are in the files' order, which puts red first."""

    constants_source = "DIMAP"
    index_name = _METADATA_NAME
    image_name = _TILE_NAME
    uncorrected_order = "as Primary or Projected, not as Ortho"

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product of a DIM file, or None for any other file."""
        text = read_metadata_text(path, name)
        if not has_root(text, "Dimap_Document"):
            return None
        root = parse_xml(text, name)
        fields = Fields.of_xml(name, root)
        if fields.values.get("METADATA_SUBPROFILE", "PRODUCT") != "PRODUCT":
            raise InputError(f"{name}: is a side file, which does not describe the image; give the DIM_*.XML file")
        satellite = fields.text("MISSION") + fields.values.get("MISSION_INDEX", "")
        if not _SATELLITES.fullmatch(satellite):
            raise InputError(f"{name}: {unsupported(satellite, 'Pléiades, Pléiades Neo, SPOT 6 or SPOT 7')}")
        acquired = fields.time("IMAGING_DATE", "IMAGING_TIME")
        angles = _angles(root, name, satellite)
        band_ids = _band_ids(root, name)
        processing = fields.text("RADIOMETRIC_PROCESSING")
        is_sharpened = fields.text("SPECTRAL_PROCESSING").startswith("PMS")
        radiance: Lines
        reflectance: Lines
        if refusal := _refusal(processing, is_sharpened):
            radiance = reflectance = refusal
        else:
            radiance = _radiance(root, name, band_ids, processing)
            reflectance = _top_of_atmosphere(root, name, band_ids, radiance, angles["sun_elevation"], acquired)
        return cls.summarised(
            name,
            satellite=satellite,
            acquired=acquired,
            acquisition_id=fields.text("SOURCE_ID"),
            bands=[_BANDS[band_id] for band_id in band_ids],
            angles=angles,
            cloud_cover=fields.cloud_share("CLOUD_COVERAGE"),
            radiance=radiance,
            reflectance=reflectance,
            is_altered=bool(refusal),
        )

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product of one tile, from the DIM file that is named as it is."""
        found = _TILE_NAME.fullmatch(image.name)
        path = found and find_file(image.parent, f"DIM_{found['id']}.XML")
        return cls.read(path).for_file(image) if path else None

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterator[ProductFiles]:
        """Yield each DIM file, with the files in and below its folder that have the product's id in their names."""
        for path in files:
            if found := _METADATA_NAME.fullmatch(path.name):
                name = found["id"]
                members = [file for file in files if name in file.name and file.is_relative_to(path.parent)]
                yield ProductFiles(name, path, members, name.lower())

    @classmethod
    def stored_bands(cls, index: Path, pan: bool) -> list[StoredBand]:
        """Return the bands of GDAL's DIMAP dataset in spectral order, once the files that it opens are checked."""
        root = read_xml(index)
        for element in root.iter("COMPONENT_PATH"):
            path = path_inside(index, element.get("href", ""))
            if path.name.startswith(_READ_BY_GDAL) and find_file(path.parent, path.name):
                read_xml(path)  # GDAL would pass over a damaged one in silence, and sets no limit on its size.
        for element in root.iter("DATA_FILE_PATH"):  # GDAL would give zeros for a tile that is missing.
            required_file(index, element.get("href", ""), "tile")
        stored = [_BANDS[band_id] for band_id in _band_ids(root, shown(index))]
        if pan and stored != ["pan"]:
            return []
        in_order = [band for band in dict.fromkeys(_BANDS.values()) if band in stored]
        return [StoredBand(band, index, stored.index(band) + 1) for band in in_order]

    def for_file(self, image: Path) -> Self:
        """Return the product of one of Pléiades Neo's paired files, if the file is named as one."""
        found = _TILE_NAME.fullmatch(image.name)
        bands = found and _PAIRED_FILES.get((found["part"] or "").upper())
        return self.with_bands(bands) if bands else self


def _band_ids(root: Element, name: str) -> list[str]:
    """Return the BAND_IDs in the order of the files, which is not that of the calibration's list."""
    band_ids = []
    for display in root.iter("Raster_Display"):  # GDAL takes a pair of files in the same order.
        indexes = [Fields.of_xml(name, index) for index in display.iter("Raster_Index")]
        if indexes:
            in_order = sorted(indexes, key=lambda index: index.number("BAND_INDEX"))
            band_ids += [index.text("BAND_ID") for index in in_order]
        else:
            channels = Fields.of_xml(name, display)
            band_ids += dict.fromkeys(channels.text(channel) for channel in _CHANNELS if channel in channels)
    count = Fields.of_xml(name, root.find(".//Raster_Dimensions")).positive("NBANDS")
    if not set(band_ids) <= _BANDS.keys() or not len({_BANDS[key] for key in band_ids}) == len(band_ids) == count:
        raise InputError(f"{name}: its Raster_Display does not name its {count:g} bands; use the vendor's own file")
    return band_ids


def _refusal(processing: str, is_sharpened: bool) -> str | None:
    """Return why a product's numbers cannot be calibrated, if they cannot."""
    if is_sharpened:
        return "the product is pan-sharpened, so its numbers are not proportional to radiance; calibrate the MS product"
    if processing in ("BASIC", "LINEAR_STRETCH", "REFLECTANCE"):
        return None
    done = _IRREVERSIBLE.get(processing, "has an unknown radiometric processing")
    return f"the product {done} ({processing[:40]}); order it as BASIC or REFLECTANCE"


def _measures(root: Element, name: str, tag: str, band_ids: Sequence[str]) -> dict[str, Fields]:
    """Return the fields of each band's element with that tag, by the band's common name."""
    elements = {(element.findtext("BAND_ID") or "").strip(): element for element in root.iter(tag)}
    if missing := [band_id for band_id in band_ids if band_id not in elements]:
        raise InputError(f"{name}: has no {tag} for the band {missing[0]}; use the vendor's complete file")
    return {_BANDS[band_id]: Fields.of_xml(name, elements[band_id]) for band_id in band_ids}


def _lines(root: Element, name: str, tag: str, band_ids: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Return each band's line by Airbus's formula, DN / GAIN + BIAS."""
    measures = _measures(root, name, tag, band_ids)
    return {band: (1 / fields.positive("GAIN"), fields.number("BIAS")) for band, fields in measures.items()}


def _radiance(root: Element, name: str, band_ids: Sequence[str], processing: str) -> dict[str, tuple[float, float]]:
    """Return the lines to radiance. The gains and biases of a LINEAR_STRETCH product fit its stretched numbers."""
    radiance = _lines(root, name, "Band_Radiance", band_ids)
    if processing != "REFLECTANCE":
        return radiance
    # Here Band_Radiance starts from a reflectance that is corrected for clear air. Undoing that correction makes
    # the product comparable with the other kinds.
    corrected = _lines(root, name, "Band_Reflectance", band_ids)
    return {
        band: (scale * corrected[band][0], scale * corrected[band][1] + offset)
        for band, (scale, offset) in radiance.items()
    }


def _top_of_atmosphere(
    root: Element,
    name: str,
    band_ids: Sequence[str],
    radiance: dict[str, tuple[float, float]],
    sun_elevation: float,
    acquired: datetime,
) -> Lines:
    """Return the lines to reflectance, from those to radiance and the file's own irradiances."""
    if refusal := why_no_reflectance(sun_elevation):
        return refusal
    measures = _measures(root, name, "Band_Solar_Irradiance", band_ids)
    irradiance = np.array([fields.positive("VALUE") for fields in measures.values()])
    if _UNKNOWN_IRRADIANCE in irradiance:
        return (
            f"has the placeholder {_UNKNOWN_IRRADIANCE} for the sun's irradiance; use --to radiance, or order it again"
        )
    scales, offsets = np.array(list(radiance.values())).T
    with np.errstate(all="ignore"):  # An absurd constant is refused when it is used.
        result = Calibration(scales, offsets, "").to_reflectance(irradiance, sun_elevation, acquired, name)
    return dict(zip(radiance, zip(result.scale, result.offset, strict=True), strict=True))


def _angles(root: Element, name: str, satellite: str) -> dict[str, float]:
    """Return the directions to the sun and the satellite from the image's centre, in degrees, keyed as `ANGLES`."""
    centre = Fields.of_xml(name, root.find(".//Located_Geometric_Values[LOCATION_TYPE='Center']"))
    view_azimuth = centre.number("AZIMUTH_ANGLE")
    if satellite.startswith("PHR"):  # Here it is the direction of the scan, from which the incidences are measured.
        across, along = (
            math.tan(math.radians(centre.number(f"INCIDENCE_ANGLE_{side}_TRACK"))) for side in ("ACROSS", "ALONG")
        )
        view_azimuth -= math.degrees(math.atan2(across, along))
    return {
        "sun_elevation": centre.number("SUN_ELEVATION"),
        "sun_azimuth": centre.number("SUN_AZIMUTH"),
        "view_elevation": 90 - abs(centre.number("INCIDENCE_ANGLE")),
        "view_azimuth": view_azimuth % 360,
        "off_nadir": abs(centre.number("VIEWING_ANGLE")),
    }
