"""Listing folders, without the junk that systems and editors leave in them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from matcli.io.kinds import has_photo_suffix
from matcli.io.locations import Location, real_path

_JUNK_FOLDERS = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"})


def list_folder(folder: Location, is_wanted: Callable[[str], bool] = has_photo_suffix) -> tuple[list[str], list[str]]:
    """Return the sorted names of the wanted files, and of the folders, that are directly in `folder`."""
    files = []
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _JUNK_FOLDERS:
                continue
            if _is_folder(entry):
                folders.append(entry.name)
            elif is_wanted(entry.name):
                files.append(entry.name)
    return sorted(files), sorted(folders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A loop of links. It is reported as a file that cannot be read.
        return False


def subfolders(folder: Path) -> dict[str, Path]:
    """Return the folders that are directly in `folder`, by their names in lower case."""
    return {name.lower(): folder / name for name in list_folder(folder)[1]}


def walk(folder: Path, is_wanted: Callable[[str], bool] = has_photo_suffix) -> Iterator[tuple[str, ...]]:
    """Yield each wanted file below `folder` as (absolute path, *names of the subfolders that lead to it, file name)."""
    return _walk(folder, is_wanted, (), ())


def _walk(
    folder: Path, is_wanted: Callable[[str], bool], parts: tuple[str, ...], ancestors: tuple[Path, ...]
) -> Iterator[tuple[str, ...]]:
    real = real_path(folder)
    if real in ancestors:  # A link back up would lead round in a circle.
        return
    files, folders = list_folder(real, is_wanted)
    for name in files:
        yield f"{real}{os.sep}{name}", *parts, name
    for name in folders:
        yield from _walk(real / name, is_wanted, (*parts, name), (*ancestors, real))
