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

_SECONDS_TO_LOCK = 60  # A folder that has no lock after this long has lost its owner.
# A scratch folder is named after its target, the hash of that name, the machine, and a random number.
_NAME = re.compile(r"\..*\.(?P<target>[0-9a-f]{8})-(?P<machine>[0-9a-f]{8})-[0-9a-f]{8}\.partial", re.DOTALL)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yield a private, empty folder from which files can be renamed to `beside`.

    The folder is removed when the block ends, with whatever is left in it.
    """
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
    """Yield an unused path in the temporary folder. The file there is removed when the block ends."""
    with scratch_folder(Path(tempfile.gettempdir(), "matcli")) as folder:
        yield folder / "file"


@cache
def _machine() -> str:
    """Return a name for the processes that share file locks.

    On Linux it comes from the boot id, which containers share with their host. Elsewhere it comes from the host name.
    """
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text())[:8]
    except OSError:
        return digest(os.uname().nodename)[:8]


@cache
def _scratch_names(parent: Path) -> list[re.Match[str]]:
    """Return the names of the scratch folders in `parent`. It is cached, since a batch writes thousands of files."""
    return [found for name in os.listdir(parent) if (found := _NAME.fullmatch(name))]  # noqa: PTH208


def _clear_abandoned(parent: Path, target: str) -> None:
    """Remove the scratch folders that killed processes left in `parent`. `target` is the hash of an output's name.

    A lock may not reach across machines, so another machine's folder is removed only if it was for this very output.
    """
    try:
        names = _scratch_names(parent)
    except OSError:
        return
    is_temporary_folder = parent == Path(tempfile.gettempdir())  # There, all files have the same target.
    for name in list(names):
        is_for_this_output = name["target"] == target and not is_temporary_folder
        if name["machine"] == _machine() or is_for_this_output:
            folder = parent / name[0]
            with suppress(OSError, ValueError):  # It is in use, gone already, or another user's.
                names.remove(name)
                if folder.lstat().st_uid == os.getuid() and _is_abandoned(folder):
                    shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    """Return whether a scratch folder's owner is gone. Raises OSError if the owner still holds the lock."""
    if not (folder / "lock").exists():  # Its owner is about to take the lock, or was killed just then.
        return not (folder / "files").exists() and time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK
    with (folder / "lock").open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True
