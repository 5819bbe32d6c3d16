"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import TypeVar

import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.io.checkpoints import Checkpoint, held_signals
from matcli.progress import log, track
from matcli.training.placement import Placement
from matcli.training.process_group import Examples, ProcessGroup
from matcli.training.state import TrainingState

Batch = TypeVar("Batch")

_MOMENTUM = 0.9
_WEIGHT_DECAY = 1e-4
_ADAMW_DECAY = 0.02
_WARM_UP = 0.1
_POLY_POWER = 0.9
_EPOCHS_PER_DECAY = 10
_MIN_AGE = 0.1  # Of the last save, at the end of an epoch: very short epochs are not each worth one.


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
    net: nn.Module,
    groups: Sequence[tuple[nn.Module, float]],
    plan: Iterable[Examples],
    load: Callable[[Iterable[Examples]], Iterable[Batch]],
    loss_of: Callable[[Batch], Tensor],
    schedule: Schedule,
    placement: Placement,
    checkpoint: Checkpoint,
    label: str,
) -> list[float]:
    """Train each of the `groups` in `net` at its own learning rate. Returns each epoch's loss.

    `plan` lists the examples of every step, and `load` turns such lists into batches. Each process of a group loads
    only its share, and a run that carries on loads nothing that it has been through.
    """
    parameters = [{"params": list(module.parameters()), "lr": rate} for module, rate in groups]
    processes = ProcessGroup(placement.device)
    objective = processes.joined(net, loss_of)
    optimiser: torch.optim.Optimizer
    if schedule.optimiser == "adamw":
        optimiser = torch.optim.AdamW(parameters, weight_decay=_ADAMW_DECAY, fused=True)
    else:
        optimiser = torch.optim.SGD(parameters, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY, fused=True)
    state = TrainingState(net, optimiser, torch.zeros(schedule.epochs, device=placement.device))
    if saved := checkpoint.load():
        state.restore(*saved)
        log.info(f"{label}: carrying on from step {state.step} of {schedule.steps}")
    remaining, ahead = tee(islice(plan, state.step, None))
    batches = zip(remaining, load(map(processes.share, ahead)), strict=True)
    with held_signals() as signals:
        for examples, batch in track(batches, label, schedule.steps - state.step):
            for group, (_, rate) in zip(optimiser.param_groups, groups, strict=True):
                group["lr"] = rate * schedule.rate_factor(state.step)
            with placement.autocast():
                loss = objective(batch) * processes.weight(len(examples))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            epoch, state.step = state.step // schedule.steps_per_epoch, state.step + 1
            state.losses[epoch] += processes.mean(loss.detach(), signals) / schedule.steps_per_epoch
            ends_epoch = state.step % schedule.steps_per_epoch == 0
            if ends_epoch and not state.losses[epoch].isfinite():
                raise InputError(f"training diverged in epoch {epoch + 1}; lower --lr")
            must_stop = processes.must_stop
            if processes.rank == 0 and (must_stop or checkpoint.age >= (_MIN_AGE if ends_epoch else 1)):
                checkpoint.save(*state.contents())
            if must_stop:
                break
    if state.step < schedule.steps:
        raise InterruptedError("training was stopped; run the same command to carry on")
    return state.losses.tolist()


NEW_LAYER_RATE = 10  # Times the rate of the pretrained layers.
