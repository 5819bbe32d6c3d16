"""`matcli grid`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option("--aoi", type=options.PATH, metavar="FILE", help="Cover the polygons in this file, or this raster.")
@click.option("--dsm", type=options.PATH, metavar="FILE", help="Without --aoi, end where this surface model does.")
@options.res
@options.crs
@click.option(
    "--height",
    metavar="METRES",
    help="Take the ground to be at about this height, which tightens the images' footprints.",
)
@click.option(
    "--find-height",
    is_flag=True,
    help="Find the height at which the raw views agree best. `orthorectify --like` then needs no surface model.",
)
@click.option("--union", is_flag=True, help="Cover the ground that any image shows, not only what all of them show.")
@options.pan
def command(**given: Any) -> None:
    """Make the one map grid that a scene's IMAGES share, as an empty GeoTIFF for `orthorectify --like`.

    \b
    Example:
      matcli grid views/*.NTF --aoi aoi.geojson -o grid.tif
    """
    from matcli.stages.grid import grid

    grid(**given)
