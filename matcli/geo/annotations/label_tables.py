"""CSV tables from other tools: a class in a column, a column for each class, a box in each row, or Label Studio's."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from matcli.errors import InputError
from matcli.geo.annotations.label_studio import read_flat_records
from matcli.geo.annotations.recognition import (
    BOX_COLUMNS,
    LABEL_COLUMNS,
    MASK_ENDING,
    PHOTO_COLUMNS,
    PIXEL_VALUE,
    ROBOFLOW_TABLE,
    UNLABELLED_CLASS,
    table_rows,
)
from matcli.geo.annotations.records import Annotation, Region, box, stated_shape
from matcli.io.folders import list_folder
from matcli.tables.csv_tables import Row, finite_number
from matcli.tables.labels import class_key
from matcli.tables.manifests import KNOWN_COLUMNS

_FLAGS = {"false": False, "true": True}


def read_label_table(path: Path, name: str) -> list[Annotation]:
    """Return an annotation for each row of a table, or for each photo if the rows are boxes."""
    columns, stream = table_rows(path, name)
    rows = list(stream)
    if PIXEL_VALUE in columns:
        return list(_photos_with_masks(path.parent, name))
    if {"annotation_id", "annotator"} <= set(columns):
        records = [{column: _json_or_text(cell) for column, cell in row.items()} for row in rows]
        return list(read_flat_records(records, name))
    photo_column = next((column for column in PHOTO_COLUMNS if column in columns), "path")
    others = [column for column in columns if column != photo_column]
    for row in rows:
        if not row[photo_column]:
            cells = ",".join(row.values())[:80]
            raise InputError(f"{name}: the row '{cells}' has no {photo_column}; fill it in or delete the row")
    if path.name.lower() == ROBOFLOW_TABLE and not _is_plain_label(others):
        return [_one_hot(row, photo_column, others, name) for row in rows]
    if label_column := next((column for column in LABEL_COLUMNS if column in others), None):
        if set(BOX_COLUMNS) <= set(columns):
            return _boxes(rows, photo_column, label_column)
        return _named_classes(rows, photo_column, label_column)
    classes = [column for column in others if column not in KNOWN_COLUMNS]
    if len(classes) > 1 and all(_flag(row[column]) is not None for row in rows for column in classes):
        return [_one_hot(row, photo_column, classes, name) for row in rows]
    return [Annotation(row.pop(photo_column), columns=row) for row in rows]


def _is_plain_label(columns: Sequence[str]) -> bool:
    return len(columns) == 1 and columns[0] in LABEL_COLUMNS


def _json_or_text(cell: str) -> Any:
    if cell.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell)
    if cell.startswith(('[{"', '{"')):
        raise ValueError("the JSON in a cell is cut off")
    return cell


def _flag(cell: str) -> bool | None:
    """Return whether a cell of a one-hot table is set, or None if it is neither 0 nor 1."""
    if cell in ("0", "1"):
        return cell == "1"
    number = finite_number(cell)
    return bool(number) if number in (0, 1) else _FLAGS.get(cell.strip().lower())


def _one_hot(row: Row, photo_column: str, classes: Sequence[str], name: str) -> Annotation:
    """Return the annotation in a row that has 1 under each of its photo's classes."""
    photo = Annotation(row.pop(photo_column), columns=row)
    for label in classes:
        if (is_set := _flag(cell := row.pop(label))) is None:
            raise InputError(f"{name}: the row of {photo.name} has '{cell}' under '{label}'; write 0 or 1")
        if is_set and class_key(label) != UNLABELLED_CLASS:
            photo.tags.append(label)
    return photo


def _named_classes(rows: Sequence[Row], photo_column: str, label_column: str) -> list[Annotation]:
    """Return an annotation for each row. A cell such as `brick;wood` lists classes if one of them also stands alone."""
    cells = {class_key(row[label_column]) for row in rows} - {""}

    def tags(cell: str) -> list[str]:
        parts = [part.strip(" '\"") for part in re.split("[;,|]", cell.removeprefix("[").removesuffix("]"))]
        is_list = cell.startswith("[") and cell.endswith("]")
        is_joined = len(parts) > 1 and any(class_key(part) in cells for part in parts)
        return list(filter(None, parts if is_list or is_joined else [cell]))

    return [Annotation(row.pop(photo_column), tags=tags(row.pop(label_column)), columns=row) for row in rows]


def _boxes(rows: Sequence[Row], photo_column: str, label_column: str) -> list[Annotation]:
    """Return an annotation for each photo of a table that has a row for each box."""
    photos: dict[str, Annotation] = {}
    for row in rows:
        shape = stated_shape(row.get("height"), row.get("width"))
        columns: Row = {column: row[column] for column in ("sample", "split") if column in row}
        photo = photos.setdefault(row[photo_column], Annotation(row[photo_column], shape, columns=columns))
        if row[label_column]:
            sides = (float(row[side].replace(",", ".")) for side in BOX_COLUMNS)
            photo.regions.append(Region(row[label_column], [box(*sides)], is_box=True))
    return list(photos.values())


def _photos_with_masks(folder: Path, name: str) -> Iterator[Annotation]:
    """Yield the photos of Roboflow's export of semantic masks, whose table only names the classes."""
    files = list_folder(folder)[0]
    masks = {file.removesuffix(MASK_ENDING): file for file in files if file.endswith(MASK_ENDING)}
    if not masks:
        raise InputError(f"{name}: names the classes of masks, but no *{MASK_ENDING} lies beside it; unpack it again")
    for file in files:
        if not file.endswith(MASK_ENDING):
            yield Annotation(file, columns={"mask": masks.pop(Path(file).stem, "")})
    yield from (Annotation(stem, columns={"mask": mask}) for stem, mask in masks.items())  # These will be missed.
