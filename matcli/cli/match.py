"""`matcli match`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--ref",
    multiple=True,
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="Match this scene model's training imagery, or this image. Repeat the option for several images.",
)
@options.output
@click.option(
    "--out-dir",
    type=options.PATH,
    metavar="DIR",
    help="Write several images to this folder. Each keeps its name, as .tif.",
)
@click.option(
    "--method",
    default="moments",
    help="Transfer each band's mean and standard deviation (moments) or its whole histogram.  [default: moments]",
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
