from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", type=options.PATH)
@options.output
@click.option("--dsm", type=options.PATH, metavar="FILE", help="A surface model, in any CRS and resolution.")
@click.option("--height", metavar="METRES", help="One height, above the ellipsoid or --geoid.")
@click.option("--geoid", metavar="none|FILE|METRES", help="What the heights are measured from, unless the DSM says.")
@click.option("--like", type=options.PATH, metavar="FILE", help="Use this raster's grid.")
@options.crs
@options.res
@click.option("--bounds", type=float, nargs=4, metavar="LEFT BOTTOM RIGHT TOP", help="In the CRS's units.")
@options.resampling("bilinear")
@click.option("--occlusion/--no-occlusion", default=True, help="Mask the ground that the satellite could not see.")
@click.option("--fill-voids", default=0, metavar="CELLS", help="Fill DSM voids this far in.")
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
