"""`matcli align`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("image", type=options.PATH)
@click.option(
    "--ref", type=options.PATH, metavar="FILE", required=True, help="Register on this image, and use its grid."
)
@options.output
@click.option(
    "--motion",
    help="Fit this kind of motion. With flow, each pixel also moves by itself.  "
    "[default: homography for photos; for maps, translation, or flow if one shift does not fit]",
)
@click.option(
    "--keep-unmatched",
    is_flag=True,
    help="If two maps cannot be registered, as under heavy cloud, go by their georeferencing and do not fail.",
)
@options.resampling("cubic")
@click.option(
    "--report",
    type=options.PATH,
    metavar="FIT.json",
    help="Also write the matrix, correlation and overlap to this file.",
)
@options.co
def command(**given: Any) -> None:
    """Register IMAGE on a reference by Lucas-Kanade. A fit that cannot be trusted is an error.

    \b
    Example:
      matcli align ortho/2.tif --ref ortho/1.tif -o aligned/2.tif
    """
    from matcli.stages.align import align

    align(**given)
