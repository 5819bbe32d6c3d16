"""Checkpoints: what a long stage has done so far, kept beside its output so that the same command can resume."""

import shutil
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from matcli import __version__
from matcli.errors import InputError, first_line
from matcli.hashing import digest
from matcli.io import streams
from matcli.io.arrays import read_arrays, write_arrays
from matcli.io.locations import Location, file_states, is_plain_file, real_path
from matcli.progress import log

SECONDS_BETWEEN_SAVES = 60.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Checkpoint:
    """The saved state of one long loop, in numbered parts. With no `prefix` nothing is kept."""

    def __init__(self, prefix: Path | None = None) -> None:
        self.prefix = prefix
        self._saved_at = time.monotonic()

    def child(self, name: str) -> Checkpoint:
        """Return a separate checkpoint for one of several loops. The same `name` finds the same state again."""
        return Checkpoint(self.prefix and Path(f"{self.prefix}-{name}"))

    @property
    def age(self) -> float:
        """Return the time since the last save, in units of `SECONDS_BETWEEN_SAVES`. At 1, the next save is due."""
        return (time.monotonic() - self._saved_at) / SECONDS_BETWEEN_SAVES

    def load(self, part: int = 0) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """Return the arrays and the description that were saved as `part`, or None if it is missing or damaged."""
        path = Path(f"{self.prefix}-{part}.npz")
        if self.prefix and path.exists():
            with suppress(InputError):  # If a power cut has damaged it, the work is done again.
                return read_arrays(path, str(path))
        return None

    def save(self, arrays: Mapping[str, np.ndarray], meta: Mapping[str, Any], part: int = 0) -> None:
        """Save arrays and a description that JSON can hold as `part`. A failure gives only a warning."""
        try:
            if self.prefix:
                with streams.output(f"{self.prefix}-{part}.npz") as scratch:
                    write_arrays(scratch, arrays, meta)
        except (OSError, InputError) as error:  # The work itself may still succeed.
            log.warning(f"the progress so far cannot be saved ({first_line(error)})")
        self._saved_at = time.monotonic()

    def delete(self) -> None:
        """Delete the saved parts, which are numbered from 0 without a gap."""
        for part in count() if self.prefix else ():
            try:
                Path(f"{self.prefix}-{part}.npz").unlink()
            except OSError:
                return


@contextmanager
def resumable(
    target: Location | None, settings: object, inputs: Iterable[Location | None], is_owner: bool = True
) -> Iterator[Checkpoint]:
    """Yield a checkpoint that is kept beside `target` until the block succeeds.

    State from other `settings` or `inputs` is neither used nor removed, since inputs also look different while a
    mount is missing. A process that is not the owner only reads the state.
    """
    if target is None or not is_plain_file(target):
        yield Checkpoint()
        return
    final = real_path(target)
    folder = final.with_name(f".{final.name[:40]}.{digest(final.name)[:8]}.state")
    key = digest([__version__, settings, file_states(inputs)])
    yield Checkpoint(folder / key)
    if is_owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Hold back the signals that ask to stop, so that a loop can save between two steps.

    Yields the list of the signals received so far. The first of them takes effect when the block ends.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
