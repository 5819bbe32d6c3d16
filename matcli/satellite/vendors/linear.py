"""The base of the vendors whose metadata holds all the constants that their calibration needs.

Their files run to hundreds of kilobytes, so only a summary is kept: a scale and an offset for each band, and a few
facts. That is what travels in a raster's tag.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import ClassVar, Self

import numpy as np

from matcli.errors import InputError
from matcli.io.locations import Location
from matcli.satellite.calibration import TOP_OF_ATMOSPHERE, Calibration
from matcli.satellite.vendors.metadata_files import Fields
from matcli.satellite.vendors.product import ANGLES, Product

# Each band's scale and offset, or else why the product cannot give that quantity, as "cause; remedy".
Lines = Mapping[str, tuple[float, float]] | str

NO_RADIANCE = "holds surface reflectance, which gives no radiance; leave out --to radiance"
_MAX_CONSTANT = 1e6  # Real scales and offsets are far below this, and a damaged one must not overflow float32.


class LinearProduct(Product):
    """A product whose `fields` are the summary that `summarised` makes."""

    # What an output records as the source of its constants.
    constants_source: ClassVar[str]

    @classmethod
    def summarised(
        cls,
        name: str,
        *,
        satellite: str,
        acquired: datetime,
        acquisition_id: str,
        bands: Sequence[str],
        angles: Mapping[str, float],
        cloud_cover: float | None,
        radiance: Lines,
        reflectance: Lines,
        level: str = TOP_OF_ATMOSPHERE,
        is_altered: bool = False,
    ) -> Self:
        """Return the product with these facts. Each is described at the method of `Product` that gives it back."""
        fields = {
            "satellite": satellite,
            "acquired": acquired.isoformat(),
            "acquisition": acquisition_id,
            "bands": " ".join(bands),
            "cloud_cover": "" if cloud_cover is None else repr(round(cloud_cover, 8)),
            "altered": "yes" if is_altered else "",
            **{angle: repr(round(degrees, 8)) for angle, degrees in angles.items()},
        }
        product = cls(name, {key: value for key, value in fields.items() if value})
        return product.with_lines(radiance, reflectance, level)

    def with_lines(self, radiance: Lines, reflectance: Lines, level: str) -> Self:
        """Return the product with this calibration in place of its own."""
        fields = {key: value for key, value in self.fields.items() if not key.startswith(("radiance", "reflectance"))}
        for quantity, lines in (("radiance", radiance), ("reflectance", reflectance)):
            if isinstance(lines, str):
                fields[f"{quantity}_refusal"] = lines
                continue
            for band, (scale, offset) in lines.items():
                fields[f"{quantity}.{band}"] = f"{scale:.12g} {offset:.12g}"
        return dataclasses.replace(self, fields=fields | {"level": level})

    def with_bands(self, bands: Sequence[str]) -> Self:
        """Return the product of an image that holds these bands."""
        return dataclasses.replace(self, fields=self.fields | {"bands": " ".join(bands)})

    @property
    def satellite(self) -> str | None:
        """The vendor's name for the satellite."""
        return self.fields.get("satellite")

    @property
    def band_names(self) -> list[str]:
        """The bands in the image's order."""
        return self.fields.get("bands", "").split()

    @property
    def known_bands(self) -> list[str]:
        """The image's bands, and then the others that have constants."""
        return list(dict.fromkeys([*self.band_names, *(key.partition(".")[2] for key in self.fields if "." in key)]))

    @property
    def acquisition_id(self) -> str | None:
        """What the products of one pass share."""
        return self.fields.get("acquisition")

    @property
    def cloud_cover(self) -> float | None:
        """The share under cloud, if the vendor assessed it."""
        return self._summary.number("cloud_cover") if "cloud_cover" in self.fields else None

    @property
    def is_altered(self) -> bool:
        """Whether the product is pan-sharpened or made for display."""
        return "altered" in self.fields

    @property
    def level(self) -> str:
        """Whether calibration gives surface or top-of-atmosphere reflectance."""
        return self.fields.get("level", TOP_OF_ATMOSPHERE)

    def acquired(self) -> datetime:
        """Return when the satellite took the image, with the time zone."""
        return self._summary.time("acquired")

    def angles(self) -> dict[str, float]:
        """Return the angles at the middle of the image, in degrees."""
        return {angle: self._summary.number(angle) for angle in ANGLES if angle in self.fields}

    def calibration(self, bands: Sequence[str], quantity: str, table: Location | None = None) -> Calibration:
        """Return the vendor's own scale and offset for each band."""
        if refusal := self.fields.get(f"{quantity}_refusal"):
            raise InputError(f"{self.name}: {refusal}")
        if table:
            raise InputError(f"{self.name}: has its own constants, so --table does not apply; leave it out")
        scales, offsets = np.array([self._line(quantity, band) for band in bands]).T
        return Calibration(scales, offsets, self.constants_source)

    def _line(self, quantity: str, band: str) -> tuple[float, float]:
        """Return the scale and the offset that turn a band's digital numbers into `quantity`, or raise InputError."""
        if f"{quantity}.{band}" not in self.fields:
            remedy = "use --to radiance" if f"radiance.{band}" in self.fields else "give a band of reflected light"
            raise InputError(f"{self.name}: has no constants for the {quantity} of the {band} band; {remedy}")
        keys = (f"{band} scale", f"{band} offset")
        line = Fields(self.name, dict(zip(keys, self.fields[f"{quantity}.{band}"].split(), strict=False)))
        scale, offset = line.positive(keys[0]), line.number(keys[1])
        if max(scale, abs(offset)) > _MAX_CONSTANT:
            raise InputError(f"{self.name}: its constants for the {band} band are absurd; use the vendor's own file")
        return scale, offset

    @property
    def _summary(self) -> Fields:
        return Fields(self.name, self.fields)


def unsupported(sensor: str, supported: str) -> str:
    """Return the cause and the remedy for a sensor that a vendor's module does not know."""
    return f"is from {sensor[:60]!r}, which is an unsupported sensor; give imagery of {supported}"
