"""What a stage's inputs and outputs can be: files, standard streams, and the virtual paths that only GDAL opens."""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from matcli.hashing import short_hash

Location = str | os.PathLike[str]
STANDARD = "-"

# A file inside an archive (/vsizip/a.zip/b.tif), or one dataset of several in a file (NETCDF:"a.nc":ndvi).
_VIRTUAL = re.compile(r'(?P<prefix>(?:/vsi\w+/)+|[A-Z][A-Z0-9_]{2,}:"?)(?P<rest>.+)')


def is_standard(location: Location | None) -> bool:
    """Return whether the location stands for standard input or output."""
    return location is None or os.fspath(location) == STANDARD


def as_list(inputs: Location | Sequence[Location]) -> list[Location]:
    """Return one location, or several, as a list."""
    return list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]


def display_name(location: Location) -> str:
    """Return the name that messages use for an input."""
    return "standard input" if is_standard(location) else os.fspath(location)


def is_plain_file(location: Location | None) -> bool:
    """Return False for standard streams, named pipes and devices, which have no folder of their own and cannot seek."""
    if location is None or is_standard(location):
        return False
    path = Path(location)
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return False
    return not path.exists() or path.is_file() or path.is_dir()


def is_virtual(location: Location, base: Location = ".") -> bool:
    """Return whether the location is a name in GDAL's own syntax. A file of that name in `base` comes first."""
    name = os.fspath(location)
    if not _VIRTUAL.fullmatch(name) or Path(base, name).exists():
        return False
    return name.startswith("/vsi") or file_behind(name, base) is not None


def file_behind(virtual: Location, base: Location = ".") -> Path | None:
    """Return the archive or container that holds a virtual path, or None if no local file does."""
    name = _name_behind(os.fspath(virtual), base)
    return Path(base, name) if name else None


def absolute_virtual(virtual: str, base: Location) -> str:
    """Return a virtual path with the file behind it named from the root, so that it means the same from anywhere."""
    found = _VIRTUAL.fullmatch(virtual)
    name = _name_behind(virtual, base)
    if not (found and name):
        return virtual
    return found["prefix"] + found["rest"].replace(name, str(real_path(base) / name), 1)


def _name_behind(virtual: str, base: Location) -> str | None:
    """Return the part of a virtual path that names an existing file, as it is written there."""
    found = _VIRTUAL.fullmatch(virtual)
    for part in re.split(r'[:"{}]', found["rest"]) if found else ():
        for end in re.finditer("/|$", part):
            if Path(base, name := part[: end.start()]).is_file():
                return name
    return None


def real_path(location: Location) -> Path:
    """Return the path with every link followed. Unlike Path.resolve, a loop of links is left for its user to report."""
    return Path(os.path.realpath(location))


def file_identity(location: Location) -> tuple[int, int] | None:
    """Return the device and inode of a file, which all its names share. A missing file or a pipe gives None."""
    found = _status(location)
    return (found.st_dev, found.st_ino) if found else None


def file_states(locations: Iterable[Location | None]) -> str:
    """Return a digest that changes when one of the files does. Pipes, folders and missing files do not count."""
    states = (_status(location) for location in locations if location and not is_standard(location))
    return short_hash(b"%d %d;" % (state.st_size, state.st_mtime_ns) for state in states if state)


def _status(location: Location) -> os.stat_result | None:
    """Return the status of the regular file that a location stands for, or None if there is none."""
    with suppress(OSError):
        path = file_behind(location) if is_virtual(location) else location
        if path is not None:
            found = os.fstat(0) if is_standard(path) else os.stat(path)  # noqa: PTH116 - faster on a million rows
            return found if stat.S_ISREG(found.st_mode) else None
    return None
