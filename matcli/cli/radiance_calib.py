"""`matcli radiance-calib`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage
from matcli.satellite.vendors.table import supported_vendors


@stage
@click.argument("image", type=options.PATH)
@options.output
@click.option(
    "--metadata",
    type=options.PATH,
    metavar="FILE",
    help=f"Read the vendor's metadata from this file. The supported satellites are {supported_vendors()}.  "
    "[default: in the image or beside it]",
)
@click.option(
    "--to", default="reflectance", show_default=True, help="Write this quantity. Radiance is in W m-2 sr-1 um-1."
)
@click.option(
    "--table",
    metavar="RELEASE|FILE",
    help="Use this release of the built-in constants, such as 2016v0, or a CSV file of your own.  "
    "[default: the newest]",
)
@click.option(
    "--no-mask",
    "vendor_masks",
    flag_value=False,
    default=True,
    help="Keep the pixels that the vendor's mask marks as cloud, shadow or faulty. By default they become nodata.",
)
@click.option("--pan", is_flag=True, help="Take the delivery's panchromatic image in place of its multispectral one.")
@options.co
def command(**given: Any) -> None:
    """Turn the digital numbers of a satellite IMAGE into reflectance.

    IMAGE is a raster or a delivery: its folder, its archive or its metadata file.

    \b
    Examples:
      matcli radiance-calib LC09_L1TP_112081_20220209_20220209_02_T1.tar -o toa.tif
      matcli radiance-calib views/1.NTF -o reflectance.tif
    """
    from matcli.stages.radiance_calib import radiance_calib

    radiance_calib(**given)
