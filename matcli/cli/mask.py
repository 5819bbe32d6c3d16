"""`matcli mask`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


def _whole_numbers(context: click.Context, _: click.Parameter, text: str | None) -> list[int] | None:
    """Return the numbers in a list such as `2,4`. This is a click callback."""
    try:
        return None if text is None else [int(number) for number in text.split(",")]
    except ValueError as error:
        raise click.BadParameter("takes whole numbers with commas between them, such as 2,4", context) from error


@stage
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--mask",
    type=options.PATH,
    metavar="FILE|BAND",
    help="Mask by this raster, by these polygons, or by the image's band of this name or number, which is dropped.",
)
@click.option(
    "--values",
    metavar="LIST",
    callback=_whole_numbers,
    help="Hide the pixels where the mask has one of these values. By default its name and content tell which.",
)
@click.option("--grow", default=0, metavar="PIXELS", help="Widen the masked areas by this many pixels on every side.")
@click.option(
    "--shadows/--no-shadows",
    default=True,
    show_default=True,
    help="When comparing views, also mask the shadows of the clouds.",
)
@options.output
@click.option(
    "--out-dir", type=options.PATH, metavar="DIR", help="Write each image to this folder, under its own name."
)
@options.co
def command(**given: Any) -> None:
    """Turn the clouds in IMAGES into nodata, by a mask or by comparing three or more aligned views.

    \b
    Examples:
      matcli mask view.tif --mask fmask.tif --values 2,4 -o clear.tif
      matcli mask aligned/*.tif --out-dir clear
    """
    from matcli.stages.mask import mask

    mask(**given)
