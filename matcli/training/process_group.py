"""Data-parallel training on the processes that `torchrun` starts. Without it, the process group is one process."""

import atexit
import signal
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn

from matcli.errors import InputError
from matcli.training.hardware import process_rank_and_count


class _Objective(nn.Module):
    """A network and its loss function as one module, which is the form that `DistributedDataParallel` needs."""

    def __init__(self, net: nn.Module, loss_of: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.net = net
        self.loss_of = loss_of

    def forward(self, batch: Any) -> Tensor:
        """Return the loss of a batch, as a scalar."""
        return self.loss_of(batch)


def synchronise_batch_norms(net: nn.Module) -> None:
    """Replace each batch norm in `net` by one that takes its statistics over all processes.

    One that is synchronised already stays: converting it again would drop the activation that timm keeps inside it.
    """
    from timm.layers import convert_sync_batchnorm

    for name, child in list(net.named_children()):
        if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d):
            setattr(net, name, convert_sync_batchnorm(child).train(child.training))
        else:
            synchronise_batch_norms(child)


class ProcessGroup:
    """The processes that train one model together, each on its share of every batch.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
        must_stop: Whether any process had been asked to stop by the last call of `finish_step`.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank, self.size = process_rank_and_count()
        self.must_stop = False
        if self.size > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def data_parallel(self, net: nn.Module, loss_of: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
        """Return `loss_of` in a form whose backward pass averages the gradients of `net` over the process group."""
        if self.size == 1:
            return loss_of
        if self.device.type == "cuda" and any(module.training for module in net.modules()):
            synchronise_batch_norms(net)
        return nn.parallel.DistributedDataParallel(_Objective(net, loss_of), find_unused_parameters=True)

    def share[Examples: Any](self, examples: Examples) -> Examples:
        """Return this process's share of a batch. Each needs at least two examples, for its batch norms.

        `examples` is anything that has a length and slices.
        """
        if self.size > 1 and len(examples) < 2 * self.size:
            raise InputError(f"a batch of {len(examples)} is too small for {self.size} processes; raise --batch-size")
        return examples[self.rank :: self.size]

    def loss_weight(self, batch_size: int) -> float:
        """Return the factor on this process's loss that makes up for shares of unequal length."""
        share_size = len(range(self.rank, batch_size, self.size))
        return share_size * self.size / batch_size

    def finish_step(self, loss: Tensor, signals: list[int]) -> Tensor:
        """Return the mean of the processes' losses, and set `must_stop` in all of them if any has received `signals`.

        A process that has to stop because of another gets SIGTERM added to its own `signals`.
        """
        if self.size == 1:
            self.must_stop = bool(signals)
            return loss
        totals = torch.stack([loss, loss.new_tensor(len(signals))])
        distributed.all_reduce(totals)
        total_loss, signal_count = totals
        self.must_stop = bool(signal_count)
        if self.must_stop and not signals:
            signals.append(signal.SIGTERM)
        return total_loss / self.size
