"""`matcli export`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("model", type=options.PATH)
@options.output
@click.option("--width", metavar="PIXELS", help="For a scene model, the pictures' width.  [default: as in training]")
@click.option("--height", metavar="PIXELS", help="For a scene model, the pictures' height.  [default: as in training]")
def command(**given: Any) -> None:
    """Write MODEL as ONNX. For a photo model, that takes a batch of 8-bit RGB of any size, and gives each class's
    probability and the novelty.

    For a scene-probe, it takes a batch of pictures of one size and gives the class of each pixel.

    \b
    Example:
      matcli export model.safetensors -o model.onnx
    """
    from matcli.stages.export import export

    export(**given)
