"""`matcli diffimg`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("base", type=options.PATH)
@click.argument("offset", type=options.PATH, required=False)
@options.output
@click.option(
    "--motion",
    default="affine",
    show_default=True,
    help="The motion to fit between the two photos. Use none if they are aligned already.",
)
@click.option(
    "--report", type=options.PATH, metavar="FIT.json", help="Also write each pair's fitted motion to this file."
)
@click.option("--out-dir", type=options.PATH, metavar="DIR", help="Put the differences of a manifest in this folder.")
@click.option(
    "--format",
    help="Store the difference d as signed float32 (tif), or as 0.5 + d/2 (png).  [default: as -o is named, or tif]",
)
@options.shard
@options.bits
@options.skip_unreadable
def command(**given: Any) -> None:
    """Register OFFSET on BASE and subtract BASE. If BASE is a manifest, do so for each row, and add a diff column.

    \b
    Examples:
      matcli diffimg base.jpg offset.jpg --report fit.json -o diff.tif
      matcli index gtos/ --fold 1 | matcli diffimg - --out-dir diffs -o pairs.csv
    """
    from matcli.stages.diffimg import diffimg

    diffimg(**given)
