"""Finding the files of a labelling tool's export in its folder. This loads none of their readers."""

import re
from collections.abc import Iterator
from pathlib import Path

from matcli.geo.annotations.recognition import EXPORT_SUFFIXES, holds_labels
from matcli.io.folders import list_folder
from matcli.tables.manifests import SPLITS, split_name

LABEL_FOLDERS = ("annotations", "annotation", "labels")
PHOTO_FOLDERS = ("images", "jpegimages", "photos", "imgs", "img", "data")

_MAX_PROBED_FILES = 10  # Of each suffix in a folder, since every photo may have a file of some other kind beside it.
# The official COCO files, and those of CVAT, whose outlines are the same as in instances_*.json or of no use.
_COCO_EXTRAS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def side_in(name: str) -> str:
    """Return the side of the split that a name such as `Train` or `instances_val2017.json` gives, or else ""."""
    sides = {split_name(word) for word in re.findall("[a-z]+", name.lower())} & set(SPLITS)
    return sides.pop() if len(sides) == 1 else ""


def export_files(root: Path) -> list[Path]:
    """Return the annotation files in a folder, in its folders of labels, and in those of the sides of its split."""
    files: list[Path] = []
    for folder, names in _candidates(root):
        if any(name.startswith("instances_") for name in names):
            names = [name for name in names if not name.startswith(_COCO_EXTRAS)]
        for suffix in EXPORT_SUFFIXES:
            alike = [folder / name for name in names if name.lower().endswith(suffix)]
            if any(map(holds_labels, alike[:_MAX_PROBED_FILES])):
                # The others are read too, so that one which is damaged beyond recognition is reported.
                files += filter(holds_labels, alike) if suffix == ".csv" else alike
    return files


def has_class_folders(root: Path) -> bool:
    """Return whether a folder, or a side of its split, has several subfolders that an export would not have."""
    for folder in (root, *(root / name for name in _subfolder_names(root) if side_in(name))):
        if sum(not _is_part_of_export(name) for name in _subfolder_names(folder)) > 1:
            return True
    return False


def _candidates(folder: Path, depth: int = 3) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder that may hold annotations, with the names of its JSON, XML and CSV files."""
    files, folders = list_folder(folder, lambda name: name.lower().endswith(EXPORT_SUFFIXES))
    yield folder, files
    is_wrapper = len(folders) == 1  # An archive may unpack into one more folder.
    for name in folders if depth else ():
        if is_wrapper or name.lower() in LABEL_FOLDERS or side_in(name):
            yield from _candidates(folder / name, depth - 1)


def _subfolder_names(folder: Path) -> list[str]:
    return list_folder(folder, lambda _: False)[1]


def _is_part_of_export(name: str) -> bool:
    return name.lower() in (*LABEL_FOLDERS, *PHOTO_FOLDERS) or bool(side_in(name))
