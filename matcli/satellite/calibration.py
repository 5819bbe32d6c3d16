"""Digital numbers to top-of-atmosphere radiance and reflectance: thesis equations 4.3 and 4.4."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from matcli.errors import InputError, listing
from matcli.io.locations import Location, display_name
from matcli.satellite.vendors.maxar_metadata import BAND_NAMES, Metadata
from matcli.tables.csv_tables import read_small_table

BUILT_IN = Path(__file__).with_name("constants.csv")
UNITS = {"reflectance": "reflectance", "radiance": "W m-2 sr-1 um-1"}

_COLUMNS = ("satellite", "table", "band", "gain", "offset", "irradiance")
_J2000 = datetime(2000, 1, 1, 12, tzinfo=UTC)
# Some resellers' files give the factor in units ten times larger; no real factor is below these.
_MIN_FACTOR = {"blue": 0.004, "pan": 0.01}


@dataclass(frozen=True)
class Constants:
    satellite: str
    table: str
    band: str
    gain: float
    offset: float
    irradiance: float | None


@dataclass(frozen=True)
class Calibration:
    """The result is `scale` x DN + `offset`, band by band."""

    scale: np.ndarray
    offset: np.ndarray
    table: str

    def apply(self, numbers: np.ndarray, nodata: float) -> tuple[np.ndarray, int]:
        """Bands x height x width as float32, with NaN for 0 and `nodata`; and how many values are below zero."""
        values, below_zero = np.empty(numbers.shape, np.float32), 0
        for band, result, scale, offset in zip(numbers, values, self.scale, self.offset, strict=True):
            np.multiply(band, np.float32(scale), out=result, casting="unsafe")
            result += np.float32(offset)
            lowest = band.min()  # Most tiles have no fill and no dark pixel, and skip the passes below.
            if not lowest > 0 or nodata >= lowest:
                np.copyto(result, np.float32("nan"), where=(band == 0) | (band == nodata) if nodata else band == 0)
            if not (lowest - 1.0) * scale + offset > 0:
                below_zero += int(np.count_nonzero(result < 0))
        return values, below_zero


def read_constants(source: Location = BUILT_IN) -> list[Constants]:
    name = display_name(source)
    rows = read_small_table(source, ("satellite", "band", "gain", "offset"), _COLUMNS)

    def number(text: str) -> float:
        try:
            if math.isfinite(value := float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
                return value
        except ValueError:
            pass
        raise InputError(f"{name}: '{text}' is not a number; correct its gain, offset and irradiance columns")

    constants: dict[tuple[str, str, str], Constants] = {}
    for row in rows:
        key = row["satellite"].upper(), row.get("table", ""), BAND_NAMES.get(row["band"].upper(), row["band"].lower())
        irradiance = number(row["irradiance"]) if row.get("irradiance") else None
        entry = Constants(*key, number(row["gain"]), number(row["offset"]), irradiance)
        if entry.gain <= 0 or (irradiance is not None and irradiance < 10) or constants.setdefault(key, entry) != entry:
            raise InputError(
                f"{name}: {key[0]} {key[2]} is listed twice, or its gain or irradiance is too low; correct it"
            )
    return list(constants.values())


def earth_sun_distance(moment: datetime) -> float:
    """In astronomical units."""
    anomaly = math.radians(357.529 + 0.98560028 * (moment - _J2000).total_seconds() / 86400)
    return 1.00014 - 0.01671 * math.cos(anomaly) - 0.00014 * math.cos(2 * anomaly)


def refuse_altered_product(metadata: Metadata) -> None:
    """The equations hold only while the numbers are still proportional to the light."""
    sharpening, enhancement = metadata.find("panSharpenAlgorithm"), metadata.find("radiometricEnhancement")
    if sharpening and sharpening.lower() != "none":
        cause = f"is pan-sharpened ({sharpening}), so its numbers are not proportional to radiance"
    elif enhancement and enhancement.upper() == "ACOMP":
        cause = "is already atmospherically corrected (ACOMP)"
    elif enhancement and enhancement.lower() not in ("off", "none"):
        cause = f"has been contrast-stretched (radiometricEnhancement {enhancement})"
    else:
        return
    raise InputError(f"{metadata.name}: the product {cause}; calibrate the unaltered product instead")


def calibration(
    metadata: Metadata, bands: Sequence[str], quantity: str, constants: Sequence[Constants], table: str | None = None
) -> Calibration:
    """For the named `bands`. `table` picks the constants that were current at that release; by default, the newest."""
    codes = dict(zip(metadata.band_names, metadata.band_codes, strict=True))
    factors = [_factor(metadata, codes[band], band) for band in bands]
    chosen = [_look_up(metadata, band, constants, table) for band in bands]
    scale = np.array([entry.gain for entry in chosen]) * factors
    offset = np.array([entry.offset for entry in chosen])
    if quantity == "reflectance":
        elevation = metadata.number("meanSunEl", "sunEl")
        if not 0 < elevation <= 90:
            raise InputError(f"{metadata.name}: the sun is below the horizon ({elevation:g}°); use --to radiance")
        irradiance = np.array([entry.irradiance or _built_in_irradiance(metadata, entry.band) for entry in chosen])
        ratio = (
            math.pi * earth_sun_distance(metadata.acquired()) ** 2 / (irradiance * math.sin(math.radians(elevation)))
        )
        scale, offset = scale * ratio, offset * ratio
    return Calibration(scale, offset, "+".join(sorted({entry.table for entry in chosen})))


def _factor(metadata: Metadata, code: str, band: str) -> float:
    factor, width = (metadata.number(f"BAND_{code}.{field}") for field in ("absCalFactor", "effectiveBandwidth"))
    if factor <= 0 or width <= 0:
        raise InputError(
            f"{metadata.name}: BAND_{code} has absCalFactor {factor:g} and effectiveBandwidth {width:g}, which marks "
            "a product that cannot be calibrated; use the unaltered product"
        )
    if factor < _MIN_FACTOR.get(band, 0):
        raise InputError(
            f"{metadata.name}: BAND_{code}'s absCalFactor {factor:g} is too small for W m-2 sr-1 a count; "
            "check its units, and give a corrected copy with --metadata"
        )
    return factor / width


def _look_up(metadata: Metadata, band: str, constants: Sequence[Constants], table: str | None) -> Constants:
    satellite = metadata.text("satId").upper()
    entries = [entry for entry in constants if (entry.satellite, entry.band) == (satellite, band)]
    entries = [entry for entry in entries if table is None or entry.table <= table]
    if not entries:
        known = listing(sorted({entry.satellite for entry in constants}))
        raise InputError(
            f"{metadata.name}: {f'table {table}' if table else 'the table'} has no constants for {satellite} {band} "
            f"(its satellites: {known}); give your own with --table FILE"
        )
    return max(entries, key=lambda entry: entry.table)


def _built_in_irradiance(metadata: Metadata, band: str) -> float:
    irradiance = _look_up(metadata, band, read_constants(), None).irradiance
    assert irradiance
    return irradiance
