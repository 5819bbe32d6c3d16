"""The Pascal VOC layout, as CVAT, LabelMe and the data set itself have it: JPEGImages/ beside SegmentationClass/."""

from pathlib import Path

from matcli.errors import InputError
from matcli.io.folders import list_folder, subfolders, walk
from matcli.progress import log
from matcli.tables.csv_tables import Row, decoded_lines, open_text
from matcli.tables.manifests import SPLITS, split_name

# LabelMe keeps arrays in SegmentationClass, and the pictures in the first of these.
_MASK_FOLDERS = ("segmentationclasspng", "segmentationclass")
# The folders of an export that are expected to give no row.
OTHER_FOLDERS = (
    *("annotations", "annotationsvisualization", "imagesets", "segmentationclass", "segmentationclassnpy"),
    *("segmentationclassvisualization", "segmentationobject", "segmentationobjectnpy", "segmentationobjectpng"),
    "segmentationobjectvisualization",
)


def voc_root(folder: Path) -> Path | None:
    """Return the folder that holds JPEGImages/: this one, or its only child as in VOCdevkit/VOC2012."""
    inner = subfolders(folder)
    if "jpegimages" in inner:
        return folder
    if len(inner) != 1:
        return None
    [(name, child)] = inner.items()
    return voc_root(child) if name.startswith("voc") else None


def voc_rows(root: Path) -> list[Row]:
    """Return a row for each photo with a mask, with its `split` if ImageSets/Segmentation lists more than one side."""
    folders = subfolders(root)
    mask_folder = next((folders[name] for name in _MASK_FOLDERS if name in folders), None)
    masks = {_key(parts): path for path, *parts in walk(mask_folder)} if mask_folder else {}
    if not masks:
        raise InputError(f"{root}: is a Pascal VOC export with no masks in SegmentationClass/; export it with masks")
    sides = _sides(folders)
    rows = []
    left_out = 0
    for path, *parts in walk(folders["jpegimages"]):
        key = _key(parts)
        if key in masks and (key in sides or not sides):
            row = {"path": path, "sample": "/".join(parts), "mask": masks[key]}
            if sides:
                row["split"] = sides[key]
            rows.append(row)
        else:
            left_out += 1
    if left_out:
        log.warning(f"{root}: left out {left_out:,} photos that have no mask, or that ImageSets does not list")
    return rows


def _key(parts: list[str]) -> str:
    """Return what a photo, its mask and its line in a list share: the path in lower case, without a suffix."""
    return "/".join([*parts[:-1], Path(parts[-1]).stem]).lower()


def _sides(folders: dict[str, Path]) -> dict[str, str]:
    """Return each listed photo's split, by its key. The result is empty unless there are at least two sides."""
    lists = subfolders(folders["imagesets"]).get("segmentation") if "imagesets" in folders else None
    if lists is None:
        return {}
    sides: dict[str, str] = {}
    for name in list_folder(lists, lambda name: name.lower().endswith(".txt"))[0]:
        if (side := split_name(Path(name).stem)) in SPLITS:
            with open_text(lists / name) as stream:
                sides |= {line.strip().lower(): side for line in decoded_lines(stream, str(lists / name))}
    return sides if len(set(sides.values())) > 1 else {}
