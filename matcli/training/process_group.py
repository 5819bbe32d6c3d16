"""The processes that `torchrun` starts to train one model. Without it, a team is one process."""

import atexit
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from matcli.errors import InputError
from matcli.training.hardware import process_rank_and_count

Examples = TypeVar("Examples", bound=Any)


class _Objective(nn.Module):
    def __init__(self, net: nn.Module, loss_of: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.net, self.loss_of = net, loss_of

    def forward(self, batch: Any) -> Tensor:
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
    def __init__(self, device: torch.device) -> None:
        self.device, (self.rank, self.size), self.must_stop = device, process_rank_and_count(), False
        if self.size > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def joined(self, net: nn.Module, loss_of: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
        """`loss_of`, with the gradients of `net` averaged over the team."""
        if self.size == 1:
            return loss_of
        if self.device.type == "cuda" and any(module.training for module in net.modules()):
            synchronise_batch_norms(net)
        return nn.parallel.DistributedDataParallel(_Objective(net, loss_of), find_unused_parameters=True)

    def share(self, examples: Examples) -> Examples:
        if self.size > 1 and len(examples) < 2 * self.size:
            raise InputError(f"a batch of {len(examples)} is too small for {self.size} processes; raise --batch-size")
        return examples[self.rank :: self.size]

    def weight(self, examples: int) -> float:
        """Makes up for shares of unequal length."""
        return len(range(self.rank, examples, self.size)) * self.size / examples

    def mean(self, loss: Tensor, signals: list[int]) -> Tensor:
        """Also sets `must_stop`, for all at the same step, once any of them has one of the `signals`."""
        if self.size == 1:
            self.must_stop = bool(signals)
            return loss
        both = torch.stack([loss, loss.new_tensor(len(signals))])
        distributed.all_reduce(both)
        self.must_stop = bool(both[1])
        if self.must_stop and not signals:
            signals.append(signal.SIGTERM)
        return both[0] / self.size
