"""`matcli orthorectify`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", type=options.PATH)
@options.output
@click.option(
    "--dsm", type=options.PATH, metavar="FILE", help="Take heights from this surface model, in any CRS and resolution."
)
@click.option(
    "--height", metavar="METRES", help="Use one height for the whole scene, above the ellipsoid or above --geoid."
)
@click.option(
    "--geoid",
    metavar="none|FILE|METRES",
    help="Say what the heights are measured from, if the DSM does not: the ellipsoid (none), a geoid grid, or a geoid "
    "at this height.",
)
@click.option("--like", type=options.PATH, metavar="FILE", help="Use this raster's grid.")
@options.crs
@options.res
@click.option(
    "--bounds", type=float, nargs=4, metavar="LEFT BOTTOM RIGHT TOP", help="Cover this area, given in the CRS's units."
)
@options.resampling("bilinear")
@click.option("--occlusion/--no-occlusion", default=True, help="Mask the ground that the satellite could not see.")
@click.option(
    "--fill-voids", default=0, metavar="CELLS", help="Fill the DSM's voids up to this many cells in from their edges."
)
@click.option("--float", "as_float", is_flag=True, help="Write float32, so that nothing is rounded.")
@options.co
def command(**given: Any) -> None:
    """Put an IMAGE with RPCs on a map grid, with hidden ground as nodata.

    \b
    Example:
      matcli orthorectify views/1.NTF --dsm dsm.tif --geoid none --like grid.tif -o ortho.tif
    """
    from matcli.stages.orthorectify import orthorectify

    orthorectify(**given)
