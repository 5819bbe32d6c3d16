"""Reading a labelling tool's JSON, XML or CSV file, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from matcli.errors import InputError, first_line
from matcli.geo.annotations.coco import read_coco
from matcli.geo.annotations.cvat import read_cvat
from matcli.geo.annotations.label_studio import read_flat_records, read_tasks
from matcli.geo.annotations.label_tables import read_label_table
from matcli.geo.annotations.labelme import read_labelme
from matcli.geo.annotations.recognition import is_drawn_export
from matcli.geo.annotations.records import Annotation
from matcli.geo.annotations.voc import read_voc
from matcli.io.kinds import kind_of
from matcli.io.protection import note_read
from matcli.io.streams import read_json


def read_annotations(path: Path, name: str) -> list[Annotation] | None:
    """Return the annotations in a file that messages call `name`, or None if it is JSON or XML of another kind."""
    note_read([path])
    suffix = path.suffix.lower()
    with reporting_damage(name):
        if suffix == ".json" or (suffix != ".xml" and kind_of(path) == "json"):
            return _read_json_export(path, name)
        if suffix == ".xml" or is_drawn_export(path):
            return _read_xml_export(path, name)
        return read_label_table(path, name)


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turn the errors that a missing or impossible value causes in a reader into InputError."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{name}: is damaged (an entry lacks {error}); export it again") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{name}: is damaged ({first_line(error)}); export it again") from error


def _read_json_export(path: Path, name: str) -> list[Annotation] | None:
    content = read_json(path, name)
    if isinstance(content, dict):
        if "shapes" in content and {"imagePath", "flags"} & set(content):
            return [read_labelme(content, path.stem)]
        if {"data", "annotations"} <= set(content):
            return list(read_tasks([content]))
        if "annotations" in content or {"images", "categories"} <= set(content):
            return read_coco(content)
    elif isinstance(content, list) and content and isinstance(content[0], dict):
        if "data" in content[0] and {"annotations", "completions"} & set(content[0]):
            return list(read_tasks(content))
        if "annotation_id" in content[0]:
            return list(read_flat_records(content, name))
    return None


def _read_xml_export(path: Path, name: str) -> list[Annotation] | None:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f"{name}: is not valid XML ({first_line(error)}); export it again") from error
    if root.tag == "annotation":
        return [read_voc(root, path.stem)]
    if root.tag != "annotations":
        return None
    if root.find("track") is not None:
        raise InputError(f"{name}: has the tracks of a video; export it as 'CVAT for images', with the images")
    return read_cvat(root)
