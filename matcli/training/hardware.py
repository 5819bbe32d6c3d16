"""What the machine offers, found out without loading torch."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Compute:
    """The `--device` and `--precision` of a run."""

    device: str = "auto"
    precision: str = "auto"


def cpu_has_bf16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Without /proc/cpuinfo, as on macOS, it is taken not to."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(line.split()))
    return False


def may_have_cuda() -> bool:
    """Return whether an NVIDIA driver seems to be installed. Only torch can tell whether the GPU works."""
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def process_rank_and_count() -> tuple[int, int]:
    """Return this process's rank among those that `torchrun` started, and their number. Alone, it is 0 of 1."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
