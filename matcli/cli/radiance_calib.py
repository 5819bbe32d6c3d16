from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", type=options.PATH)
@options.output
@click.option(
    "--metadata", type=options.PATH, metavar="FILE", help="The IMD or XML.  [default: beside or in the image]"
)
@click.option("--to", default="reflectance", show_default=True)
@click.option("--table", metavar="RELEASE|FILE", help="Constants: 2016v0, 2018v0 or a CSV.  [default: the newest]")
@options.co
def command(**given: Any) -> None:
    """Turn the digital numbers of a WorldView, GeoEye-1 or QuickBird IMAGE into top-of-atmosphere reflectance.

    \b
    Example:
      matcli radiance-calib views/1.NTF -o reflectance.tif
    """
    from matcli.stages.radiance_calib import radiance_calib

    radiance_calib(**given)
