"""Telling files apart by their content, so that a copy or a link is known as the same photo."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from matcli.hashing import short_hash
from matcli.io.locations import Location

# The key under which a row holds the hashes of its photos, separated by spaces. It is not a column.
PHOTO_HASHES = "photo_hashes"

_BLOCK_BYTES = 1 << 18
_PROBE_BYTES = 4096


def content_hash(path: Location) -> str:
    """Return 16 hexadecimal digits of a file's SHA-256, or "" if it cannot be read."""
    with suppress(OSError), Path(path).open("rb") as stream:
        return short_hash(iter(lambda: stream.read(_BLOCK_BYTES), b""))
    return ""


def identical_files(paths: Iterable[str]) -> dict[str, str]:
    """Return, for each path whose content another one has too, the first path with that content.

    Only files that agree in size and in a few bytes from their middle are read whole. Empty files do not count.
    """
    groups: Iterable[list[str]] = [list(dict.fromkeys(paths))]
    for key in (_size, _middle_hash, content_hash):
        groups = [alike for group in groups for alike in _groups_by(key, group)]
    return {path: group[0] for group in groups for path in group}


def _groups_by(key: Callable[[str], Hashable], paths: list[str]) -> Iterator[list[str]]:
    """Yield the groups of two or more paths that have the same key. An empty or zero key does not count."""
    groups = defaultdict(list)
    for path in paths:
        with suppress(OSError):  # A missing photo is reported by whoever reads it.
            groups[key(path)].append(path)
    return (group for value, group in groups.items() if value and len(group) > 1)


def _size(path: str) -> int:
    return Path(path).stat().st_size


def _middle_hash(path: str) -> str:
    """Return the hash of a few bytes from the middle of a file."""
    with Path(path).open("rb", buffering=0) as stream:
        stream.seek(stream.seek(0, os.SEEK_END) // 2)
        return short_hash([stream.read(_PROBE_BYTES)])
