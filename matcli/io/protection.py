"""The guard that keeps a stage's output from replacing a file that the stage reads.

Readers report every file that they open, with its sidecars, so no stage has to know a format's companion files.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from matcli.errors import InputError
from matcli.io.locations import Location, file_identity


@dataclass
class _Files:
    """What one call of a stage has read and means to replace, by device and inode."""

    read: set[tuple[int, int]] = field(default_factory=set)
    replaced: dict[tuple[int, int], Location] = field(default_factory=dict)


_current: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Guard the files that are read inside this block, which is one call of a stage."""
    token = _current.set(_Files())
    try:
        yield
    finally:
        _current.reset(token)


def note_read(sources: Iterable[Location], keep: bool = True) -> None:
    """Record that the running stage reads these files. Raise InputError if one is among its outputs.

    Without `keep` they are only checked against the outputs declared so far, which suits a list of millions.
    """
    files = _current.get()
    if files is None or not (keep or files.replaced):
        return
    for identity in filter(None, map(file_identity, sources)):
        if keep:
            files.read.add(identity)
        if identity in files.replaced:
            raise _would_be_lost(files.replaced[identity])


@contextmanager
def replacing(target: Location, inputs: Iterable[Location | None] = ()) -> Iterator[None]:
    """Declare that `target` is about to be replaced, and raise InputError if it is an input under any name.

    `inputs` are files that no reader reports, such as the photos that a manifest lists.
    """
    identity = file_identity(target)
    if identity is None:
        yield
        return
    files = _current.get() or _Files()
    if identity in files.read or identity in map(file_identity, filter(None, inputs)):
        raise _would_be_lost(target)
    files.replaced[identity] = target
    try:
        yield
    finally:
        files.replaced.pop(identity, None)  # The file system may give its inode to another file.


def _would_be_lost(target: Location) -> InputError:
    return InputError(f"{os.fspath(target)}: is also an input, and would be lost; choose another output name")
