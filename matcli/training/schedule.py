"""The length of a training, and its learning rate over time."""

import math
from dataclasses import dataclass

_WARM_UP_SHARE = 0.1  # Of all the steps.
_POLY_POWER = 0.9
_EPOCHS_PER_DECAY = 10


@dataclass(frozen=True)
class Schedule:
    """How long to train, with which optimiser, and how the learning rate changes.

    Attributes:
        decay: `cosine`, which comes after a short warm-up, or one of the thesis's: `step`, which divides the rate by
            ten every ten epochs, and `poly`, which lowers it nearly linearly to zero.
        epochs: The number of epochs.
        steps_per_epoch: The number of batches in each.
        optimiser: `sgd` or `adamw`. With `adamw`, `poly` warms up too.
    """

    decay: str
    epochs: int
    steps_per_epoch: int
    optimiser: str = "sgd"

    @property
    def steps(self) -> int:
        """The number of steps in all."""
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        """Return the factor on the learning rates at a step, which counts from 0."""
        if self.decay == "step":
            epoch = step // self.steps_per_epoch
            return 0.1 ** (epoch // _EPOCHS_PER_DECAY)
        progress = (step + 0.5) / self.steps
        warm_up = progress / _WARM_UP_SHARE
        if self.decay == "cosine":
            return min(warm_up, (1 + math.cos(math.pi * progress)) / 2)
        poly = max(1 - step / self.steps, 0) ** _POLY_POWER
        return min(warm_up, poly) if self.optimiser == "adamw" else poly
