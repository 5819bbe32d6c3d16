"""The lists that `--classes` takes: names, each with an optional description."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from matcli.errors import InputError
from matcli.io.locations import Location, display_name, is_standard
from matcli.io.streams import seekable
from matcli.tables.csv_tables import decoded_lines, open_text, read_table
from matcli.tables.labels import MAX_CLASSES, class_key

type ClassList = Location | Sequence[str] | Mapping[str, str]
type Descriptions = dict[str, str]  # Each class's description by its name. It is empty if the name says enough.

_NAME_COLUMNS = ("name", "class", "label")
_FILE_SUFFIXES = (".txt", ".csv", ".tsv")
_MAX_LINES = 10 * MAX_CLASSES


def class_list_file(classes: ClassList | None) -> Location | None:
    """Return the file that holds a list, or None if the classes are written out."""
    if isinstance(classes, PathLike):
        return classes
    if not isinstance(classes, str):
        return None
    is_file_name = is_standard(classes) or classes.lower().endswith(_FILE_SUFFIXES)
    # A folder of photos may well have the name of a class.
    return classes if is_file_name or (Path(classes).exists() and not Path(classes).is_dir()) else None


def read_classes(classes: ClassList) -> Descriptions:
    """Return the classes in the order given.

    `classes` is a mapping of names to descriptions, a sequence of entries, entries parted by commas, or a file. An
    entry is `name` or `name: description`. A file has an entry on each line, or is a table with a column of names.
    """
    if file := class_list_file(classes):
        return _checked(_read_file(file), display_name(file))
    if isinstance(classes, Mapping):
        return _checked(classes.items(), "--classes")
    assert not isinstance(classes, PathLike)
    entries = classes.split(",") if isinstance(classes, str) else classes
    return _checked((_parsed(entry) for entry in entries if entry.strip()), "--classes")


def _parsed(entry: str) -> tuple[str, str]:
    name, _, description = entry.partition(":")
    return name, description


def _read_file(file: Location) -> list[tuple[str, str]]:
    """Return the name and the description of each class in a text file or a table."""
    name = display_name(file)
    lines = []
    with seekable(file) as path, open_text(path) as stream:
        for line in decoded_lines(stream, name):
            lines.append(line)
            if len(lines) > _MAX_LINES:
                raise InputError(f"{name}: is past the limit of {MAX_CLASSES} classes; give a list of class names")
    for column in _NAME_COLUMNS:
        try:
            _, rows = read_table(lines, name, [column], [*_NAME_COLUMNS, "description"])
        except InputError:  # There is no header with this column.
            continue
        return [(row[column], row.get("description", "")) for row in rows]
    # A spreadsheet puts quotes around a line with a comma, and separators after one beside an empty column.
    entries = [line.strip().rstrip(",;\t").strip('"') for line in lines]
    entries = [entry for entry in entries if entry and not entry.startswith("#")]
    for entry in entries:
        if set(_parsed(entry)[0]) & set(",;\t|"):
            raise InputError(
                f"{name}: cannot tell the class in the line '{entry[:60]}'; write each as 'name' or "
                "'name: description' on a line of its own, or add the header 'name,description'"
            )
    return [_parsed(entry) for entry in entries]


def _checked(entries: Iterable[tuple[str, str]], source: str) -> Descriptions:
    """Return the entries without spare spaces. Raises InputError for a missing or repeated name."""
    classes: Descriptions = {}
    keys = set()
    for name, description in entries:
        name = name.strip()
        if not name:
            raise InputError(f"{source}: the description '{description.strip()}' has no class; give it a name")
        if class_key(name) in keys:
            raise InputError(f"{source}: has the class '{name}' twice; keep one")
        keys.add(class_key(name))
        classes[name] = " ".join(description.split())
    if not classes:
        raise InputError(f"{source}: names no class; give some, such as asphalt,gravel,mud")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source}: has {len(classes)} classes, past the limit of {MAX_CLASSES}; give fewer")
    return classes
