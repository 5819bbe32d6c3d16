"""The options that mean the same in every stage. Their choices and ranges come from `matcli.option_values`."""

from collections.abc import Callable
from typing import Any

import click

from matcli.option_values import BANDS_HELP, BITS_HELP, LEGEND_HELP, SKIP_UNREADABLE_HELP

PATH = click.Path(readable=False, allow_dash=True)

output = click.option("-o", "--output", type=PATH, metavar="FILE", help="[default: standard output]")
model = click.option("-m", "--model", type=PATH, metavar="FILE", required=True, help="A model made by `train`.")
seed = click.option("--seed", metavar="N", default=0, help="[default: 0]")
split = click.option("--split", metavar="NAME", help="Only the rows of this split, such as test.")
shard = click.option("--shard", metavar="I/N", help="Do only this part, from 0. Give all N results to the next stage.")
skip_unreadable = click.option("--skip-unreadable", is_flag=True, help=SKIP_UNREADABLE_HELP)
bits = click.option("--bits", metavar="N", help=BITS_HELP)
bands = click.option("--bands", metavar="LIST", default="", help=BANDS_HELP)
legend = click.option("--legend", type=PATH, metavar="CSV", help=LEGEND_HELP)
device = click.option("--device", default="auto")
precision = click.option(
    "--precision",
    default="auto",
    help="auto is bf16 where the hardware has it. int8 runs a fine-tuned convolutional model faster on a CPU.",
)


def name_value_pairs(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("takes NAME=VALUE", context)
    return dict(pair.split("=", 1) for pair in pairs)


co = click.option(
    "--co",
    multiple=True,
    metavar="NAME=VALUE",
    callback=name_value_pairs,
    help="A GeoTIFF creation option, such as COMPRESS=ZSTD.",
)
crs = click.option("--crs", metavar="CRS", help="Such as EPSG:32631.  [default: the scene's UTM zone]")
res = click.option("--res", metavar="SIZE", help="In the CRS's units.  [default: the image's own]")


def resampling(default: str) -> Callable[[Any], Any]:
    return click.option("--resampling", default=default, show_default=True)
