"""`matcli example`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("workflow")
@click.argument("folder", type=options.PATH)
@options.seed
def command(**given: Any) -> None:
    """Write a small simulated data set, and a Makefile that runs the workflow on it, into a new FOLDER.

    \b
    Example:
      matcli example satellite town && make -C town
    """
    from matcli.stages.example import example

    example(**given)
