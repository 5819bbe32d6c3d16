"""`matcli table`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("metrics", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--published",
    type=options.PATH,
    metavar="CSV",
    help="Take each row's title, section and published figures from this table.",
)
def command(**given: Any) -> None:
    """Set the accuracies in METRICS, files named ROW.COLUMN.json, in a Markdown table.

    \b
    Example:
      matcli table metrics/*.json -o table.md
    """
    from matcli.stages.table import table

    table(**given)
