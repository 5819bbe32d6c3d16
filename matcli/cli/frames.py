from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("videos", nargs=-1, required=True, type=options.PATH)
@click.option("--out-dir", type=options.PATH, metavar="DIR", required=True, help="Each video gets a folder here.")
@options.output
@click.option("--fps", default=2, metavar="RATE", help="Frames to keep a second.  [default: 2]")
@click.option(
    "--gap",
    default=0.1,
    metavar="SECONDS",
    help="From a frame to its offset view; 0 for no pairs.  [default: 0.1]",
)
@click.option("--size", metavar="PIXELS", help="Reduce the shorter side to this.")
@click.option("--label", metavar="CLASS")
@click.option("--sample", metavar="NAME", help="The surface.  [default: each video is one]")
def command(**given: Any) -> None:
    """Save frames of VIDEOS, upright and with a neighbouring frame as each one's partner, and list them in a manifest.

    \b
    Example:
      matcli frames gravel/*.mov --label gravel --out-dir frames -o gravel.csv
    """
    from matcli.stages.frames import frames

    frames(**given)
