from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--ref", multiple=True, required=True, type=options.PATH, metavar="FILE", help="A scene model, or images."
)
@options.output
@click.option("--out-dir", type=options.PATH, metavar="DIR", help="For several images; each keeps its name, as .tif.")
@click.option(
    "--method",
    default="moments",
    help="moments (the default) transfers each band's mean and deviation.",
)
@options.co
def command(**given: Any) -> None:
    """Give IMAGES the band statistics and units of a reference, with one mapping for the whole set.

    \b
    Example:
      matcli match frames/*.jpg --ref model.safetensors --out-dir matched
    """
    from matcli.stages.match import match

    match(**given)
