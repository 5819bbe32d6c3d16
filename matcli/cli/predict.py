import sys
from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage

_NOT_LIVE = ("multiview", "views", "superpixels", "anghist", "out_dir", "confidence", "crf", "tile", "co", "shard")


@stage
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.model
@options.output
@options.split
@click.option("--top-k", metavar="K", default=1, help="Add pred_2, prob_2 ... for the runners-up.")
@click.option("--stream", is_flag=True, help="Answer each line of one input as it arrives, on standard output.")
@click.option("--ignore-labels", is_flag=True, help="Accept labels or subfolders that are not classes of the model.")
@click.option(
    "--multiview",
    help="Join the views by majority, by mean probability, or not at all.  [default: as trained; for maps, voting]",
)
@click.option("--views", metavar="N", help="Use only the middle N views of each capture.")
@click.option("--superpixels", type=options.PATH, metavar="FILE", help="The scene's segments, for AngLNet.")
@click.option("--anghist", type=options.PATH, metavar="FILE", help="The scene's histograms, for AngLNet.")
@click.option("--out-dir", type=options.PATH, metavar="DIR", help="Put maps here, and write a table of them.")
@click.option("--confidence", type=options.PATH, metavar="FILE", help="Also write a map's confidence (or a folder).")
@click.option("--crf", is_flag=True, help="Refine a map with a conditional random field.")
@click.option("--tile", metavar="PIXELS", help="Smaller tiles take less memory.")
@options.co
@options.shard
@options.bits
@options.skip_unreadable
@options.device
@options.precision
def command(inputs: tuple[str, ...], output: str | None, stream: bool, **given: Any) -> None:
    """Name the material in each photo of INPUTS: photos, folders, manifests, path lists or feature files.

    With a scene model, INPUTS are the aligned views of one scene, or a manifest of scenes, and the result is a map.

    \b
    Examples:
      matcli predict -m anglnet.safetensors aligned/*.tif --superpixels segments.tif --anghist hist.npz -o map.tif
      find new/ -name '*.jpg' | matcli predict -m model.safetensors - > predictions.csv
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
