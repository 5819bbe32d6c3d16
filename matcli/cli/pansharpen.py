"""`matcli pansharpen`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", type=options.PATH)
@click.option(
    "--pan",
    type=options.PATH,
    metavar="FILE",
    help="Take the detail from this panchromatic image, which may be in any units. The default is the delivery's own.",
)
@options.output
@options.co
def command(**given: Any) -> None:
    """Give a multispectral IMAGE the resolution of its panchromatic one, and keep its units.

    \b
    Example:
      matcli pansharpen ms.tif --pan pan.tif -o sharp.tif
    """
    from matcli.stages.pansharpen import pansharpen

    pansharpen(**given)
