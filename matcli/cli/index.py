from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("folder", type=options.PATH)
@options.output
@click.option(
    "--layout",
    type=click.Choice(
        ["auto", "folders", "fmd", "kth-tips", "dtd", "minc", "gtos-mobile", "masks", "scenes"], case_sensitive=False
    ),
    default="auto",
)
@click.option("--fold", type=options.COUNT, metavar="K", help="Split by the data set's official lists, from 1.")
def command(**given: Any) -> None:
    """List the photos in FOLDER as a manifest.

    A plain folder holds one subfolder per class; a folder inside a class is one physical sample.

    \b
    Example:
      matcli index dtd/ --fold 1 -o dtd1.csv
    """
    from matcli.stages.index import index

    index(**given)
