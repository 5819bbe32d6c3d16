from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("views", nargs=-1, required=True, type=options.PATH)
@click.option("--superpixels", type=options.PATH, metavar="FILE", required=True, help="From `matcli superpixel`.")
@options.output
@click.option("--bins", metavar="N", help="Coarse bins.  [default: 16]")
@click.option("--range", type=float, nargs=2, metavar="LO HI", help="Of the coarse bins.  [default: by the units]")
@click.option("--fine-bins", metavar="N", help="[default: 16]")
@click.option("--fine-range", type=float, nargs=2, metavar="LO HI", help="[default: by the units]")
@options.bands
@click.option("--like", type=options.PATH, metavar="FILE", help="Copy the bins of other histograms, or of a model.")
def command(**given: Any) -> None:
    """Count each superpixel's luminance over the aligned VIEWS, in coarse and fine bins.

    \b
    Example:
      matcli anghist aligned/*.tif --superpixels segments.tif -o hist.npz
    """
    from matcli.stages.anghist import anghist

    anghist(**given)
