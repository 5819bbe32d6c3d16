"""Turning digital numbers into radiance or reflectance. The vendors supply the constants."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from matcli.errors import InputError
from matcli.geo.rasters import Raster

# The units of each quantity, as rasters state them.
UNITS = {"reflectance": "reflectance", "radiance": "W m-2 sr-1 um-1"}

# The kinds of reflectance, as an output's description states them.
TOP_OF_ATMOSPHERE = "top-of-atmosphere"
SURFACE = "surface"

_J2000 = datetime(2000, 1, 1, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Calibration:
    """The linear map `scale` x DN + `offset`.

    Attributes:
        scale: A positive factor for each band.
        offset: An offset for each band.
        table: The name of the source of these constants, which the output records.
    """

    scale: np.ndarray
    offset: np.ndarray
    table: str

    def to_reflectance(
        self, irradiance: np.ndarray, sun_elevation: float, acquired: datetime, name: str
    ) -> Calibration:
        """Return the calibration to reflectance, from this one to radiance, by the thesis's equation 4.4.

        Args:
            irradiance: The sun's irradiance in each band at 1 AU, in W m-2 um-1.
            sun_elevation: The sun's angle above the horizon, in degrees.
            acquired: The time of the acquisition, with its time zone.
            name: What messages call the image's metadata.
        """
        if cause := why_no_reflectance(sun_elevation):
            raise InputError(f"{name}: {cause}")
        ratio = math.pi * earth_sun_distance(acquired) ** 2 / (irradiance * math.sin(math.radians(sun_elevation)))
        return Calibration(self.scale * ratio, self.offset * ratio, self.table)

    def apply(self, numbers: np.ndarray, nodata: float) -> tuple[np.ndarray, int]:
        """Calibrate digital numbers (bands x height x width).

        Returns:
            The values as float32, with NaN where a number is 0 or `nodata`, and how many of them are below zero.
        """
        values = np.empty(numbers.shape, np.float32)
        below_zero = 0
        for band, result, scale, offset in zip(numbers, values, self.scale, self.offset, strict=True):
            np.multiply(band, np.float32(scale), out=result, casting="unsafe")
            result += np.float32(offset)
            # Most tiles have no fill and no dark pixel, and skip the passes below. A NaN minimum takes both.
            lowest = band.min()
            if not lowest > 0 or nodata >= lowest:
                is_missing = (band == 0) | (band == nodata) if nodata else band == 0
                np.copyto(result, np.float32("nan"), where=is_missing)
            if not (lowest - 1.0) * scale + offset > 0:
                below_zero += int(np.count_nonzero(result < 0))
        return values, below_zero


def units_of(view: Raster) -> str | None:
    """Return the units of a view's pixel values, `DN` for raw digital numbers, or None if they are unknown."""
    return view.units or ("DN" if view.holds_digital_numbers else None)


def why_no_reflectance(sun_elevation: float) -> str | None:
    """Return the cause and the remedy if there is no reflectance under a sun at this angle, in degrees."""
    return None if 0 < sun_elevation <= 90 else f"the sun is below the horizon ({sun_elevation:g}°); use --to radiance"


def earth_sun_distance(moment: datetime) -> float:
    """Return the distance from the Earth to the sun, in astronomical units."""
    days = (moment - _J2000).total_seconds() / 86400
    mean_anomaly = math.radians(357.529 + 0.98560028 * days)
    return 1.00014 - 0.01671 * math.cos(mean_anomaly) - 0.00014 * math.cos(2 * mean_anomaly)
