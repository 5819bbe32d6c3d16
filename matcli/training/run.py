"""What the parts of one training run share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matcli.io.checkpoints import Checkpoint
from matcli.training.hardware import Compute


@dataclass(frozen=True)
class TrainingRun:
    """The files given with `--weights`, where to compute, the seed, and where to save progress."""

    weights: Sequence[Path]
    compute: Compute
    seed: int
    checkpoint: Checkpoint

    def step(self, name: str) -> "TrainingRun":
        """Return the same run, with a checkpoint of its own for one of its steps."""
        return replace(self, checkpoint=self.checkpoint.child(name))
