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
_WARM_UP = 0.1
_EPOCHS_PER_DECAY = 10


@dataclass(frozen=True)
class Schedule:
    """A `cosine` decay comes after a short warm-up; a `step` decay is tenfold every ten epochs, as in the thesis."""

    decay: str
    epochs: int
    steps_per_epoch: int

    def rate_factor(self, step: int) -> float:
        if self.decay == "step":
            return 0.1 ** (step // self.steps_per_epoch // _EPOCHS_PER_DECAY)
        progress = (step + 0.5) / (self.epochs * self.steps_per_epoch)
        return min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)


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
    optimiser = torch.optim.SGD(parameters, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, schedule.rate_factor)
    steps = iter(track(batches, label, schedule.epochs * schedule.steps_per_epoch))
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
