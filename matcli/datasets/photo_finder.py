"""Finding the photo that an export names, which may be by a URL or by its path on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from matcli.datasets.export_files import LABEL_FOLDERS, PHOTO_FOLDERS, side_in
from matcli.errors import InputError, listing
from matcli.geo.annotations.records import local_path
from matcli.io.folders import subfolders, walk
from matcli.io.kinds import has_photo_suffix
from matcli.tables.manifests import SPLITS, absolute, split_name

# Label Studio puts these before the name of a photo that it exports, and of one that is uploaded to it.
_DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}__")
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}__)?[0-9a-f]{8}-")
_ELSEWHERE = re.compile(r"/|\.\./|[A-Za-z]:/")  # The start of a path that does not begin in the export.


class PhotoFinder:
    """Finds photos on the disk, and never fetches one.

    It first looks where tools put them. It then searches all the folders below `root` for the file's name.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._usual_folders = cache(_usual_folders)

    def find(self, name: str, folder: Path, subset: str) -> str | None:
        """Return the absolute path of the photo of a `subset` that a file in `folder` calls `name`, if there is one."""
        path = local_path(name)
        usual = self._usual_folders(folder, subset)
        for base in usual:
            if os.path.isfile(candidate := os.path.join(base, path)):  # noqa: PTH113, PTH118 - pathlib is slow
                return absolute(candidate)
        *folders, file_name = path.split("/")
        folders = [part.lower() for part in folders if part != "."]
        is_relative = path == name.replace("\\", "/") and not _ELSEWHERE.match(path)
        must_agree = is_relative and not _UPLOAD_PREFIX.match(file_name)
        side = side_in(subset)
        for key in _keys(file_name):
            fits = {}  # For each candidate, its signs of being the right one, with the surest first.
            for found, own in self._photos.get(key, ()):
                if not _is_on_other_side(own, side) and (not must_agree or _agree(folders, own)):
                    is_on_side = bool(side) and side in map(side_in, own)
                    fits[found] = (_shared_length(folders, own), is_on_side, found.rpartition(os.sep)[0] in usual)
            best_fit = max(fits.values(), default=None)
            best = [found for found, fit in fits.items() if fit == best_fit]
            if len(best) > 1:
                choices = listing((os.path.relpath(found, self.root) for found in best), 3)
                raise InputError(f"{self.root}: the export's {name} could be any of {choices}; keep only one of them")
            if best:
                return best[0]
        return None

    @cached_property
    def _photos(self) -> dict[str, list[tuple[str, list[str]]]]:
        """Each photo below the root with the lower-case names of its folders, under each key that finds it."""
        photos = defaultdict(list)
        for path, *folders, name in walk(self.root):
            entry = (path, [folder.lower() for folder in folders])
            for key in {name, name.rpartition(".")[0], _loose(_DOWNLOAD_PREFIX.sub("", name))}:
                photos[key].append(entry)
        return photos


def _usual_folders(folder: Path, subset: str) -> list[str]:
    """Return the folders that the names in a file in `folder` may be relative to, with the likeliest first."""
    tops = [folder, folder.parent] if folder.name.lower() in LABEL_FOLDERS else [folder]
    bases = []
    for top in tops:
        inner = subfolders(top)
        bases += [top, *(inner[name] for name in PHOTO_FOLDERS if name in inner)]
    of_subset = [base / subset for base in bases if subset]
    return [str(base) for base in (*of_subset, *bases) if base.is_dir()]


def _keys(file_name: str) -> Iterator[str]:
    """Yield the keys under which a file name may be found, from the strictest."""
    yield file_name
    if has_photo_suffix(file_name):
        decoded = unquote(file_name)
        yield _loose(_DOWNLOAD_PREFIX.sub("", decoded))
        yield _loose(_UPLOAD_PREFIX.sub("", decoded))


def _loose(file_name: str) -> str:
    """Return a key that ignores letter case, and the characters that a web server changes in an upload's name."""
    return "/" + re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", file_name).replace(" ", "_")).casefold()


def _shared_length(first: list[str], second: list[str]) -> int:
    """Return the number of folders that two paths end in alike."""
    return sum(takewhile(bool, map(str.__eq__, reversed(first), reversed(second), strict=False)))


def _agree(named: list[str], found: list[str]) -> bool:
    """Return whether one list of folders ends in the other, apart from names such as `images` that say nothing."""
    named, found = ([part for part in parts if part not in PHOTO_FOLDERS] for parts in (named, found))
    return _shared_length(named, found) == min(len(named), len(found))


def _is_on_other_side(folders: list[str], side: str) -> bool:
    """Return whether a photo lies in the folder of another side of the split, where names may be used again."""
    sides = {split_name(folder.rstrip("0123456789")) for folder in folders} & set(SPLITS)
    return bool(sides and side and side not in sides)
