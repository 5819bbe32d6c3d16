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
    "-m", "--model", type=options.PATH, metavar="FILE", help="Use the resolution that this scene model was trained at."
)
def command(**given: Any) -> None:
    """Describe FOLDER's scenes, views and grids as Make variables. satellite.mk runs this for you.

    \b
    Example:
      matcli plan scenes/ --exclude '*snow*' -o plan.mk
    """
    from matcli.stages.plan import plan

    plan(**given)
