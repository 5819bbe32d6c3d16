"""LabelMe: a JSON file for each photo, with its `shapes` and its `flags`."""

import math
from functools import partial
from itertools import chain
from typing import Any

from matcli.geo.annotations.bitmaps import from_png
from matcli.geo.annotations.records import (
    BACKGROUND,
    Annotation,
    Bitmap,
    Region,
    box,
    ellipse,
    ring,
    stated_shape,
    text,
)

# The two labels that LabelMe's own converters reserve.
_RESERVED_LABELS = {"__ignore__": "", "_background_": BACKGROUND}
_UNREAD = {"line": "lines", "linestrip": "lines", "point": "points", "points": "points"}


def read_labelme(content: dict[str, Any], stem: str) -> Annotation:
    """Return the annotation in a file whose own name, without the suffix, is `stem`."""
    shape = stated_shape(content.get("imageHeight"), content.get("imageWidth"))
    photo = Annotation(text(content["imagePath"]), shape, other_name=stem)
    flags = [class_name(flag) for flag, is_set in (content.get("flags") or {}).items() if is_set]
    photo.tags = flags if all(flags) else []
    for layer, drawn in enumerate(content["shapes"]):  # A later shape lies on top.
        kind = drawn.get("shape_type") or "polygon"
        label = class_name(drawn["label"])
        points = ring(chain.from_iterable(drawn["points"]))
        if kind in ("polygon", "oriented_rectangle"):
            photo.regions.append(Region(label, [points], kind != "polygon", layer))
        elif kind == "rectangle":
            xs, ys = points[::2], points[1::2]
            photo.regions.append(Region(label, [box(min(xs), min(ys), max(xs), max(ys))], True, layer))
        elif kind == "circle":
            radius = math.dist(points[:2], points[2:])
            photo.regions.append(Region(label, [ellipse(points[0], points[1], radius, radius)], layer=layer))
        elif kind == "mask":
            bitmap = Bitmap(partial(from_png, text(drawn["mask"])), round(points[1]), round(points[0]))
            photo.regions.append(Region(label, bitmap, layer=layer))
        else:
            photo.unread.append(_UNREAD.get(kind, f"shapes of the kind '{kind}'"))
    return photo


def class_name(label: Any) -> str:
    """Return the class that a label stands for, which is empty for pixels to ignore."""
    return _RESERVED_LABELS.get(label, text(label))
