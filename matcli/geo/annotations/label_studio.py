"""Label Studio's own exports: JSON, with a list of tasks, and JSON-MIN and CSV, with a flat record for each annotation.

Their coordinates are percentages of the photo's width and height.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from matcli.errors import InputError, listing
from matcli.geo.annotations.bitmaps import from_brush
from matcli.geo.annotations.recognition import LABEL_COLUMNS
from matcli.geo.annotations.records import (
    Annotation,
    Bitmap,
    Region,
    box,
    ellipse,
    local_path,
    ring,
    rotated,
    stated_shape,
    text,
)
from matcli.io.kinds import has_photo_suffix
from matcli.tables.manifests import SPLITS, split_name

Record = dict[str, Any]

_GEOMETRY_KEYS = ("points", "rle", "x", "vertices", "imageDataURL")
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history")


def read_tasks(tasks: Iterable[Record]) -> Iterator[Annotation]:
    """Yield each task's annotations. Cancelled ones and predictions do not count, and a ground truth counts alone."""
    for task in tasks:
        submitted = task.get("annotations", task.get("completions")) or []
        finished = [one for one in submitted if not (one.get("was_cancelled") or one.get("skipped"))]
        for annotation in [one for one in finished if one.get("ground_truth")] or finished or [{}]:
            results = (result for result in annotation.get("result") or [] if "value" in result)
            yield _annotation(task["data"], (result | result["value"] for result in results))


def read_flat_records(records: Sequence[Record], name: str) -> Iterator[Annotation]:
    """Yield the annotation in each record, which has the task's data and each control's answer side by side."""
    choice_key = _choice_key(records, name)
    for record in records:
        values = list(_structured_values(record))
        if record.get("annotation_id") and isinstance(choice := record.get(choice_key), str) and choice:
            values.append({"choices": [choice]})
        yield _annotation(record, values)


def _structured_values(record: Record) -> Iterator[Record]:
    """Yield a flat record's regions and multiple choices."""
    for key, answer in record.items():
        if key not in _BOOKKEEPING:
            yield from (
                value for value in (answer if isinstance(answer, list) else [answer]) if isinstance(value, dict)
            )


def _choice_key(records: Sequence[Record], name: str) -> str:
    """Return the key of the single choices, which are plain text just as the task's own data is."""
    if any(_is_region(value) for record in records for value in _structured_values(record)):
        return ""
    keys = {
        key: None
        for record in records
        for key, value in record.items()
        if isinstance(value, str) and value and not has_photo_suffix(local_path(value))
    }
    candidates = [key for key in keys if key not in (*_BOOKKEEPING, "image", "split")]
    usual = [key for key in candidates if key.lower() in LABEL_COLUMNS]
    if len(usual or candidates) > 1:
        raise InputError(f"{name}: the classes could be in any of {listing(usual or candidates)}; export it as JSON")
    return next(iter(usual or candidates), "")


def _annotation(data: Record, values: Iterable[Record]) -> Annotation:
    photo = Annotation(_photo_name(data))
    if split_name(str(data.get("split"))) in SPLITS:
        photo.subset = data["split"]
    unnamed = []  # A region comes once for each control that describes it, and only one of those has its class.
    named = set()
    for value in values:
        if not _is_region(value):
            photo.tags += map(text, value.get("choices", []))
            photo.tags += (text(branch[-1]) for branch in value.get("taxonomy", []))
        elif labels := [text(label) for key in value if key.endswith("labels") for label in value[key]]:
            named.add(value.get("id"))
            _add_region(photo, labels, value)
        else:
            unnamed.append(value.get("id"))
    photo.unread += ["regions without a class"] * len(set(unnamed) - named)
    return photo


def _photo_name(data: Record) -> str:
    """Return the path or URL of a task's photo: its `image` field, or else the one field that names a photo file."""
    if isinstance(data.get("image"), str):
        return text(data["image"])
    names = {value for value in data.values() if isinstance(value, str) and has_photo_suffix(local_path(value))}
    if len(names) != 1:
        raise ValueError(f"a task has {len(names) or 'no'} photos, and one is needed")
    return names.pop()


def _is_region(value: Record) -> bool:
    return any(key in value for key in _GEOMETRY_KEYS)


def _add_region(photo: Annotation, labels: Sequence[str], value: Record) -> None:
    shape = photo.shape = stated_shape(value["original_height"], value["original_width"])
    if not shape:
        raise ValueError(f"a region of {photo.name} has no original_width and original_height")
    label = labels[0]
    if len(labels) > 1:
        label = ""
        photo.unread.append("regions with several classes")

    def pixels(x: float, y: float) -> tuple[float, float]:
        return float(x) * shape[1] / 100, float(y) * shape[0] / 100

    if "rle" in value:
        photo.regions.append(Region(label, Bitmap(partial(from_brush, bytes(list(value["rle"])), shape))))
    elif "points" in value:
        photo.regions.append(Region(label, [ring(chain.from_iterable(pixels(x, y) for x, y in value["points"]))]))
    elif "radiusX" in value or "height" in value:
        # This is an ellipse's centre or a rectangle's first corner, and each turns around it.
        x, y = pixels(value["x"], value["y"])
        if is_box := "radiusX" not in value:
            width, height = pixels(value["width"], value["height"])
            corners = box(x, y, x + width, y + height)
        else:
            corners = ellipse(x, y, *pixels(value["radiusX"], value["radiusY"]))
        photo.regions.append(Region(label, [rotated(corners, float(value.get("rotation") or 0), x, y)], is_box))
    else:
        photo.unread.append("points" if "x" in value else "vector and bitmask regions")
