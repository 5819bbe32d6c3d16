"""`matcli predict`."""

import sys
from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage
from matcli.option_values import DSM_HELP

_FOR_PHOTOS = ("top_k", "stream", "ignore_labels", "views", "bits", "skip_unreadable")
_FOR_SCENES = ("dsm", "superpixels", "anghist", "out_dir", "format", "confidence", "crf", "tile", "co")
_NOT_LIVE = (*_FOR_SCENES, "multiview", "views", "shard")


@stage
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.model
@options.output
@options.split
@click.option(
    "--multiview",
    help="Join the views of a capture or a scene by majority (voting), by mean probability (average) or not at all. "
    "The other two are fixed by training.  [default: as trained; voting for maps]",
)
@options.shard
@options.device
@options.precision
@click.option(
    "--top-k", metavar="K", default=1, help="Give the K best classes, in the columns pred_2, prob_2 and so on."
)
@click.option("--stream", is_flag=True, help="Answer each line of one input as it arrives, on standard output.")
@click.option("--ignore-labels", is_flag=True, help="Accept labels or subfolders that are not classes of the model.")
@click.option("--views", metavar="N", help="Use only the middle N views of each capture.")
@options.bits
@options.skip_unreadable
@click.option("--dsm", type=options.PATH, metavar="FILE", help=DSM_HELP)
@click.option(
    "--superpixels",
    type=options.PATH,
    metavar="FILE",
    help="The scene's superpixels, for AngLNet.  [default: made anew]",
)
@click.option(
    "--anghist",
    type=options.PATH,
    metavar="FILE",
    help="The scene's angular histograms, for AngLNet.  [default: made anew]",
)
@click.option(
    "--out-dir", type=options.PATH, metavar="DIR", help="Put the maps in this folder; -o is then a table of them."
)
@click.option(
    "--format", help="The format of the maps in --out-dir. PNG is for images that are on no map.  [default: tif]"
)
@click.option(
    "--confidence",
    type=options.PATH,
    metavar="FILE",
    help="Also write the confidence of each pixel to this file. With --out-dir, name a folder.",
)
@click.option("--crf", is_flag=True, help="Refine the map's edges with a conditional random field.")
@click.option(
    "--tile", metavar="PIXELS", help="The side of the tiles that are mapped at once. Smaller ones take less memory."
)
@options.co
def command(inputs: tuple[str, ...], output: str | None, stream: bool, **given: Any) -> None:
    """Name the material in each photo of INPUTS: photos, folders, manifests, path lists or feature files.

    With a scene model, INPUTS are the aligned views of one scene, or a manifest of scenes, and the result is a map.
    With --out-dir, INPUTS may also be many separate images, or a folder of them.

    \b
    Examples:
      matcli predict -m model.safetensors new/ -o predictions.csv
      find new/ -name '*.jpg' | matcli predict -m model.safetensors - > predictions.csv
      matcli predict -m maps.safetensors ortho.tif -o map.tif
      matcli predict -m roads.safetensors frames/ --out-dir maps --format png -o maps.csv
    """
    from matcli.io.streams import require_standard_output
    from matcli.stages.predict import predict, predict_stream

    if not stream:
        predict(inputs, output=output, **given)
    elif len(inputs) > 1 or output not in (None, "-"):
        raise click.UsageError("--stream takes one input and writes to standard output")
    elif any(given.pop(name) for name in _NOT_LIVE):
        raise click.UsageError("--stream answers for single photos; leave out the options for maps, views and shards")
    else:
        require_standard_output()
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as answers:
            predict_stream(inputs[0], output=answers, **given)


command.set_section("Photo models", *_FOR_PHOTOS)
command.set_section("Scene models", *_FOR_SCENES)
