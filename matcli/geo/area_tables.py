"""The tables that `areas` writes: a row for each class of a map, or for each zone. A table is a dict of columns."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.geo.class_areas import ClassMap, shares_of
from matcli.geo.legends import ID_COUNT, Legend, LegendEntry, class_title
from matcli.geo.masks import merged_legends, present_classes
from matcli.geo.vector_writing import as_text
from matcli.geo.vectors import Features
from matcli.geo.zone_extents import ZoneExtents
from matcli.progress import log
from matcli.tables.csv_tables import write_table
from matcli.tables.labels import class_key

Table = dict[str, list[Any]]  # The cells of each column, with None for an empty one.

AREA_DECIMALS = 4  # A square centimetre.
_SHARE_DECIMALS = 6


def class_table(mapped: ClassMap) -> Table:
    """Return a row for each class of a map, with its `pixels`, `area` and `share`. A class may have no pixel."""
    extents = mapped.extents()
    legend, [merged_ids] = merged_legends([mapped.mask.legend | present_classes(mapped.mask.legend, extents[0])])
    merged = np.zeros((2, ID_COUNT))
    np.add.at(merged.T, merged_ids, extents.T)
    by_class = merged[:, list(legend)]
    if not by_class[0].any():
        log.warning(f"{mapped.raster.name}: has no pixel with a class")
    return {
        "class": [class_title(*item) for item in legend.items()],
        "pixels": by_class[0].astype(int).tolist(),
        "area": _area_cells(by_class[1] if mapped.pixel_areas.are_known else np.full(len(legend), np.nan)),
        "share": _share_cells(shares_of(by_class)),
    }


def zone_tables(zones: Features, measured: Sequence[tuple[ClassMap, ZoneExtents]]) -> list[Table]:
    """Return for each map a row for each zone, with the zone's mapped extent, main class and share of each class."""
    if not any(extents.meet_map for _, extents in measured):
        remedy = "check its CRS, and that longitude comes before latitude" if zones.crs else "save it with its CRS"
        raise InputError(f"{zones.name}: lies outside {measured[0][0].raster.name}; {remedy}")
    legends = [
        dict.fromkeys(sorted(extents.by_id), LegendEntry("", None)) | mapped.mask.legend for mapped, extents in measured
    ]
    legend, id_tables = merged_legends(legends)
    return [
        _zone_table(extents, legend, merged_ids, mapped.pixel_areas.are_known)
        for (mapped, extents), merged_ids in zip(measured, id_tables, strict=True)
    ]


def _zone_table(extents: ZoneExtents, legend: Legend, merged_ids: np.ndarray, knows_areas: bool) -> Table:
    """Return one map's rows. `merged_ids` gives the id in `legend` for each of the map's own ids."""
    titles = [class_title(*item) for item in legend.items()]
    by_class = np.zeros((2, len(legend), len(extents.is_tiny)))
    for class_id, in_zones in extents.by_id.items():
        by_class[:, list(legend).index(merged_ids[class_id])] += in_zones
    shares = shares_of(by_class)
    is_mapped = by_class[0].any(0)
    pixels, areas = np.where(extents.is_tiny, 0, by_class.sum(1))
    largest = shares.argmax(0) if titles else np.zeros(len(pixels), int)
    names = _distinct_columns([f"share_{title}" for title in titles])
    return {
        "mapped_pixels": pixels.astype(int).tolist(),
        "mapped_area": _area_cells(areas if knows_areas else np.full(len(areas), np.nan)),
        "majority": [titles[index] if mapped else None for index, mapped in zip(largest, is_mapped, strict=True)],
        **{name: _share_cells(row) for name, row in zip(names, shares, strict=True)},
    }


def stacked(tables: Sequence[Table], map_names: Sequence[str]) -> Table:
    """Return the tables of several maps as one, whose first column names the map. A single table stays as it is."""
    if len(tables) == 1:
        return tables[0]
    named = [
        {"map": [name] * len(next(iter(table.values()))), **table}
        for name, table in zip(map_names, tables, strict=True)
    ]
    return {column: [cell for table in named for cell in table[column]] for column in named[0]}


def beside_own_fields(zones: Features, added: Table, map_count: int) -> Table:
    """Return the zones' own fields, once for each map, and then the `added` columns under names that they lack."""
    own = zones.fields
    names = _distinct_columns([*own, *added])
    for wanted, name in zip([*own, *added], names, strict=True):
        if name != wanted:
            log.warning(f"{zones.name}: already has a field like '{wanted}', so this one is called '{name}'")
    return dict(zip(names, [*(cells * map_count for cells in own.values()), *added.values()], strict=True))


def _distinct_columns(wanted: Sequence[str]) -> list[str]:
    """Return the names, with `_2` or the like after each that repeats an earlier one in any letter case."""
    names: dict[str, str] = {}
    for name in wanted:
        candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(wanted) + 2))
        chosen = next(candidate for candidate in candidates if class_key(candidate) not in names)
        names[class_key(chosen)] = chosen
    return list(names.values())


def _area_cells(areas: np.ndarray) -> list[float | None]:
    return _cells(areas.round(AREA_DECIMALS))


def _share_cells(shares: np.ndarray) -> list[float | None]:
    return _cells(shares.round(_SHARE_DECIMALS))


def _cells(numbers: np.ndarray) -> list[float | None]:
    return [None if math.isnan(number) else number for number in numbers.tolist()]


def write_csv(path: Path, table: Table) -> None:
    """Write a table as CSV, in which a spreadsheet runs no text as a formula."""
    rows = zip(*table.values(), strict=True)
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_table(stream, list(table), (dict(zip(table, map(_text, row), strict=True)) for row in rows))


def _text(cell: Any) -> str:
    return str(cell) if isinstance(cell, int | float) else as_text(cell) or ""
