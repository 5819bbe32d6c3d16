"""The training loop of every network."""

from collections.abc import Callable, Iterable, Sequence, Sized
from itertools import islice, tee

import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.io.checkpoints import Checkpoint, held_signals
from matcli.progress import log, track
from matcli.training.placement import Placement
from matcli.training.process_group import ProcessGroup
from matcli.training.schedule import Schedule
from matcli.training.state import TrainingState

NEW_LAYER_RATE_FACTOR = 10  # The learning rate of new layers, as a multiple of that of pretrained ones.

_SGD_MOMENTUM = 0.9
_SGD_WEIGHT_DECAY = 1e-4
_ADAMW_WEIGHT_DECAY = 0.02
# The end of an epoch is saved once this share of the usual time between saves has passed, so very short ones are not.
_MIN_CHECKPOINT_AGE_AT_EPOCH_END = 0.1


def fit[Examples: Sized, Batch](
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
    """Train `net` in place, and return the mean loss of each epoch.

    Args:
        net: All the modules that the loss uses, already on the device and in the right mode.
        groups: The parts of `net` to train, each with its learning rate.
        plan: The examples of each of the schedule's steps, such as their indices. It must be the same in every process
            and in a resumed run.
        load: Turns a stream of such examples into batches, and may read ahead. It gets only this process's share, and
            nothing of the steps that a resumed run has done.
        loss_of: Returns the mean loss of a batch. It runs under autocast.
        schedule: The length, the optimiser and the decay of the rates.
        placement: The device and the precision.
        checkpoint: Where the state is saved from time to time and on a signal to stop, and where it resumes from.
        label: The name of this loop in progress messages.

    Raises:
        InputError: The loss is not finite.
        InterruptedError: A signal stopped the training, and its handler did not end the process.
    """
    processes = ProcessGroup(placement.device)
    optimiser = _optimiser(schedule.optimiser, groups)
    objective = processes.data_parallel(net, loss_of)
    state = TrainingState(net, optimiser, torch.zeros(schedule.epochs, device=placement.device))
    if saved := checkpoint.load():
        state.restore(*saved)
        log.info(f"{label}: carrying on from step {state.step} of {schedule.steps}")
    remaining, to_load = tee(islice(plan, state.step, None))
    batches = zip(remaining, load(map(processes.share, to_load)), strict=True)
    with held_signals() as signals:
        for examples, batch in track(batches, label, schedule.steps - state.step):
            for group, (_, rate) in zip(optimiser.param_groups, groups, strict=True):
                group["lr"] = rate * schedule.rate_factor(state.step)
            with placement.autocast():
                loss = objective(batch) * processes.loss_weight(len(examples))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

            epoch = state.step // schedule.steps_per_epoch
            state.step += 1
            state.losses[epoch] += processes.finish_step(loss.detach(), signals) / schedule.steps_per_epoch
            ends_epoch = state.step % schedule.steps_per_epoch == 0
            if ends_epoch and not state.losses[epoch].isfinite():
                raise InputError(f"training diverged in epoch {epoch + 1}; lower --lr")
            is_save_due = checkpoint.age >= (_MIN_CHECKPOINT_AGE_AT_EPOCH_END if ends_epoch else 1)
            if processes.rank == 0 and (processes.must_stop or is_save_due):
                checkpoint.save(*state.contents())
            if processes.must_stop:
                break
    if state.step < schedule.steps:
        raise InterruptedError("training was stopped; run the same command to carry on")
    return state.losses.tolist()


def _optimiser(name: str, groups: Sequence[tuple[nn.Module, float]]) -> torch.optim.Optimizer:
    """Return AdamW or SGD, with a parameter group for each module and its learning rate."""
    parameters = [{"params": list(module.parameters()), "lr": rate} for module, rate in groups]
    if name == "adamw":
        return torch.optim.AdamW(parameters, weight_decay=_ADAMW_WEIGHT_DECAY, fused=True)
    return torch.optim.SGD(parameters, momentum=_SGD_MOMENTUM, weight_decay=_SGD_WEIGHT_DECAY, fused=True)
