import sys
from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.model
@options.output
@options.split
@click.option("--top-k", type=options.COUNT, metavar="K", default=1, help="Add pred_2, prob_2 ... for the runners-up.")
@click.option("--stream", is_flag=True, help="Answer each line of one input as it arrives, on standard output.")
@click.option("--ignore-labels", is_flag=True, help="Accept labels or subfolders that are not classes of the model.")
@options.skip_unreadable
@options.device
@options.precision
def command(inputs: tuple[str, ...], output: str | None, stream: bool, **given: Any) -> None:
    """Name the material in each photo of INPUTS: photos, folders, manifests, path lists or feature files.

    \b
    Example:
      find new/ -name '*.jpg' | matcli predict -m model.safetensors - > predictions.csv
    """
    from matcli.stages.predict import predict, predict_stream

    if not stream:
        predict(inputs, output=output, **given)
    elif len(inputs) > 1 or output not in (None, "-"):
        raise click.UsageError("--stream takes one input and writes to standard output")
    else:
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as answers:
            predict_stream(inputs[0], output=answers, **given)
