"""`matcli areas`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("maps", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option("--zones", type=options.PATH, metavar="FILE", help="Give each class's share of each of these polygons.")
@click.option("--layer", metavar="NAME", help="Take the zones from this layer, if their file has several.")
@options.legend
def command(**given: Any) -> None:
    """Measure the area of each class in MAPS, in square metres on the ground.

    The result is a CSV table. With --zones, it is a GeoPackage or GeoJSON if -o ends in .gpkg or .geojson.

    \b
    Examples:
      matcli areas map.tif
      matcli areas maps/*.tif -o areas.csv
      matcli areas map.tif --zones buildings.gpkg -o shares.gpkg
    """
    from matcli.stages.areas import areas

    areas(**given)
