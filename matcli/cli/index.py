"""`matcli index`."""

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
    show_default=True,
    help="Read the folder as this layout. With auto, the layout is detected.",
)
@click.option("--fold", metavar="K", help="Split the rows by fold K of the data set's official lists.")
@click.option(
    "--pairing",
    help="For GTOS, choose which views are differential pairs. The default is even-odd, which pairs view 00 with 01.",
)
@click.option(
    "--stored-diffs",
    is_flag=True,
    help="For GTOS, list the data set's own differential images instead of pairs to subtract.",
)
@click.option(
    "--classes",
    type=options.PATH,
    metavar="CSV",
    help="Rename classes by this table, which has the columns `from` and `to`. An empty `to` leaves a class out.",
)
@click.option(
    "--use",
    help="For a labelling tool's export, take these annotations. Tags and boxes give each photo one class; outlines "
    "and filled boxes label its pixels. By default the choice follows from what the export has.",
)
def command(**given: Any) -> None:
    """List the photos in FOLDER as a manifest.

    A plain folder holds one subfolder per class; a folder inside a class is one physical sample. FOLDER may also be
    the folder or the file that a labelling tool exports: COCO, Pascal VOC, CVAT, Label Studio, Roboflow, LabelMe
    or a CSV table.

    \b
    Example:
      matcli index dtd/ --fold 1 -o dtd1.csv
    """
    from matcli.stages.index import index

    index(**given)
