"""Planet's PlanetScope: a GeoTIFF for each frame, beside an XML file and a usable data mask."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.archives import files_in, shown
from matcli.satellite.calibration import SURFACE, TOP_OF_ATMOSPHERE
from matcli.satellite.quality_flags import udm, udm2
from matcli.satellite.vendors.linear import NO_RADIANCE, LinearProduct, Lines, unsupported
from matcli.satellite.vendors.metadata_files import Fields, find_file, has_root, parse_xml, read_metadata_text
from matcli.satellite.vendors.product import MaskFile, ProductFiles

# The bands of an analytic product, by their number.
_BANDS = {
    3: ["red", "green", "blue"],
    4: ["blue", "green", "red", "nir"],
    5: ["blue", "green", "red", "rededge", "nir"],
    8: ["coastal", "blue", "green1", "green", "yellow", "red", "rededge", "nir"],
}
_REFLECTANCE_SCALE = 1e-4  # Of a product that is delivered as reflectance.
_FOR_DISPLAY = "the product is a Visual one, whose colours are adjusted for display; order it as Analytic"

# The id of a frame, or of an ortho tile.
_ITEM = r"(?P<id>\d{8}_\d{6}_(?:\d{1,2}_)?[0-9a-f]{4}|\d+_\d{7}_\d{4}-\d\d-\d\d_[0-9a-f]{4})"
_ASSET = _ITEM + r"_(?P<geometry>[13]B|3A|BGRN|BGREN|RGB)_"
# The words that Planet adds to a name, for the kind of product and for the tools of an order.
_WORDS = r"(?:_(?:SR|8b|harmonized|toar|clip|reproject|file_format))*"
_IMAGE_NAME = re.compile(_ASSET + rf"(?P<kind>AnalyticMS|Analytic|Visual|SR){_WORDS}\.(?:tif|ntf)")
_METADATA_NAME = re.compile(_ASSET + rf"(?P<kind>AnalyticMS|Analytic|Visual){_WORDS}_metadata{_WORDS}\.xml")
_MASK_NAME = re.compile(_ITEM + rf"_(?:\w+_)?(?P<version>udm2?){_WORDS}\.tif")


class PlanetProduct(LinearProduct):
    """One frame or ortho tile.

    A surface reflectance product comes with the XML file of the radiance product that it was made from, whose
    constants do not fit it. Only the image's own name tells the two apart.
    """

    constants_source = "metadata.xml"
    image_name = _IMAGE_NAME

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product of Planet's XML file, or None for any other file."""
        text = read_metadata_text(path, name)
        if not (has_root(text, "EarthObservation") and re.search("planet|rapideye", text[:4096], re.IGNORECASE)):
            return None
        root = parse_xml(text, name)
        fields = Fields.of_xml(name, root)
        platform = Fields.of_xml(name, root.find(".//Platform"))
        satellite = f"{platform.text('shortName')} {platform.text('serialIdentifier')}"
        if not satellite.startswith("PlanetScope"):
            raise InputError(f"{name}: {unsupported(satellite, 'PlanetScope')}")
        is_visual = "Visual" in fields.text("identifier")
        count = 3 if is_visual else fields.number("numBands")
        if count not in _BANDS:
            raise InputError(f"{name}: lists {count:g} bands, as no PlanetScope product does; use the vendor's file")
        bands = _BANDS[int(count)]
        product = cls.summarised(
            name,
            satellite=satellite,
            acquired=fields.time("acquisitionDateTime"),
            acquisition_id=satellite,
            bands=bands,
            angles={
                "sun_elevation": fields.number("illuminationElevationAngle"),
                "sun_azimuth": fields.number("illuminationAzimuthAngle"),
                "view_elevation": 90 - abs(fields.number("incidenceAngle")),
                "off_nadir": abs(fields.number("spaceCraftViewAngle")),
            },
            cloud_cover=fields.cloud_share("cloudCoverPercentage"),
            radiance=_FOR_DISPLAY if is_visual else _lines(root, name, bands, "radiometricScaleFactor"),
            reflectance=_FOR_DISPLAY if is_visual else _lines(root, name, bands, "reflectanceCoefficient"),
            is_altered=is_visual,
        )
        return (
            product._as_reflectance(SURFACE) if fields.values.get("atmosphericCorrectionApplied") == "true" else product
        )

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product of an image, from the XML file of the same frame, kind and number of bands."""
        found = _IMAGE_NAME.fullmatch(image.name)
        path = found and next((file for file in files_in(image.parent) if _describes(file, found)), None)
        if not (found and path):
            return None
        product = cls.read(path).for_file(image)
        share = _catalogue_cloud_cover(image.parent, found["id"])
        return product if share is None else dataclasses.replace(product, fields=product.fields | share)

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterator[ProductFiles]:
        """Yield each image, with its XML file and its frame's masks."""
        for image in files:
            if found := _IMAGE_NAME.fullmatch(image.name):
                frame = [file for file in files if file.name.startswith(found["id"]) and file.parent == image.parent]
                members = [file for file in frame if _describes(file, found) or _MASK_NAME.fullmatch(file.name)]
                yield ProductFiles(image.stem, image, [image, *members], found["id"])

    @classmethod
    def mask_files(cls, image: Path) -> list[MaskFile]:
        """Return the frame's UDM2, or else the older UDM. A basic and an ortho image each have their own."""
        found = _IMAGE_NAME.fullmatch(image.name)
        masks = {}
        for file in files_in(image.parent):
            mask = _MASK_NAME.fullmatch(file.name)
            if found and mask and mask["id"] == found["id"] and _same_words(file.name, image.name, "_1B_", "_clip"):
                masks[mask["version"]] = file
        if "udm2" in masks:
            return [MaskFile(masks["udm2"], udm2, min_bands=6)]
        return [MaskFile(masks["udm"], udm)] if masks else []

    def for_file(self, image: Path) -> Self:
        """Return the product of an image whose name may say that it holds reflectance."""
        words = image.stem.split("_")
        if "SR" in words:
            return self._as_reflectance(SURFACE)
        return self._as_reflectance(TOP_OF_ATMOSPHERE) if "toar" in words else self

    def check_calibratable(self, image: Raster) -> None:
        """Raise InputError for surface reflectance that has lost the name that says so."""
        description = image.dataset.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
        if "atmospheric_correction" in description and self.level != SURFACE:
            raise InputError(f"{image.name}: holds surface reflectance, but is not named so; end its name in _SR.tif")

    def _as_reflectance(self, level: str) -> Self:
        radiance = NO_RADIANCE if level == SURFACE else "was delivered as reflectance; leave out --to radiance"
        return self.with_lines(radiance, dict.fromkeys(self.band_names, (_REFLECTANCE_SCALE, 0)), level)


