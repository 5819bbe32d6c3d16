"""Where torch computes, and at what precision."""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from matcli.allocator import reuse_freed_memory
from matcli.errors import InputError, first_line
from matcli.progress import log
from matcli.threads import thread_count
from matcli.training.hardware import Compute, cpu_has_bf16, process_rank_and_count


@dataclass(frozen=True)
class Placement:
    """The torch device of a run, and whether it computes in bfloat16."""

    device: torch.device
    bf16: bool

    def autocast(self) -> torch.autocast:
        """Return a context, or decorator, inside which torch computes at this precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def move_module(self, module: nn.Module) -> nn.Module:
        """Move a module to the device, in place and in channels-last layout, and return it."""
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def to_maps(self, batch: np.ndarray) -> Tensor:
        """Turn batch x height x width x channels into float32 batch x channels x height x width on the device.

        The tensor keeps the channels-last layout, and may share the memory of the array.
        """
        return torch.from_numpy(batch).to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()


def place(compute: Compute) -> Placement:
    """Set torch up for a run, and return the device and precision that `--device` and `--precision` choose."""
    torch.set_num_threads(thread_count())
    reuse_freed_memory()
    if _uses_gpu(compute.device):
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = compute.precision != "fp32"
        device = torch.device("cuda")
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        device = torch.device("cpu")
        has_bf16 = cpu_has_bf16()
    return Placement(device, compute.precision == "bf16" or (compute.precision == "auto" and has_bf16))


def _uses_gpu(device: str) -> bool:
    """Return whether to compute on a GPU. Under `auto`, one that cannot run the installed torch is passed over."""
    if device == "cpu" or not torch.cuda.is_available():
        if device == "cuda":
            raise InputError("--device cuda: torch finds no GPU here; use --device cpu")
        return False
    _, processes = process_rank_and_count()
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns at length of a GPU that it was not built for.
            if processes > 1:
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            torch.ones(1, device="cuda").add(1).item()  # An unusable GPU fails only once a kernel runs.
    except RuntimeError as error:
        is_unsupported = "no kernel image" in str(error)
        cause = "it is too old or too new for the installed torch" if is_unsupported else first_line(error)
        if device == "cuda" or processes > 1:
            raise InputError(f"the GPU cannot be used: {cause}; use --device cpu") from error
        log.warning(f"the GPU cannot be used: {cause}; computing on the CPU")
        return False
    return True
