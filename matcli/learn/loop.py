"""The one training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.learn.placement import Placement
from matcli.progress import track

Batch = TypeVar("Batch")

_MOMENTUM = 0.9
_WEIGHT_DECAY = 1e-4
_ADAMW_DECAY = 0.02
_WARM_UP = 0.1
_POLY_POWER = 0.9
_EPOCHS_PER_DECAY = 10


@dataclass(frozen=True)
class Schedule:
    """A `cosine` decay comes after a short warm-up; `step` (tenfold every ten epochs) and `poly` are the thesis's.

    The optimiser is `sgd` or `adamw`, which always warms up.
    """

    decay: str
    epochs: int
    steps_per_epoch: int
    optimiser: str = "sgd"

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        if self.decay == "step":
            return 0.1 ** (step // self.steps_per_epoch // _EPOCHS_PER_DECAY)
        progress = (step + 0.5) / self.steps
        if self.decay == "cosine":
            return min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        return min(
            max(1 - step / self.steps, 0) ** _POLY_POWER, progress / _WARM_UP if self.optimiser == "adamw" else 1
        )


def fit(
    groups: Iterable[tuple[nn.Module, float]],
    batches: Iterable[Batch],
    loss_of: Callable[[Batch], Tensor],
    schedule: Schedule,
    placement: Placement,
    label: str,
) -> list[float]:
    """Train each module at its own learning rate on `batches`, which cover every epoch. Returns each epoch's loss."""
    parameters = [{"params": list(module.parameters()), "lr": rate} for module, rate in groups]
    optimiser: torch.optim.Optimizer
    if schedule.optimiser == "adamw":
        optimiser = torch.optim.AdamW(parameters, weight_decay=_ADAMW_DECAY, fused=True)
    else:
        optimiser = torch.optim.SGD(parameters, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, schedule.rate_factor)
    steps = iter(track(batches, label, schedule.steps))
    losses = []
    for epoch in range(schedule.epochs):
        total = torch.zeros((), device=placement.device)
        for batch in islice(steps, schedule.steps_per_epoch):
            with placement.autocast():
                loss = loss_of(batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            scheduler.step()
            total += loss.detach()
        losses.append(total.item() / schedule.steps_per_epoch)
        if not math.isfinite(losses[-1]):
            raise InputError(f"training diverged in epoch {epoch + 1}; lower --lr")
    next(steps, None)  # Lets the progress display finish.
    return losses
