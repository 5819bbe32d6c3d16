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
    help="Use this release of the vendor's constants, such as 2016v0, or a CSV file of your own.  "
    "[default: the newest]",
)
@options.co
def command(**given: Any) -> None:
    """Turn the digital numbers of a satellite IMAGE into top-of-atmosphere reflectance.

    \b
    Example:
      matcli radiance-calib views/1.NTF -o reflectance.tif
    """
    from matcli.stages.radiance_calib import radiance_calib

    radiance_calib(**given)
