"""Manifests: tables with a row for each photo, and how they are read, written and joined.

In memory every path is absolute. In a file it is relative to the file's folder.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TextIO

from matcli.errors import InputError, listing
from matcli.hashing import short_hash
from matcli.io.kinds import has_photo_suffix
from matcli.io.locations import Location, absolute_virtual, display_name, is_plain_file, is_virtual, real_path
from matcli.tables.csv_tables import Row, decoded_lines, open_text, read_table, write_table

PATH_COLUMNS = ("path", "offset", "diff", "mask", "dsm", "superpixels", "anghist")

# These columns hold yes or no.
REGISTERED = "registered"
COLOUR_ONLY = "colour_only"
TRAINED_ON = "trained_on"
SIMULATED = "simulated"
NOVEL = "novel"
FLAG_COLUMNS = (REGISTERED, COLOUR_ONLY, TRAINED_ON, SIMULATED)

KNOWN_COLUMNS = frozenset(
    {*PATH_COLUMNS, *FLAG_COLUMNS, "label", "sample", "capture", "view", "bits", "split", "pred", "prob"}
)
BLANK = "blank_photo"  # The key under which a row says that its photo shows nothing. It is not a column.
SPLITS = ("train", "val", "test")
MAX_ROWS = 10_000_000
_SPLIT_SPELLINGS = {"training": "train", "testing": "test", "valid": "val", "validate": "val", "validation": "val"}

_cached_realpath = lru_cache(maxsize=256)(os.path.realpath)  # Neighbouring rows mostly share their folder.


@dataclass(frozen=True)
class Manifest:
    """A table whose rows are read afresh on every pass, so that a long one costs no memory.

    Attributes:
        name: What messages call the table.
        columns: The names of the columns, in order.
        rows: A function that starts a pass over the rows. Iterating over the manifest calls it.
    """

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.rows()


def is_yes(row: Row, column: str) -> bool:
    """Return whether a flag is set, as matcli writes it or as a spreadsheet saves it again."""
    return row.get(column, "").lower() in ("yes", "true", "1")


def split_name(text: str) -> str:
    """Return a split's name in lower case and in its usual spelling, so that `Validation` is `val`."""
    return _SPLIT_SPELLINGS.get(text.lower(), text.lower())


def is_misspelling(word: str, known: Collection[str]) -> bool:
    """Return whether a word is none of the `known` ones, but is one with a letter added or dropped, or reordered."""
    word = word.lower()
    if word in known:
        return False
    return any(
        correct in _with_a_letter_dropped(word)
        or sorted(correct) == sorted(word)
        or (len(correct) > 3 and word in _with_a_letter_dropped(correct))
        for correct in known
    )


def _with_a_letter_dropped(word: str) -> set[str]:
    return {word[:place] + word[place + 1 :] for place in range(len(word))}


def absolute(path: Location, base: Location = ".") -> str:
    """Return the absolute path of a file that is named relative to `base`.

    Its folder is resolved, so that `..` and links mean the same from anywhere. A linked photo keeps its own name.
    """
    if is_virtual(path, base):
        return absolute_virtual(os.fspath(path), base)
    folder, name = os.path.split(os.path.join(base, path))  # noqa: PTH118 - pathlib is slow on a million rows
    # A relative folder is not cached, since the working directory may change.
    real_folder = _cached_realpath(folder) if os.path.isabs(folder) else os.path.realpath(folder)  # noqa: PTH117
    return os.path.join(real_folder, name)  # noqa: PTH118


def base_folder(location: Location | None) -> Path | None:
    """Return the folder that a table's paths are relative to, or None for a pipe."""
    return real_path(location).parent if location is not None and is_plain_file(location) else None


def read_manifest(path: Path, source: Location, required: Collection[str] = ("path",)) -> Manifest:
    """Return the manifest, or the list of photo paths, at `path`, which holds the content of `source`."""
    name, base = display_name(source), base_folder(source) or Path.cwd()

    def rows() -> Iterator[Row]:
        with open_text(path) as stream:
            yield from parse_manifest(stream, name, base, required)[1]

    _check_length(path, name)
    with open_text(path) as stream:
        return Manifest(name, parse_manifest(stream, name, base, required)[0], rows)


