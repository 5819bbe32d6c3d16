from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("folder", type=options.PATH)
@options.output
@click.option(
    "--layout",
    default="auto",
)
@click.option("--fold", metavar="K", help="Split by the data set's official lists, from 1.")
@click.option(
    "--pairing",
    help="GTOS: which views are differential pairs.  [default: even-odd, as in 00 with 01]",
)
@click.option("--stored-diffs", is_flag=True, help="GTOS: list its own diff_imgs, instead of pairs to subtract.")
@click.option("--classes", type=options.PATH, metavar="CSV", help="Rename classes by from,to; an empty `to` drops one.")
def command(**given: Any) -> None:
    """List the photos in FOLDER as a manifest.

    A plain folder holds one subfolder per class; a folder inside a class is one physical sample.

    \b
    Example:
      matcli index dtd/ --fold 1 -o dtd1.csv
    """
    from matcli.stages.index import index

    index(**given)
