"""`matcli export`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("model", type=options.PATH)
@options.output
def command(**given: Any) -> None:
    """Write a photo MODEL as ONNX. It takes 8-bit RGB of any size, and gives each class's probability.

    \b
    Example:
      matcli export model.safetensors -o model.onnx
    """
    from matcli.stages.export import export

    export(**given)
