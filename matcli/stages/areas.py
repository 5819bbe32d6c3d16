"""The `areas` stage."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from matcli.errors import UsageError
from matcli.geo.area_tables import Table, beside_own_fields, class_table, stacked, write_csv, zone_tables
from matcli.geo.class_areas import open_map
from matcli.geo.legends import Legend, read_legend
from matcli.geo.vector_writing import names_vector_file, vector_driver, write_outlines
from matcli.geo.vectors import Features, read_zones
from matcli.geo.zone_extents import zone_extents
from matcli.io import streams
from matcli.io.locations import Location, as_list, display_name
from matcli.progress import log
from matcli.stages import stage_function


@stage_function
def areas(
    maps: Location | Sequence[Location],
    output: Location | None = None,
    *,
    zones: Location | None = None,
    layer: str | None = None,
    legend: Location | None = None,
) -> None:
    """Write the area of each class of a map, or with `zones` each class's share of each zone.

    Args:
        maps: One map or several: rasters of class ids or class colours. With several, a column names the map.
        output: The CSV table to write, or with `zones` also a GeoPackage or GeoJSON. None or `-` is standard output.
        zones: Polygons in any vector format that GDAL reads, and in any CRS.
        layer: The layer of `zones` to read, if the file has several.
        legend: A CSV of `id,name,color` that names the classes of another program's map.
    """
    sources = as_list(maps)
    if not sources:
        raise UsageError("give at least one map")
    if zones is None and (layer or names_vector_file(output)):
        raise UsageError("--layer and a vector output need --zones; without zones, name the output .csv")
    driver = vector_driver(output) if names_vector_file(output) else None
    classes = read_legend(legend)
    with streams.output(output) as scratch:
        if zones is None:
            write_csv(scratch, _whole_maps(sources, classes))
        else:
            with streams.seekable(zones) as path:
                features = read_zones(path, zones, layer)
            _write_zones(scratch, driver, features, sources, classes)


def _whole_maps(sources: Sequence[Location], legend: Legend) -> Table:
    tables = []
    for source in sources:
        with open_map(source, legend) as mapped:
            tables.append(class_table(mapped))
    return stacked(tables, list(map(display_name, sources)))


def _write_zones(
    scratch: Path, driver: str | None, zones: Features, sources: Sequence[Location], legend: Legend
) -> None:
    """Write a row for each map and zone: as CSV, or with the zones' geometries if a `driver` is given."""
    measured = []
    for source in sources:
        with open_map(source, legend) as mapped:
            measured.append((mapped, zone_extents(mapped, zones)))
    tables = zone_tables(zones, measured)
    table = beside_own_fields(zones, stacked(tables, list(map(display_name, sources))), len(sources))
    if driver:
        crs = zones.crs or measured[0][0].raster.grid.crs
        id_field = zones.id_field if len(sources) == 1 else None
        write_outlines(scratch, driver, np.tile(zones.drawn, len(sources)), table, crs, "zones", id_field)
    else:
        write_csv(scratch, table)
    if unmapped := sum(not any(classes) for classes in zip(*(each["majority"] for each in tables), strict=True)):
        log.warning(f"{unmapped:,} of {len(zones.shapes):,} zones cover no mapped pixel, and get no shares")
