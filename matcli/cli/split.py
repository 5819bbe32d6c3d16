"""`matcli split`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("data", nargs=-1, required=True, metavar="MANIFEST", type=options.PATH)
@options.output
@click.option("--test", metavar="FRACTION", help="Hold out this share of each class's samples. The default is 0.25.")
@click.option("--folds", metavar="N", help="Deal the samples into this many folds, for cross-validation.")
@click.option("--fold", metavar="K", help="Hold out this fold, from 1 to N.")
@click.option("--test-samples", metavar="PATTERN", help="Hold out the samples that match, as in '*/sample_[cd]'.")
@click.option("--resplit", is_flag=True, help="Replace an existing split.")
@click.option(
    "--ignore-near-duplicates", is_flag=True, help="Do not search for near-duplicates, which saves reading the photos."
)
@options.seed
def command(**given: Any) -> None:
    """Add a stratified split column to a manifest, a folder's listing or a feature file.

    A sample never lands on both sides. Where photos have no sample, near-duplicates stay together.

    \b
    Example:
      matcli split photos/ --test 0.5 -o split.csv
    """
    from matcli.stages.split import split

    split(**given)