def _same_words(first: str, second: str, *words: str) -> bool:
    """Return whether each word is in both names or in neither."""
    return all((word in first) == (word in second) for word in words)


def _describes(file: Path, image: re.Match[str]) -> bool:
    """Return whether a file is the XML of the image whose name matched."""
    found = _METADATA_NAME.fullmatch(file.name)
    if not found or (found["id"], found["geometry"]) != (image["id"], image["geometry"]):
        return False
    return found["kind"] == image["kind"].replace("SR", "Analytic") and _same_words(file.name, image.string, "_8b")


def _lines(root: Element, name: str, bands: Sequence[str], tag: str) -> Lines:
    """Return each band's factor with that tag. There is no offset."""
    listed = [Fields.of_xml(name, element) for element in root.iter("bandSpecificMetadata")]
    if [fields.number("bandNumber") for fields in listed] != list(range(1, len(bands) + 1)):
        return f"has no {tag} for each of its {len(bands)} bands; order the product as Analytic"
    return {band: (fields.positive(tag), 0) for band, fields in zip(bands, listed, strict=True)}


def _catalogue_cloud_cover(folder: Path, item: str) -> dict[str, str] | None:
    """Return the cloud cover in a frame's JSON file as a field, if it is there.

    It is surely a share, whereas the XML's "percentage" looks like a share in some years.
    """
    path = find_file(folder, f"{item}_metadata.json")
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        share = json.loads(read_metadata_text(path, shown(path)))["properties"]["cloud_cover"] if path else -1
        return {"cloud_cover": repr(float(share))} if 0 <= share <= 1 else None
    return None
