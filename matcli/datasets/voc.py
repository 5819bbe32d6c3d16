"""The Pascal VOC layout, as CVAT, LabelMe and the data set itself have it.

The photos are in JPEGImages/. Their labels are the masks in SegmentationClass/, or without those the boxes in
Annotations/ and the lists of each class's photos in ImageSets/Main/.
"""

from collections import defaultdict
from pathlib import Path

from matcli.datasets.export_options import ExportOptions
from matcli.errors import InputError, listing
from matcli.geo.annotations.recognition import VOC_MASK_FOLDERS
from matcli.io.folders import list_folder, subfolders, walk
from matcli.progress import log
from matcli.tables.csv_tables import Row, stripped_lines
from matcli.tables.manifests import SPLITS, Manifest, split_name

# The folders of an export that are expected to give no row.
OTHER_FOLDERS = (
    *("annotations", "annotationsvisualization", "imagesets", "segmentationclass", "segmentationclassnpy"),
    *("segmentationclassvisualization", "segmentationobject", "segmentationobjectnpy", "segmentationobjectpng"),
    "segmentationobjectvisualization",
)


def voc_root(folder: Path) -> Path | None:
    """Return the folder that holds JPEGImages/ or ImageSets/: this one, or its only child as in VOCdevkit/VOC2012."""
    inner = subfolders(folder)
    if "jpegimages" in inner or ("imagesets" in inner and not {"annotations", *VOC_MASK_FOLDERS}.isdisjoint(inner)):
        return folder
    if len(inner) != 1:
        return None
    [(name, child)] = inner.items()
    return voc_root(child) if name.startswith("voc") else None


def voc_manifest(root: Path, name: str, options: ExportOptions) -> Manifest:
    """Return the manifest of the export in `root`, which messages call `name`."""
    folders = subfolders(root)
    photo_folder = folders.get("jpegimages") or folders.get("images")
    if photo_folder is None:
        raise InputError(f"{name}: is a Pascal VOC export without JPEGImages/; export it with its images")
    mask_folder = next((folders[folder] for folder in VOC_MASK_FOLDERS if folder in folders), None)
    masks = {_key(parts): path for path, *parts in walk(mask_folder)} if mask_folder else {}
    if not masks or options.use not in (None, "outlines"):
        return _manifest_of_annotations(root, photo_folder, name, options)
    rows = _mask_rows(photo_folder, masks, _sides(folders, "segmentation"), name)
    manifest = Manifest(name, list(rows[0]) if rows else [], lambda: map(dict, rows))
    return options.renaming.applied_to(manifest) if options.renaming else manifest


def _mask_rows(photo_folder: Path, masks: dict[str, str], listed: dict[str, str], name: str) -> list[Row]:
    """Return a row for each photo with a mask, with its `split` if the `listed` photos are on several sides."""
    photos = list(walk(photo_folder))
    if missing := sorted((listed.keys() & masks.keys()) - {_key(parts) for _, *parts in photos}):
        raise InputError(f"{name}: lists photos that {photo_folder.name}/ lacks: {listing(missing, 3)}; put them there")
    is_split = len(set(listed.values()) - {""}) > 1
    rows = []
    for path, *parts in photos:
        key = _key(parts)
        if key in masks and (listed.get(key) or not is_split):
            row = {"path": path, "sample": "/".join(parts), "mask": masks[key]}
            rows.append(row | {"split": listed[key]} if is_split else row)
    if left_out := len(photos) - len(rows):
        log.warning(f"{name}: left out {left_out:,} photos that have no mask, or that ImageSets does not list")
    return rows


def _manifest_of_annotations(root: Path, photo_folder: Path, name: str, options: ExportOptions) -> Manifest:
    """Return the manifest that the XML files and the lists of each class's photos give."""
    from matcli.datasets.exported_photos import ExportFile, gather_photos
    from matcli.datasets.exports import list_photos, read_files
    from matcli.geo.annotations.records import Annotation

    folders = subfolders(root)
    found = walk(folders["annotations"], lambda file: file.lower().endswith(".xml")) if "annotations" in folders else ()
    files = list(read_files(name, root, [Path(path) for path, *_ in found]))
    has_boxes = any(annotation.regions for file in files for annotation in file.annotations)
    # Where there are boxes, the lists only repeat their classes.
    if (options.use == "tags" or not has_boxes) and (tags := _tags(folders)):
        lists = [Annotation(photo, tags=labels) for photo, labels in tags.items()]
        files.append(ExportFile(root / "ImageSets", f"{name}/ImageSets", lists))
    if not files:
        raise InputError(
            f"{name}: is a Pascal VOC export with no masks in SegmentationClass/ and no XML in Annotations/; "
            "export it with its labels"
        )
    photos = gather_photos(files, root)
    sides = _sides(folders, "main")
    keys = {path: _key(parts) for path, *parts in walk(photo_folder)}
    for photo in photos:
        photo.side = sides.get(keys.get(photo.path, ""), "")
    return list_photos(photos, name, options)


def _key(parts: list[str]) -> str:
    """Return what a photo, its mask and its line in a list share: the path in lower case, without a suffix."""
    return "/".join([*parts[:-1], Path(parts[-1]).stem]).lower()


def _lists(folders: dict[str, Path], task: str) -> dict[str, Path]:
    """Return the lists in a subfolder of ImageSets, by their names without the suffix."""
    folder = subfolders(folders["imagesets"]).get(task) if "imagesets" in folders else None
    if folder is None:
        return {}
    return {name[:-4]: folder / name for name in list_folder(folder, lambda name: name.lower().endswith(".txt"))[0]}


def _sides(folders: dict[str, Path], task: str) -> dict[str, str]:
    """Return each listed photo's side of the split by its key, with "" for one that only another list has."""
    sides: dict[str, str] = {}
    for stem, file in _lists(folders, task).items():
        if (side := split_name(stem)) in SPLITS:
            sides |= {line.lower(): side for line in stripped_lines(file)}
        elif task == "segmentation":
            sides = {line.lower(): "" for line in stripped_lines(file)} | sides
    return sides


def _tags(folders: dict[str, Path]) -> dict[str, list[str]]:
    """Return each photo's classes. In CLASS_SUBSET.txt, 1 means present, 0 hard to see, and -1 absent."""
    lists = _lists(folders, "main")
    subsets = [stem for stem in lists if not any(stem.endswith(f"_{other}") for other in lists)]
    tags: dict[str, list[str]] = defaultdict(list)
    for stem, file in lists.items():
        if subset := next((subset for subset in subsets if stem.endswith(f"_{subset}")), None):
            for line in stripped_lines(file):
                photo, _, mark = line.rpartition(" ")
                if mark not in ("1", "0", "-1") or not photo:
                    raise InputError(f"{file}: the line '{line[:80]}' does not end in 1, 0 or -1; export it again")
                tags[photo.strip()] += [] if mark == "-1" else [stem.removesuffix(f"_{subset}")]
    return tags
