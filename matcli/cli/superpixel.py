"""`matcli superpixel`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option("--segments", metavar="N", help="Make about this many superpixels. Give this or --size, not both.")
@click.option("--size", metavar="PIXELS", help="Make superpixels of about this area.  [default: 125]")
@click.option("--compactness", metavar="M", help="A higher value gives squarer superpixels.  [default: 20]")
@options.co
def command(**given: Any) -> None:
    """Cut one image, or the mean of aligned IMAGES, into SLIC superpixels: ids from 1, and 0 for nodata.

    \b
    Example:
      matcli superpixel aligned/*.tif -o segments.tif
    """
    from matcli.stages.superpixel import superpixel

    superpixel(**given)
