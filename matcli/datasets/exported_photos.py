"""Gathering all that an export's files say about each photo on the disk."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from matcli.datasets.export_files import LABEL_FOLDERS, side_in
from matcli.datasets.photo_finder import PhotoFinder
from matcli.errors import InputError
from matcli.geo.annotations.records import Annotation
from matcli.geo.annotations.references import by_key
from matcli.tables.manifests import SPLITS


class ExportFile(NamedTuple):
    """One file of an export: its absolute path, what messages call it, and its content."""

    path: Path
    name: str
    annotations: list[Annotation]


class Entry(NamedTuple):
    """The annotations that one file has for a photo, and the key that finds them there."""

    file: ExportFile
    key: str
    annotations: list[Annotation]


@dataclass
class ExportedPhoto:
    """A photo's absolute path, its side of the split if it has one, and its entry in each file that names it."""

    path: str
    side: str = ""
    entries: list[Entry] = field(default_factory=list)

    @property
    def annotations(self) -> Iterator[Annotation]:
        """Return the photo's annotations from every file of the export that names it."""
        return (annotation for entry in self.entries for annotation in entry.annotations)


def gather_photos(files: Iterable[ExportFile], root: Path) -> list[ExportedPhoto]:
    """Return the photos that the files name. Raises InputError if one is neither where they say nor below `root`."""
    finder = PhotoFinder(root)
    photos: dict[str, ExportedPhoto] = {}
    missing: list[tuple[str, str]] = []
    for file in files:
        folder = file.path.parent
        groups = by_key(file.annotations)
        file_subset = _subset_of(file, root)
        for key, annotations in groups.items():
            first = annotations[0]
            subset = first.subset or first.columns.get("split") or file_subset
            path = finder.find(first.name, folder, subset)
            if not (path := path or (first.other_name and finder.find(first.other_name, folder, subset))):
                missing.append((file.name, first.name))
                continue
            photo = photos.setdefault(path, ExportedPhoto(path))
            sides = {side_in(one.columns.get("split", subset)) for one in annotations}
            _add(photo, Entry(file, key if len(groups) > 1 else "", annotations), sides)
    if missing:
        name, photo_name = missing[0]
        others = f", and nor are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(
            f"{name}: names the photo {photo_name[:200]}, which is not in {root} or below it{others}; "
            "put the photos there, or export them with the labels"
        )
    return list(photos.values())


def _subset_of(file: ExportFile, root: Path) -> str:
    """Return the part of the data set that a file is for, as its own name or else its folder gives it."""
    stem = file.path.stem
    is_named_after_photo = (
        len(file.annotations) == 1 and stem in file.annotations[0].name + file.annotations[0].other_name
    )
    own = "" if is_named_after_photo else re.sub("^(instances|labels)_", "", stem)
    folders = (folder.name for folder in file.path.parents[:3] if root in folder.parents)
    return next(filter(side_in, (own, *folders)), own if file.path.parent.name in LABEL_FOLDERS else "")


def _add(photo: ExportedPhoto, entry: Entry, sides: set[str]) -> None:
    """Add an entry to a photo, which must not contradict the earlier ones about which photo it is or on which side."""
    file = entry.file
    if len(sides := (sides | {photo.side}) - {""}) > 1:
        both = " and ".join(sorted(sides, key=SPLITS.index))
        raise InputError(f"{file.name}: {photo.path} is in both {both}, which inflates accuracy; keep it on one side")
    for earlier in photo.entries:
        if earlier.file is file:
            raise InputError(
                f"{file.name}: both {earlier.key} and {entry.key} lead to {photo.path}, so one photo is missing; "
                "give each its own file, named as in the export"
            )
    photo.side = next(iter(sides), "")
    photo.entries.append(entry)