def parse_manifest(
    stream: TextIO, name: str, base: Path, required: Collection[str] = ("path",)
) -> tuple[list[str], Iterator[Row]]:
    """Return the columns and the rows of a manifest or a list of paths, which are relative to `base`.

    It reads no further than the row that is asked for, so it can follow a live pipe.
    """
    lines = decoded_lines(stream, name)
    first_lines = []
    for line in lines:
        first_lines.append(line)
        if line.strip():
            break
    else:
        raise InputError(f"{name}: is empty; give it at least one photo")
    lines = chain(first_lines, lines)
    is_path_list = "path" in required and has_photo_suffix(line.strip().strip('"'))
    if is_path_list:
        columns = ["path"]
        rows: Iterator[Row] = ({"path": text} for line in lines if (text := line.strip().strip('"')))
    else:
        columns, rows = read_table(lines, name, required, KNOWN_COLUMNS)
    if "class" in (lower := {column.lower(): column for column in columns}) and not {"label", "mask"} & set(columns):
        columns = [*columns, "label"]
        rows = (row | {"label": row[lower["class"]].strip()} for row in rows)
    lookalike = None
    if "split" not in columns:
        lookalike = next((column for column in columns if is_misspelling(column, ["split"])), None)
    return columns, (normalised(row, name, base, lookalike) for row in rows)


def _check_length(path: Path, name: str) -> None:
    """Raise InputError if a file has more than `MAX_ROWS` lines."""
    lines = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 22):
            lines += block.count(b"\n") or block.count(b"\r")
            if lines > MAX_ROWS:
                raise InputError(f"{name}: is past the limit of {MAX_ROWS:,} rows; cut it into several")


def normalised(row: Row, name: str, base: Path, lookalike: str | None = None) -> Row:
    """Check a row, make its paths absolute and respell its split. `lookalike` is a column named almost `split`."""
    if lookalike and split_name(row[lookalike].strip()) in SPLITS:
        raise InputError(f"{name}: its column '{lookalike}' holds a split, which would be ignored; name it 'split'")
    if row.get("path") == "":
        raise InputError(f"{name}: the row '{','.join(row.values())[:80]}' has no path; fill it in or delete the row")
    for column in PATH_COLUMNS:
        if row.get(column):
            row[column] = absolute(row[column].replace("\\", "/"), base)
    if "split" in row:
        row["split"] = split_name(row["split"])
    return row


def write_manifest(scratch: Path, target: Location | None, columns: list[str], rows: Iterable[Row]) -> None:
    """Write to `scratch` the table that will become `target`."""
    with scratch.open("w", encoding="utf-8", newline="") as stream:
        base = base_folder(target)
        write_table(stream, columns, (rebased(row, base) for row in rows) if base else rows)


def rebased(row: Row, base: Path) -> Row:
    """Return the row with its paths relative to `base`."""
    paths = [
        column for column in PATH_COLUMNS if row.get(column, "").startswith(os.sep) and not is_virtual(row[column])
    ]
    return row | {column: os.path.relpath(row[column], base) for column in paths}


def join_manifests(parts: Sequence[Manifest]) -> Manifest:
    """Return one manifest with the rows of all the parts, in order, and every column that any of them has."""
    columns = list(dict.fromkeys(column for part in parts for column in part.columns))
    return Manifest(listing((part.name for part in parts), 2), columns, lambda: chain.from_iterable(parts))


def with_bits(manifest: Manifest, bits: int | None) -> Manifest:
    """Return the manifest with `--bits` in its column `bits`, which carries it on to later stages."""
    if bits is None:
        return manifest
    columns = list(dict.fromkeys([*manifest.columns, "bits"]))
    return Manifest(manifest.name, columns, lambda: (row | {"bits": str(bits)} for row in manifest))


def files_read(locations: Iterable[Location | None], manifest: Manifest) -> Iterator[Location | None]:
    """Yield the `locations` and every file that the manifest lists. An output must replace none of them."""
    cells = ((column, row.get(column)) for row in manifest for column in PATH_COLUMNS)
    return chain(locations, (file_of_mask(cell) if cell and column == "mask" else cell for column, cell in cells))


def file_of_mask(cell: str) -> str:
    """Return the file in a `mask` cell. After a `#`, the cell may go on to name one photo's outlines in that file."""
    file = cell.rpartition("#")[0]
    return file if file and Path(file).is_file() and not Path(cell).exists() else cell


def rows_digest(rows: Iterable[Row]) -> str:
    """Return a hash of the rows' content and order."""
    return short_hash(ascii(row).encode() for row in rows)
