"""`matcli frames`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("videos", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--out-dir",
    type=options.PATH,
    metavar="DIR",
    required=True,
    help="Save each video's frames in a subfolder of this folder.",
)
@options.output
@click.option("--fps", default=2, show_default=True, metavar="RATE", help="Keep this many frames for each second.")
@click.option(
    "--gap",
    default=0.1,
    show_default=True,
    metavar="SECONDS",
    help="Pair each frame with the one this much later, as its offset view. With 0, no pairs are made.",
)
@click.option("--size", metavar="PIXELS", help="Shrink the frames so that their shorter side is at most this long.")
@click.option("--label", metavar="CLASS", help="Give all the frames this class.")
@click.option(
    "--sample",
    metavar="NAME",
    help="Name the surface that all the videos show. By default, each video is a sample of its own.",
)
def command(**given: Any) -> None:
    """Save frames of VIDEOS, upright and with a neighbouring frame as each one's partner, and list them in a manifest.

    \b
    Example:
      matcli frames gravel/*.mov --label gravel --out-dir frames -o gravel.csv
    """
    from matcli.stages.frames import frames

    frames(**given)
