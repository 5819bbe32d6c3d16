"""`matcli predict`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage
from matcli.option_values import CLASSES_HELP, DSM_HELP

_FOR_PHOTOS = ("dense", "top_k", "stream", "ignore_labels", "views", "bits", "skip_unreadable")
_FOR_VIDEOS = ("overlay", "fps", "steady")
_FOR_MAPS = ("out_dir", "format", "co")
_FOR_SCENES = ("dsm", "superpixels", "anghist", "confidence", "crf", "tile")
_NOT_LIVE = (*_FOR_MAPS, *_FOR_SCENES, "multiview", "views", "shard")


@stage
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-m",
    "--model",
    type=options.PATH,
    metavar="FILE",
    help="Use this model file, made by `matcli train`.  [default: a built-in list of common materials]",
)
@click.option("--classes", metavar="LIST|FILE", help=f"{CLASSES_HELP} No model is needed.")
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
    "--dense", is_flag=True, help="Find the class of each pixel. A photo gets a map, and a frame each class's share."
)
@click.option("--overlay", type=options.PATH, metavar="FILE", help="Also write the video with the answers drawn on it.")
@click.option("--fps", metavar="N", help="Answer for only this many frames a second.  [default: all]")
@click.option("--steady", metavar="SECONDS", help="Average the answers over this time; 0 turns it off.  [default: 0.3]")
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

    INPUTS may also be videos, or a live pipe of video, and each frame then gets a row.

    With a scene model, INPUTS are the aligned views of one scene, or a manifest of scenes, and the result is a map.
    With --out-dir, INPUTS may also be many separate images, or a folder of them.

    \b
    Examples:
      matcli predict street.jpg
      matcli predict new/ --classes asphalt,gravel,mud
      matcli predict -m model.safetensors new/ -o predictions.csv
      find new/ -name '*.jpg' | matcli predict -m model.safetensors - > predictions.csv
      matcli predict yard.jpg --dense -o map.tif
      matcli predict drive.mp4 --dense --overlay out.mp4 -o frames.csv
      matcli predict -m maps.safetensors ortho.tif -o map.tif
      matcli predict -m roads.safetensors frames/ --out-dir maps --format png -o maps.csv
    """
    from matcli.io.streams import text_output
    from matcli.stages.predict import predict, predict_stream

    if not stream:
        predict(inputs, output=output, **given)
    elif len(inputs) > 1 or output not in (None, "-"):
        raise click.UsageError("--stream takes one input and writes to standard output")
    elif any(given.pop(name) for name in _NOT_LIVE):
        raise click.UsageError("--stream answers for single photos; leave out the options for maps, views and shards")
    else:
        with text_output(None, is_live=True) as answers:
            predict_stream(inputs[0], output=answers, **given)


command.set_section("Photo models", *_FOR_PHOTOS)
command.set_section("Videos", *_FOR_VIDEOS)
command.set_section("Maps, from --dense or a scene model", *_FOR_MAPS)
command.set_section("Scene models", *_FOR_SCENES)
