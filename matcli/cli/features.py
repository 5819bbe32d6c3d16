"""`matcli features`."""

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
    """Write a feature vector for each photo of INPUTS: photos, folders, manifests or path lists.

    These are the vectors that the model's classifier takes. `train` and `predict` accept the file in place of the
    photos, so that each photo is encoded only once.

    \b
    Example:
      matcli features photos/ -m model.safetensors -o features.npz
    """
    from matcli.stages.features import features

    features(**given)
