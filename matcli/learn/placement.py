"""Where torch computes, and at what precision."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.learn.hardware import Compute, cpu_has_bf16, reuse_freed_memory, team_place
from matcli.threads import thread_count


@dataclass(frozen=True)
class Placement:
    device: torch.device
    bf16: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def module(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def maps(self, batch: np.ndarray) -> Tensor:
        """A batch x height x width x channels array as a channels-last float tensor."""
        return torch.from_numpy(batch).to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()


def place(compute: Compute) -> Placement:
    torch.set_num_threads(thread_count())
    reuse_freed_memory()
    if compute.device == "cpu" or not torch.cuda.is_available():
        if compute.device == "cuda":
            raise InputError("--device cuda: torch finds no GPU here; use --device cpu")
        device, has_bf16 = torch.device("cpu"), cpu_has_bf16()
    else:
        if team_place()[1] > 1:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = compute.precision != "fp32"
        device, has_bf16 = torch.device("cuda"), torch.cuda.is_bf16_supported(including_emulation=False)
    return Placement(device, compute.precision == "bf16" or (compute.precision == "auto" and has_bf16))
