from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.model
@options.output
@options.split
@options.shard
@options.bits
@options.skip_unreadable
@options.device
@options.precision
def command(**given: Any) -> None:
    """Write the vector in front of the classifier for each photo in INPUTS: photos, folders, manifests, path lists.

    \b
    Example:
      matcli features photos/ -m model.safetensors -o features.npz
    """
    from matcli.stages.features import features

    features(**given)
