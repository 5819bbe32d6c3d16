"""Folders for unfinished files. Their owner holds a lock in them, so what a killed process left can be cleared."""

import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from matcli.hashing import digest

_SECONDS_TO_LOCK = 60
_NAME = re.compile(r"\..*\.(?P<target>[0-9a-f]{8})-(?P<machine>[0-9a-f]{8})-[0-9a-f]{8}\.partial", re.DOTALL)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A private, empty folder from which files can be renamed to `beside`. It goes with whatever is left in it."""
    target = digest(beside.name)[:8]
    beside.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(beside.parent, target)
    folder = beside.with_name(f".{beside.name[:40]}.{target}-{_machine()}-{os.urandom(4).hex()}.partial")
    try:
        folder.mkdir(0o700)
        with (folder / "locking").open("wb") as lock:
            with suppress(OSError):  # A file system without locks; the folder then never counts as abandoned.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / "locking").rename(folder / "lock")
            (folder / "files").mkdir()
            try:
                yield folder / "files"
            finally:
                shutil.rmtree(folder / "files", ignore_errors=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporary_file() -> Iterator[Path]:
    """A free name in the temporary folder."""
    with scratch_folder(Path(tempfile.gettempdir(), "matcli")) as folder:
        yield folder / "file"


@cache
def _machine() -> str:
    """Return a name for the processes that share file locks. Linux names each boot, which containers share too."""
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text())[:8]
    except OSError:
        return digest(os.uname().nodename)[:8]


@cache
def _found_in(parent: Path) -> list[re.Match[str]]:
    """Listed once, since a batch writes thousands of files into one folder."""
    return [found for name in os.listdir(parent) if (found := _NAME.fullmatch(name))]  # noqa: PTH208


def _clear_abandoned(parent: Path, target: str) -> None:
    """A lock may not reach across machines, so another machine's folder goes only if it was for this very output."""
    found, is_shared = [], parent == Path(tempfile.gettempdir())
    with suppress(OSError):
        found = _found_in(parent)
    for name in [one for one in found if one["machine"] == _machine() or (one["target"] == target and not is_shared)]:
        folder = parent / name[0]
        with suppress(OSError, ValueError):  # In use, gone already, or another user's.
            found.remove(name)
            if folder.lstat().st_uid == os.getuid() and _is_abandoned(folder):
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    if not (folder / "lock").exists():  # Its owner is about to take the lock, or was killed just then.
        return not (folder / "files").exists() and time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK
    with (folder / "lock").open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True
