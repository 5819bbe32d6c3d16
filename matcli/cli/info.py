"""`matcli info`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("file", type=options.PATH)
@options.output
def command(**given: Any) -> None:
    """Say what FILE is and how it was made, as JSON.

    \b
    Example:
      matcli info model.safetensors
    """
    from matcli.stages.info import info

    info(**given)
