"""Maxar's side of the vendor interface: its file names, the meaning of its fields, and its calibration."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

import numpy as np

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.archives import files_in, shown
from matcli.io.locations import Location
from matcli.progress import log
from matcli.satellite.calibration import Calibration
from matcli.satellite.vendors.maxar.constants import open_table
from matcli.satellite.vendors.maxar.metadata import BAND_NAMES, is_maxar_metadata, parse_fields
from matcli.satellite.vendors.metadata_files import Fields, read_metadata_text
from matcli.satellite.vendors.product import Product, ProductFiles, group_by_stem, images_among

# The fields that may hold each angle.
_ANGLE_FIELDS = {
    "sun_elevation": ("meanSunEl", "sunEl"),
    "sun_azimuth": ("meanSunAz", "sunAz"),
    "view_elevation": ("meanSatEl", "satEl"),
    "view_azimuth": ("meanSatAz", "satAz"),
    "off_nadir": ("meanOffNadirViewAngle", "offNadirViewAngle"),
}
# Some resellers' files give absCalFactor in units ten times larger; no real factor is below these.
_MIN_FACTOR = {"blue": 0.004, "pan": 0.01}
_TILE_IN_NAME = re.compile(r"[_-]R\d+C\d+", re.IGNORECASE)
# The code for a product's bands and level, such as P1BS or M2AS, in lower case.
_PRODUCT_CODE = re.compile(r"(?<![a-z])[pma]\d[a-z]s(?![a-z])")
_PART_IN_NAME = re.compile(r"_p\d{3}$")  # A long strip is cut into parts, from _P001 on.
_SWIR_CATALOGUE = re.compile("^104A")  # WorldView-3's other instrument has 1040, and then the same digits.


class MaxarProduct(Product):
    """A product with an IMD or XML file. Its `fields` have upper-case keys such as IMAGE_1.SATID."""

    uncorrected_order = "as Basic or Ortho-Ready, not as Standard2A"

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product of an IMD or XML file, or None for any other file."""
        text = read_metadata_text(path, name)
        return cls(name, parse_fields(text, name)) if is_maxar_metadata(text) else None

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product of the IMD or XML file that is named as `image` is, or for a tile as its whole scene."""
        siblings = {entry.name.lower(): entry for entry in files_in(image.parent)}
        for stem in (image.stem, _untiled_stem(image)):
            for suffix in (".imd", ".xml"):
                if sidecar := siblings.get(stem.lower() + suffix):
                    name = shown(sidecar)
                    if fields := parse_fields(read_metadata_text(sidecar, name), name):
                        return cls(name, fields)
        return None

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterator[ProductFiles]:
        """Yield the products whose names have a tile number or a product code. Tiles open through their TIL file."""
        for stem, group in group_by_stem(files, _untiled_stem):
            has_maxar_name = _PRODUCT_CODE.search(stem) or any(_TILE_IN_NAME.search(file.stem) for file in group)
            images = images_among(group)
            if not (has_maxar_name and images):
                continue
            tile_indexes = [file for file in group if file.suffix.lower() == ".til"]
            image = tile_indexes[0] if len(images) > 1 and tile_indexes else images[0]
            problem = None
            if len(images) > 1 and not tile_indexes:
                problem = f"{shown(image)}: is one of several tiles; put the delivery's .TIL file beside them"
            acquisition = _PART_IN_NAME.sub("", _PRODUCT_CODE.sub("", stem))
            yield ProductFiles(_untiled_stem(image), image, group, acquisition, problem)

    @property
    def satellite(self) -> str | None:
        """The `satId`, such as WV03."""
        return self._find("satId")

    @property
    def band_names(self) -> list[str]:
        """The common names of the BAND groups, in the file's order."""
        return [BAND_NAMES.get(code, code.lower()) for code in self._band_codes()]

    @property
    def acquisition_id(self) -> str | None:
        """The catalogue id. A short-wave infrared product gives that of its multispectral twin."""
        return _SWIR_CATALOGUE.sub("1040", self._find("CatId") or "") or None

    @property
    def is_altered(self) -> bool:
        """Whether the product is pan-sharpened, contrast-stretched or atmospherically compensated."""
        return self._alteration() is not None

    @property
    def cloud_cover(self) -> float | None:
        """The `cloudCover`, unless it is negative, which means that it was not assessed."""
        if not self._find("cloudCover"):
            return None
        share = self._number("cloudCover")
        return share if share >= 0 else None

    def acquired(self) -> datetime:
        """Return the time of the image's first line."""
        return Fields(self.name, {"firstLineTime": self._text("firstLineTime", "earliestAcqTime")}).time(
            "firstLineTime"
        )

    def angles(self) -> dict[str, float]:
        """Return the image's mean angles in degrees, without those that the file lacks."""
        return {angle: self._number(*names) for angle, names in _ANGLE_FIELDS.items() if self._find(*names)}

    def check_calibratable(self, image: Raster) -> None:
        """Raise InputError unless the numbers are still proportional to the light, and the bands have factors."""
        if alteration := self._alteration():
            raise InputError(f"{self.name}: the product {alteration}; calibrate the unaltered product instead")
        if not self.band_names:
            raise InputError(
                f"{self.name}: has no BAND groups with an absCalFactor; give the vendor's complete IMD or XML"
            )
        if image.dtype == np.uint8 and self._find("bitsPerPixel") not in (None, "8"):
            raise InputError(f"{image.name}: has 8 bits, but its product had more; calibrate the image as delivered")

    def calibration(self, bands: Sequence[str], quantity: str, table: Location | None = None) -> Calibration:
        """Return the calibration by the thesis's equation 4.3: gain x DN x absCalFactor / bandwidth + offset.

        `table` is a release of the built-in constants, such as "2016v0", or a CSV file. The default is the newest.
        """
        constants = open_table(table)
        factors = [self._radiance_factor(band) for band in bands]
        satellite = self._text("satId").upper()
        rows = [constants.look_up(satellite, band, self.name) for band in bands]
        releases = "+".join(sorted({row.release for row in rows}))
        calibration = Calibration(
            scale=np.array([row.gain for row in rows]) * factors,
            offset=np.array([row.offset for row in rows]),
            table=releases or Path(str(table)).name,
        )
        if quantity == "reflectance":
            elevation = self._number(*_ANGLE_FIELDS["sun_elevation"])
            # A user's table may leave the irradiance to the built-in one.
            irradiance = [
                row.irradiance or open_table().look_up(satellite, row.band, self.name).irradiance for row in rows
            ]
            calibration = calibration.to_reflectance(np.array(irradiance), elevation, self.acquired(), self.name)
        if constants.release and releases != constants.release:
            log.info(f"{constants.release} brought no new constants for these bands; using {releases}")
        return calibration

    def _alteration(self) -> str | None:
        """Return what was done to the numbers that rules out calibration, as a phrase for a message, if anything."""
        sharpening = self._find("panSharpenAlgorithm")
        enhancement = self._find("radiometricEnhancement")
        if sharpening and sharpening.lower() != "none":
            return f"is pan-sharpened ({sharpening}), so its numbers are not proportional to radiance"
        if enhancement and enhancement.upper() == "ACOMP":
            return "is already atmospherically corrected (ACOMP)"
        if enhancement and enhancement.lower() not in ("off", "none"):
            return f"has been contrast-stretched (radiometricEnhancement {enhancement})"
        return None

    def _radiance_factor(self, band: str) -> float:
        """Return a band's radiance for one digital number, in W m-2 sr-1 um-1, before the table's gain."""
        code = dict(zip(self.band_names, self._band_codes(), strict=True))[band]
        factor = self._number(f"BAND_{code}.absCalFactor")
        bandwidth = self._number(f"BAND_{code}.effectiveBandwidth")
        if factor <= 0 or bandwidth <= 0:
            raise InputError(
                f"{self.name}: BAND_{code} has absCalFactor {factor:g} and effectiveBandwidth {bandwidth:g}, which "
                "marks a product that cannot be calibrated; use the unaltered product"
            )
        is_legion = str(self.satellite).startswith("LG")  # The range of its factors is not published.
        if factor < _MIN_FACTOR.get(band, 0) and not is_legion:
            raise InputError(
                f"{self.name}: BAND_{code}'s absCalFactor {factor:g} is too small for W m-2 sr-1 a count; "
                "check its units, and give a corrected copy with --metadata"
            )
        return factor / bandwidth

    def _band_codes(self) -> list[str]:
        groups = (key.partition(".")[0] for key in self.fields if key.startswith("BAND_") and "." in key)
        return [group.removeprefix("BAND_") for group in dict.fromkeys(groups)]

    def _find(self, *names: str) -> str | None:
        """Return the value of the first of these fields that is present, in whichever group."""
        for name in map(str.upper, names):
            for key, value in self.fields.items():
                if key == name or key.endswith("." + name):
                    return value
        return None

    def _text(self, *names: str) -> str:
        """Return what `_find` does, for a field that must be present."""
        value = self._find(*names)
        if not value:
            raise InputError(f"{self.name}: has no {names[0]}; give the vendor's complete IMD or XML with --metadata")
        return value

    def _number(self, *names: str) -> float:
        """Return the value of a field that must be present and a finite number."""
        return Fields(self.name, {names[0]: self._text(*names)}).number(names[0])


def _untiled_stem(file: Path) -> str:
    """Return a file's stem without its tile number, such as `_R1C2`."""
    return _TILE_IN_NAME.sub("", file.stem)
