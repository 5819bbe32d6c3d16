"""CVAT for images 1.1: one XML file with an `image` element for each photo."""

from array import array
from functools import partial
from xml.etree.ElementTree import Element

from matcli.geo.annotations.bitmaps import check_runs, from_runs
from matcli.geo.annotations.records import Annotation, Bitmap, Region, box, ellipse, ring, rotated, stated_shape, text
from matcli.tiles import Shape

_UNREAD = {"polyline": "lines", "points": "points", "cuboid": "cuboids", "skeleton": "skeletons"}


def read_cvat(root: Element) -> list[Annotation]:
    """Return each `<image>` of CVAT's XML as an `Annotation` that holds its tags and labelled regions."""
    # A project names each image's subset, and a task or a job has only one.
    subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    return [_annotation(image, subset) for image in root.iterfind("image")]


def _annotation(image: Element, subset: str) -> Annotation:
    shape = stated_shape(image.get("height"), image.get("width"))
    photo = Annotation(text(image.attrib["name"]), shape, subset=image.get("subset", subset))
    for element in image:
        if element.tag == "tag":
            photo.tags.append(text(element.attrib["label"]))
        elif element.tag in ("polygon", "mask", "ellipse", "box"):
            photo.regions.append(_region(element, shape))
        else:
            photo.unread.append(_UNREAD.get(element.tag, f"shapes of the kind '{element.tag}'"))
    return photo


def _region(element: Element, photo_shape: Shape | None) -> Region:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    label = text(element.attrib["label"])
    layer = int(element.get("z_order", 0))
    degrees = float(element.get("rotation", 0))
    if element.tag == "polygon":
        return Region(label, [ring(element.attrib["points"].replace(";", ",").split(","))], layer=layer)
    if element.tag == "mask":
        return Region(label, _bitmap(element, photo_shape), layer=layer)
    if element.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return Region(label, [rotated(ellipse(x, y, x_radius, y_radius), degrees, x, y)], layer=layer)
    left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
    corners = rotated(box(left, top, right, bottom), degrees, (left + right) / 2, (top + bottom) / 2)
    return Region(label, [corners], is_box=True, layer=layer)


def _bitmap(mask: Element, photo_shape: Shape | None) -> Bitmap:
    """Check a run-length mask, which covers its own bounding box and runs along the rows."""
    top, left, height, width = (int(mask.attrib[name]) for name in ("top", "left", "height", "width"))
    if not photo_shape or height > 2 * photo_shape[0] or width > 2 * photo_shape[1]:
        raise ValueError("a mask is far larger than its image")
    counts = array("q", map(int, mask.attrib["rle"].split(",")))
    check_runs(counts, (height, width))
    return Bitmap(partial(from_runs, counts, (height, width)), top, left)
