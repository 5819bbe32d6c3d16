"""`matcli orthorectify`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--dsm", type=options.PATH, metavar="FILE", help="Take heights from this surface model, in any CRS and resolution."
)
@click.option(
    "--height", metavar="METRES", help="Use one height for the whole scene, above the ellipsoid or above --geoid."
)
@options.geoid
@click.option(
    "--rpc", type=options.PATH, metavar="FILE", help="Take the RPCs from this RPB, text or XML file, or other image."
)
@click.option(
    "--gcps", type=options.PATH, metavar="FILE", help="Remove the RPCs' bias with the control points in this file."
)
@click.option("--like", type=options.PATH, metavar="FILE", help="Use this raster's grid.")
@options.crs
@options.res
@click.option(
    "--bounds", type=float, nargs=4, metavar="LEFT BOTTOM RIGHT TOP", help="Cover this area, given in the CRS's units."
)
@options.bands
@options.pan
@click.option(
    "--mask",
    multiple=True,
    type=options.PATH,
    metavar="FILE|BAND",
    help="Apply this cloud mask first, as `matcli mask` would. Repeat it to give several.",
)
@click.option("--no-mask", "vendor_masks", flag_value=False, default=True, help="Do not apply the vendor's own masks.")
@options.resampling("bilinear")
@click.option("--occlusion/--no-occlusion", default=True, help="Mask the ground that the satellite could not see.")
@click.option(
    "--fill-voids", default=0, metavar="CELLS", help="Fill the DSM's voids up to this many cells in from their edges."
)
@click.option("--float", "as_float", is_flag=True, help="Write float32, so that nothing is rounded.")
@options.co
def command(**given: Any) -> None:
    """Put an IMAGE on a map grid: a raw one by its RPCs, with hidden ground as nodata, and any other by reprojection.

    Several images are the parts of one view, and are joined.

    \b
    Examples:
      matcli orthorectify views/1.NTF --dsm dsm.tif --geoid none --like grid.tif -o ortho.tif
      matcli orthorectify already-on-a-map.tif --like grid.tif -o same-grid.tif
    """
    from matcli.stages.orthorectify import orthorectify

    orthorectify(**given)
