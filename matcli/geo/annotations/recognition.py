"""Telling a labelling tool's export from other files by its start, so that one which is cut off is still known."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from matcli.errors import InputError
from matcli.tables.csv_tables import Row, decoded_lines, open_text, read_table
from matcli.tables.manifests import KNOWN_COLUMNS

# The names that other tools give to these columns. Where a table has several, the first in this order counts.
PHOTO_COLUMNS = (
    *("filepath", "file_path", "image_path", "filename", "file_name", "file name"),
    *("image", "image_name", "file", "img", "photo", "image_id"),
)
LABEL_COLUMNS = ("label", "class_name", "class", "category", "labels", "choice", "material")
BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
PIXEL_VALUE = "pixel value"  # The first column of the table that names the classes in Roboflow's mask pictures.
ROBOFLOW_TABLE = "_classes.csv"
MASK_ENDING = "_mask.png"  # Roboflow puts this in place of a photo's suffix.
UNLABELLED_CLASS = "unlabeled"  # Roboflow's class for photos that have none.
# LabelMe keeps arrays in SegmentationClass, and the pictures in the first of these.
VOC_MASK_FOLDERS = ("segmentationclasspng", "segmentationclass")
EXPORT_SUFFIXES = (".json", ".xml", ".csv")

_HEAD_BYTES = 1 << 18
_USUAL_NAME = re.compile(r"_classes\.csv|_annotations\.(coco\.json|csv)|instances_.+\.json", re.IGNORECASE)
_XML_START = re.compile(rb"\W*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<annotations?[\s>]", re.DOTALL)
# A JSON file is an export if it has all the keys of one of these groups.
_JSON_KEYS = (
    (b"images", b"file_name"),
    (b"annotations", b"image_id"),
    (b"shapes", b"flags"),
    (b"shapes", b"imagePath"),
    (b"annotations", b"result"),
    (b"annotations", b"data", b"predictions"),
    (b"completions", b"result"),
    (b"annotation_id", b"annotator"),
)


def is_drawn_export(path: Path) -> bool:
    """Return whether a file starts like the JSON or the XML of a labelling tool."""
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if _XML_START.match(head):
        return True
    is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    is_geojson = b'"geometry"' in head and b'"Feature"' in head
    return is_json and not is_geojson and any(all(b'"%s"' % key in head for key in keys) for keys in _JSON_KEYS)


def table_rows(path: Path, name: str) -> tuple[list[str], Iterator[Row]]:
    """Return the columns and the rows of a table that lists photos under any of the usual names."""
    first_columns = ("path", PIXEL_VALUE, *PHOTO_COLUMNS)
    known = {*KNOWN_COLUMNS, *first_columns, *LABEL_COLUMNS, *BOX_COLUMNS}

    def lines() -> Iterator[str]:
        with open_text(path) as stream:
            yield from decoded_lines(stream, name)

    return read_table(lines(), name, (), known, one_of=first_columns)


def foreign_columns(path: Path) -> list[str]:
    """Return the columns of a table that another tool wrote. A manifest, or any other file, gives none."""
    with suppress(InputError):
        columns, rows = table_rows(path, str(path))
        has_class_called_path = not set(PHOTO_COLUMNS).isdisjoint(columns) and next(rows, {}).get("path") in ("0", "1")
        lists_boxes = {"class", *BOX_COLUMNS} <= set(columns) and "label" not in columns
        if "path" not in columns or has_class_called_path or lists_boxes:
            return columns
    return []


def holds_labels(path: Path) -> bool:
    """Return whether a file that lies among photos is an export with their labels."""
    if _USUAL_NAME.fullmatch(path.name):
        return True
    with suppress(OSError):
        if path.suffix.lower() != ".csv":
            return is_drawn_export(path)
        return not {*LABEL_COLUMNS, "annotation_id"}.isdisjoint(foreign_columns(path))
    return False
