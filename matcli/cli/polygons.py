"""`matcli polygons`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("file", metavar="MAP", type=options.PATH)
@options.output
@click.option(
    "--min-area",
    metavar="AREA",
    help="Merge each patch of fewer square metres than this into its largest neighbour.",
)
@options.legend
def command(**given: Any) -> None:
    """Turn each patch of one class in MAP into a polygon, with its class and its area.

    The result is a GeoPackage if -o ends in .gpkg, and otherwise GeoJSON.

    \b
    Examples:
      matcli polygons map.tif -o materials.gpkg
      matcli polygons map.tif --min-area 10 -o materials.geojson
    """
    from matcli.stages.polygons import polygons

    polygons(**given)
