"""Tables of calibration constants: Maxar's published releases, or a user's CSV file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.io.locations import Location, display_name
from matcli.satellite.vendors.maxar.metadata import BAND_NAMES
from matcli.tables.csv_tables import finite_number, read_small_table

BUILT_IN = Path(__file__).with_name("constants.csv")

_COLUMNS = ("satellite", "table", "band", "gain", "offset", "irradiance")
_MIN_IRRADIANCE = 10  # In W m-2 um-1. A value below it is in other units.


@dataclass(frozen=True)
class BandConstants:
    """One row of a table.

    Attributes:
        satellite: Maxar's `satId`, such as WV03.
        release: The release that brought these constants, such as 2016v0. It may be empty in a user's table.
        band: The band's common name.
        gain: The factor on the radiance that the metadata's own factors give.
        offset: The radiance that is added after it, in W m-2 sr-1 um-1.
        irradiance: The sun's irradiance in the band at 1 AU, in W m-2 um-1. A user's table may leave it out.
    """

    satellite: str
    release: str
    band: str
    gain: float
    offset: float
    irradiance: float | None


@dataclass(frozen=True)
class ConstantsTable:
    """Constants by satellite and band. With a `release`, those of later releases are passed over."""

    rows: Sequence[BandConstants]
    release: str | None = None

    def look_up(self, satellite: str, band: str, name: str) -> BandConstants:
        """Return a band's newest constants. `name` is what messages call the image's metadata."""
        rows = [row for row in self.rows if (row.satellite, row.band) == (satellite, band)]
        rows = [row for row in rows if self.release is None or row.release <= self.release]
        if not rows:
            table = f"table {self.release}" if self.release else "the table"
            known = listing(sorted({row.satellite for row in self.rows}))
            raise InputError(
                f"{name}: {table} has no constants for {satellite} {band} (its satellites: {known}); "
                "give your own with --table FILE"
            )
        return max(rows, key=lambda row: row.release)


def open_table(table: Location | None = None) -> ConstantsTable:
    """Return the constants that `--table` names: a built-in release, a CSV file, or by default the newest."""
    if not table:
        return ConstantsTable(_read_rows(BUILT_IN))
    if not re.fullmatch(r"\d{4}(v\d)?", str(table)):
        return ConstantsTable(_read_rows(table))
    rows = _read_rows(BUILT_IN)
    releases = sorted({row.release for row in rows})
    if str(table) not in releases:
        raise InputError(f"--table {table}: there is no such release; choose from {listing(releases)}")
    return ConstantsTable(rows, str(table))


def _read_rows(source: Location) -> list[BandConstants]:
    """Read and check a CSV table. Its bands may go by Maxar's codes or by their common names."""
    name = display_name(source)
    rows: dict[tuple[str, str, str], BandConstants] = {}
    for cells in read_small_table(source, ("satellite", "band", "gain", "offset"), _COLUMNS):
        row = BandConstants(
            satellite=cells["satellite"].upper(),
            release=cells.get("table", ""),
            band=BAND_NAMES.get(cells["band"].upper(), cells["band"].lower()),
            gain=_number(cells["gain"], name),
            offset=_number(cells["offset"], name),
            irradiance=_number(cells["irradiance"], name) if cells.get("irradiance") else None,
        )
        is_too_low = row.gain <= 0 or (row.irradiance is not None and row.irradiance < _MIN_IRRADIANCE)
        if is_too_low or rows.setdefault((row.satellite, row.release, row.band), row) != row:
            raise InputError(
                f"{name}: {row.satellite} {row.band} is listed twice, or its gain or irradiance is too low; correct it"
            )
    return list(rows.values())


def _number(text: str, name: str) -> float:
    """Return the number in a cell of the table `name`, or raise InputError."""
    if (value := finite_number(text)) is None:
        raise InputError(f"{name}: '{text}' is not a number; correct its gain, offset and irradiance columns")
    return value
