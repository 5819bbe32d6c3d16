"""The options that mean the same in every stage. Their choices and ranges come from `matcli.option_values`."""

from collections.abc import Callable
from typing import Any

import click

from matcli.option_values import BANDS_HELP, BITS_HELP, LEGEND_HELP, SKIP_UNREADABLE_HELP

PATH = click.Path(readable=False, allow_dash=True)

output = click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="Write the result to this file instead of standard output."
)
model = click.option(
    "-m", "--model", type=PATH, metavar="FILE", required=True, help="Use this model file, made by `matcli train`."
)
seed = click.option(
    "--seed", metavar="N", default=0, show_default=True, help="Start the random choices from this number."
)
split = click.option("--split", metavar="NAME", help="Use only the rows of this split, such as test.")
shard = click.option(
    "--shard",
    metavar="I/N",
    help="Do only part I of N, counting from 0. Give the results of all N parts to the next stage.",
)
skip_unreadable = click.option("--skip-unreadable", is_flag=True, help=SKIP_UNREADABLE_HELP)
bits = click.option("--bits", metavar="N", help=BITS_HELP)
bands = click.option("--bands", metavar="LIST", default="", help=BANDS_HELP)
legend = click.option("--legend", type=PATH, metavar="CSV", help=LEGEND_HELP)
device = click.option(
    "--device",
    default="auto",
    show_default=True,
    help="Run on the CPU or on an NVIDIA GPU. With auto, a usable GPU is taken unless the job is small.",
)
precision = click.option(
    "--precision",
    default="auto",
    show_default=True,
    help="Compute with this type of number. With auto, a CPU uses int8 where that leaves a photo model's answers "
    "alike, and otherwise bf16 is used where the hardware has it.",
)
crs = click.option(
    "--crs",
    metavar="CRS",
    help="Use this coordinate reference system, such as EPSG:32631. The default is that of imagery on a map in "
    "metres, or else the scene's UTM zone.",
)
res = click.option(
    "--res",
    metavar="SIZE",
    help="Make pixels of this size, in the units of the CRS. The default is the image's own resolution.",
)
pan = click.option("--pan", is_flag=True, help="Take a delivery's panchromatic image.")
geoid = click.option(
    "--geoid",
    metavar="none|egm96|egm2008|FILE|METRES",
    help="Say what the heights are measured from, if the DSM does not: the ellipsoid (none), a geoid that PROJ has, "
    "a geoid grid, or a geoid at this height.",
)


def name_value_pairs(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """Return the values of a repeated `NAME=VALUE` option as a dict. This is a click callback."""
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("takes NAME=VALUE", context)
    return dict(pair.split("=", 1) for pair in pairs)


co = click.option(
    "--co",
    multiple=True,
    metavar="NAME=VALUE",
    callback=name_value_pairs,
    help="Pass this GeoTIFF creation option to GDAL, such as COMPRESS=ZSTD. Repeat it to give several.",
)


def resampling(default: str) -> Callable[[Any], Any]:
    """Return the `--resampling` option with a stage's own default."""
    return click.option(
        "--resampling", default=default, show_default=True, help="Interpolate between pixels with this method."
    )
