"""`matcli anghist`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("views", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--superpixels",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="The superpixels of the views, made by `superpixel`.",
)
@options.output
@click.option("--bins", metavar="N", help="The number of coarse bins.  [default: 16]")
@click.option(
    "--range",
    type=float,
    nargs=2,
    metavar="LO HI",
    help="The luminance that the coarse bins span.  "
    "[default: 0 1 for reflectance, 0 256 for 8-bit views, or else from the data]",
)
@click.option("--fine-bins", metavar="N", help="The number of fine bins.  [default: 16]")
@click.option(
    "--fine-range",
    type=float,
    nargs=2,
    metavar="LO HI",
    help="The luminance that the fine bins span.  "
    "[default: 0.03 0.27 for reflectance, 48 208 for 8-bit views, or else the middle half of --range or from the data]",
)
@options.bands
@click.option(
    "--like",
    type=options.PATH,
    metavar="FILE",
    help="Copy the bins of other histograms, or of a model. Scenes that are trained on together need the same bins.",
)
def command(**given: Any) -> None:
    """Count each superpixel's luminance over the aligned VIEWS, in coarse and fine bins.

    \b
    Example:
      matcli anghist aligned/*.tif --superpixels segments.tif -o hist.npz
    """
    from matcli.stages.anghist import anghist

    anghist(**given)
