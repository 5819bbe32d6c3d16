"""The options and help of `matcli audit`, which finds copies, leaks and wrong labels in a data set."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("data", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--report", type=options.PATH, metavar="OUT.html", help="Also write a self-contained page that shows the photos."
)
@click.option(
    "--only",
    metavar="KIND,...",
    help="Look only for these: duplicate, near-duplicate, leak, blank, suspect-label or outlier. Only the last two "
    "run a network, and take most of the time.",
)
@click.option(
    "-m",
    "--model",
    type=options.PATH,
    metavar="FILE",
    help="Judge labels and outliers with this model's encoder, instead of the default one.",
)
@options.bits
@options.device
@options.precision
def command(**given: Any) -> None:
    """List what is wrong with DATA: photos, folders, manifests or feature files.

    The table has a row for each duplicate, near-duplicate, leak across a split, suspect label, outlier, and blank or
    unreadable photo. The surest findings come first. No photo is changed.

    \b
    Examples:
      matcli audit photos/ -o findings.csv --report audit.html
      matcli audit split.csv --only duplicate,near-duplicate,leak
    """
    from matcli.stages.audit import audit

    audit(**given)
