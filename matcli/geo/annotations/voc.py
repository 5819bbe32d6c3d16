"""Pascal VOC's XML file for each photo, also with the polygons that Roboflow and the LabelMe web tool put in it."""

from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from matcli.geo.annotations.records import Annotation, Region, Ring, box, local_path, ring, stated_shape, text


def read_voc(root: Element, stem: str) -> Annotation:
    """Return the annotation in a file whose own name, without the suffix, is `stem`."""
    shape = stated_shape(root.findtext("size/height"), root.findtext("size/width"))
    shape = shape or stated_shape(root.findtext("imagesize/nrows"), root.findtext("imagesize/ncols"))
    stated = (root.findtext("filename") or "").strip()
    # VOC pairs files by their names. The name inside is out of date once they have been renamed.
    is_current = PurePosixPath(local_path(stated)).stem == stem
    photo = Annotation(stated, shape) if is_current else Annotation(stem, shape, other_name=stated)
    for thing in root.iterfind("object"):
        if thing.findtext("deleted", "").strip() == "1":
            continue
        label = text(thing.findtext("name"))
        if (polygon := thing.find("polygon")) is not None:
            is_box = thing.findtext("type", "").strip() == "bounding_box"
            photo.regions.append(Region(label, [_corners(polygon)], is_box))
        elif (bounds := thing.find("bndbox")) is not None:
            sides = (float(bounds.findtext(side, "")) for side in ("xmin", "ymin", "xmax", "ymax"))
            photo.regions.append(Region(label, [box(*sides)], is_box=True))
        else:
            photo.unread.append("objects without a box or a polygon" if thing.find("segm") is None else "mask files")
    return photo


def _corners(polygon: Element) -> Ring:
    """Return the coordinates in the elements x1, y1, x2 and so on, or in the x and y of each `pt`."""
    return ring(element.text for element in polygon.iter() if element.tag.rstrip("0123456789") in ("x", "y"))
