"""`matcli plan`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("folder", type=options.PATH)
@options.output
@click.option(
    "--max-cloud",
    default=0.2,
    metavar="SHARE",
    help="Leave out the views with a larger share of cloud.  [default: 0.2]",
)
@click.option(
    "--exclude", multiple=True, metavar="PATTERN", help="Leave out the views that match, as VIEW or SCENE/VIEW."
)
@click.option(
    "--ref",
    multiple=True,
    metavar="PATTERN",
    help="Align a scene on the view that matches.  [default: the nearest to nadir]",
)
@options.res
@options.crs
@click.option(
    "--calibrate",
    default="auto",
    show_default=True,
    help="Say whether to convert the views to reflectance. With auto, that is done if they allow it.",
)
@click.option("--pansharpen", is_flag=True, help="Sharpen each view with its panchromatic image.")
@click.option(
    "-m", "--model", type=options.PATH, metavar="FILE", help="Use the resolution, bands and units of this scene model."
)
@options.legend
@options.geoid
@click.option("--check-datum", is_flag=True, help="Check that a DSM under raw views states its datum or has --geoid.")
@click.option(
    "--unchecked",
    multiple=True,
    type=click.Choice(["labels", "truth", "calibration"]),
    help="Do not check this, because its stage will be given other options. Repeat it to give several.",
)
def command(**given: Any) -> None:
    """Check FOLDER's scenes, list all their problems, and describe them as Make variables. satellite.mk runs this.

    \b
    Example:
      matcli plan scenes/ --exclude '*snow*' -o plan.mk
    """
    from matcli.stages.plan import plan

    plan(**given)
