"""Timing whole processes, for the benchmarks beside this file."""

import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from matcli.threads import thread_count
from matcli.training.hardware import cpu_has_bf16

DATA = Path(os.environ["MATCLI_DATA"]).resolve()
PEERS = Path(__file__).resolve().with_name("peers")
PYTHON = Path(sys.executable)


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


def describe_machine() -> None:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{name[1] if name else 'CPU'}, {thread_count()} threads, {'with' if cpu_has_bf16() else 'no'} bf16")


def words(*parts: object) -> list[str]:
    """A command line. Text is split as a shell would; paths and numbers stay whole."""
    return [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]


def cost(*parts: object, runs: int = 1, outputs: Iterable[Path] = ()) -> Cost:
    """The median time and the peak memory of a command. GNU time reports the memory, free of this process's own."""
    times, peaks = [], []
    for _ in range(runs):
        for path in outputs:  # So that no run pays for removing or writing out the one before.
            path.unlink(missing_ok=True)
        with tempfile.NamedTemporaryFile("r") as report:
            started = time.perf_counter()
            subprocess.run(["time", "-f%M", "-o", report.name, *words(*parts)], check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - started)
            peaks.append(int(report.read()) / 1000)
    return Cost(statistics.median(times), max(peaks))


def peer_costs(name: str, *parts: object, output: Path, runs: int = 1) -> dict[str, Cost]:
    """A peer's cost as it is, and with the wait for its output to reach the disk, which matcli's time always has."""
    pairs = []
    for _ in range(runs):
        plain = cost(*parts, outputs=[output])
        pairs.append((plain, Cost(plain.seconds + cost("sync", output).seconds, plain.megabytes)))
    plain, synced = (statistics.median_low(costs) for costs in zip(*pairs, strict=True))
    return {name: plain, f"{name} and sync": synced}


def compare(title: str, ours: Cost, **peers: Cost) -> None:
    others = "; ".join(f"{name} {peer} ({peer.seconds / ours.seconds:.2f}x)" for name, peer in peers.items())
    print(f"{title}: matcli {ours}; {others}", flush=True)
