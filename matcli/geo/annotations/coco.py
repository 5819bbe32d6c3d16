"""COCO JSON: one file with lists of `images`, `categories` and `annotations`."""

from functools import partial
from typing import Any

import numpy as np

from matcli.geo.annotations.bitmaps import check_runs, coco_runs, from_runs
from matcli.geo.annotations.records import Annotation, Bitmap, Region, box, ring, stated_shape, text
from matcli.tiles import Shape


def read_coco(content: dict[str, Any]) -> list[Annotation]:
    """Return each image of a parsed COCO file as an `Annotation` that holds its labelled regions."""
    classes = _by_id(content.get("categories", []), "categories")
    info = content.get("info")
    # Label Studio multiplies percentages of the upright photo by the size that is stored in the file.
    is_stretched = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    photos = {
        key: Annotation(
            text(image["file_name"]), stated_shape(image.get("height"), image.get("width")), is_stretched=is_stretched
        )
        for key, image in _by_id(content["images"], "images").items()
    }
    for entry in content.get("annotations", []):
        photo = _entry_of(photos, entry, "image_id")
        if "segments_info" in entry:
            photo.unread.append("panoptic masks")
        elif "caption" not in entry:
            _add(photo, text(_entry_of(classes, entry, "category_id")["name"]), entry)
    return list(photos.values())


def _by_id(entries: list[dict[str, Any]], plural: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two {plural} have the id {entry['id']}")
    return found


def _entry_of[Entry](entries: dict[str, Entry], annotation: dict[str, Any], key: str) -> Entry:
    """Return the image or the category whose id an annotation has under `key`."""
    if (wanted := str(annotation[key])) not in entries:
        raise ValueError(f"an annotation has the {key} {wanted:.40}, which the file does not list")
    return entries[wanted]


def _add(photo: Annotation, label: str, entry: dict[str, Any]) -> None:
    """Add an entry of `annotations` to its photo: as an outline if it has one, or else as a box, or else as a tag."""
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, dict):
        photo.regions.append(Region(label, _bitmap(photo, segmentation)))
    elif segmentation and any(segmentation):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        photo.regions.append(Region(label, list(map(ring, polygons))))
    elif entry.get("bbox"):
        left, top, width, height = map(float, entry["bbox"])
        photo.regions.append(Region(label, [box(left, top, left + width, top + height)], is_box=True))
    elif "keypoints" in entry:
        photo.unread.append("points")
    else:
        photo.tags.append(label)


def _bitmap(photo: Annotation, encoded: dict[str, Any]) -> Bitmap:
    """Check a run-length mask, which covers its whole photo and runs down the columns."""
    height, width = map(int, encoded["size"])
    photo.shape = photo.shape or (height, width)
    if photo.shape != (height, width):
        raise ValueError(f"a mask of {photo.name} has {width} x {height} pixels, unlike that image")
    check_runs(_runs(encoded["counts"]), photo.shape)
    return Bitmap(partial(_decode, encoded["counts"], photo.shape))


def _runs(counts: str | list[int]) -> list[int]:
    return coco_runs(counts).tolist() if isinstance(counts, str) else list(map(int, counts))


def _decode(counts: str | list[int], shape: Shape) -> np.ndarray:
    return from_runs(_runs(counts), shape, by_column=True)
