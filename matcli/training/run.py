"""What the parts of one training run share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matcli.io.checkpoints import Checkpoint
from matcli.training.hardware import Compute


@dataclass(frozen=True)
class TrainingRun:
    """The settings of a run that do not depend on the architecture.

    Attributes:
        weights: The files given with `--weights`, one for each backbone. It is empty if they are to be downloaded.
        compute: The device and the precision.
        seed: The seed of all random choices.
        checkpoint: Where progress is saved, so that an interrupted run can resume.
    """

    weights: Sequence[Path]
    compute: Compute
    seed: int
    checkpoint: Checkpoint

    def for_step(self, name: str) -> TrainingRun:
        """Return the same run, with a checkpoint of its own for one of its steps."""
        return replace(self, checkpoint=self.checkpoint.child(name))
