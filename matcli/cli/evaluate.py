"""`matcli evaluate`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("predictions", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option("--split", metavar="NAME", help="Score the rows of this split.  [default: test]")
@click.option(
    "--against",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Compare with another model's predictions for the same photos. Give it once for each run or shard.",
)
@click.option(
    "--disagreements",
    type=options.PATH,
    metavar="OUT.csv",
    help="With --against, also write the rows for which the two models' answers differ.",
)
@click.option(
    "--truth",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Score maps against these labels. Give it once for all the maps, or once for each.",
)
@options.legend
@click.option("--report", type=options.PATH, metavar="OUT.html", help="Also write a self-contained HTML report.")
@click.option(
    "--imagery",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Draw this image under the maps in the report. Give it once for all the maps, or once for each.",
)
@click.option(
    "--order",
    type=options.PATH,
    metavar="MANIFOLD",
    help="List the classes of photos in the order in which they lie on this manifold, from `embed-manifold --save`.",
)
def command(**given: Any) -> None:
    """Score PREDICTIONS against their labels, or maps against --truth, as JSON.

    Where there is a split column, only test rows count. What the model was trained on never counts. Several files
    give the mean and deviation over runs. The edges of a map are scored too, where the labels of two classes meet.

    \b
    Examples:
      matcli evaluate new.csv --against old.csv --report report.html
      matcli evaluate map.tif --truth labels.tif --report report.html
      matcli predict -m model.safetensors split.csv --split test | matcli evaluate - --report report.html
    """
    from matcli.stages.evaluate import evaluate

    evaluate(**given)
