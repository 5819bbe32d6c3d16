"""The GTOS layout: color_imgs/<exposure>_sample<surface>_<capture>/, with the classes and folds in labels/."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.io.folders import list_folder, subfolders
from matcli.progress import log
from matcli.tables.csv_tables import Row, decoded_lines, open_text

# Each pairing tells whether a view is a base view, whose offset view is the next one. GTOS does not say which views
# are pairs; even-odd fits its capture program.
PAIRINGS = {
    "even-odd": lambda view: view % 2 == 0,
    "odd-even": lambda view: view % 2 == 1,
    "next": lambda view: True,
    "none": lambda view: False,
}
_FOLDER = re.compile(r"([hln])_sample_?(\d+)_(\d+)")
_VIEW = re.compile(r"_i(\d+)", re.IGNORECASE)
_LIST = re.compile(r"(train|test)(?:list)?0*(\d+)\.txt", re.IGNORECASE)
_EXPOSURES = {"h": "high", "l": "low", "n": "normal"}


@dataclass(frozen=True)
class GtosOptions:
    """The options of `index` that only the GTOS layout has.

    Attributes:
        pairing: Which views are pairs, as a key of `PAIRINGS`.
        stored_diffs: Give each view the data set's own differential image as `diff`, in place of an `offset`.
    """

    pairing: str = "even-odd"
    stored_diffs: bool = False


def colour_folder(root: Path) -> Path | None:
    """Return the folder of colour images, under either of its names, or None if `root` has none."""
    folders = subfolders(root)
    return folders.get("color_imgs") or folders.get("jpegs_256")


def gtos_rows(root: Path, fold: int | None, options: GtosOptions) -> list[Row]:
    """Return the rows of all the captures that the lists name. With `fold`, the rows have that fold's split."""
    folders = subfolders(root)
    colours = colour_folder(root)
    differences = folders.get("diff_imgs") or folders.get("diff_256")
    if colours is None or "labels" not in folders or (options.stored_diffs and differences is None):
        needed = "color_imgs/, labels/ or diff_imgs/" if options.stored_diffs else "color_imgs/, labels/"
        raise InputError(f"{root}: lacks {needed}; check --layout")
    labels, sides = _read_lists(folders["labels"], fold)
    captures = subfolders(colours.resolve())
    difference_folders = subfolders(differences.resolve()) if differences else {}

    listed = sides if fold else labels
    if absent := sorted(listed.keys() - captures.keys()):
        log.warning(f"{len(absent)} listed folders are missing: {listing(absent, 3)}")
    if unlisted := sorted(captures.keys() - listed.keys()):
        log.info(f"left out {len(unlisted)} folders that the lists do not name, such as {unlisted[0]}")

    rows: list[Row] = []
    for key in sorted(captures.keys() & listed.keys()):
        shared = {"label": labels[key], **_capture_cells(captures[key])}
        if fold:
            shared["split"] = sides[key]
        if options.stored_diffs:
            rows += _rows_with_differences(captures[key], shared, difference_folders.get(key))
        else:
            rows += _rows_with_offsets(captures[key], shared, options.pairing)
    return rows


def _capture_cells(folder: Path) -> Row:
    """Return the sample, the capture and the exposure that a folder's name gives."""
    found = _FOLDER.fullmatch(folder.name.lower())
    if not found:
        raise InputError(f"{folder}: is not named like n_sample016_01, so its surface is unknown; rename it")
    return {"sample": f"sample{int(found[2]):03}", "capture": folder.name, "exposure": _EXPOSURES[found[1]]}


def _rows_with_offsets(folder: Path, shared: Row, pairing: str) -> Iterator[Row]:
    """Yield a row for each view of a capture, except for the views that serve only as another's offset."""
    views = _views(folder)
    names = dict(views)
    is_base = PAIRINGS[pairing]
    for view, name in sorted(views):
        row = {"path": str(folder / name), **shared, "view": str(view)}
        if is_base(view) and view + 1 in names:
            yield row | {"offset": str(folder / names[view + 1])}
        elif not (is_base(view - 1) and view - 1 in names):
            yield row | {"offset": ""}


def _rows_with_differences(folder: Path, shared: Row, difference_folder: Path | None) -> Iterator[Row]:
    """Yield a row for each view of a capture, with the differential image of the same name if there is one."""
    differences = {}
    if difference_folder:
        differences = {name: str(difference_folder / name) for name in list_folder(difference_folder)[0]}
    for view, name in sorted(_views(folder)):
        yield {"path": str(folder / name), **shared, "view": str(view), "diff": differences.get(name, "")}


def _views(folder: Path) -> list[tuple[int, str]]:
    """Return the view number and the file name of each photo in a capture's folder."""
    return [(int(found[1]), name) for name in list_folder(folder)[0] if (found := _VIEW.search(name))]


def _read_lists(folder: Path, fold: int | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the class of each capture, and its side in `fold`, both by the folder's name in lower case."""
    labels = {}
    sides = {}
    for name in list_folder(folder, lambda name: bool(_LIST.fullmatch(name)))[0]:
        side, number = _LIST.findall(name)[0]
        with open_text(folder / name) as lines:
            for line in filter(str.strip, decoded_lines(lines, str(folder / name))):
                label, _, capture = line.split()[0].replace("\\", "/").lower().partition("/")
                labels[capture] = line.strip()[: len(label)]  # In its own letter case.
                if int(number) == fold:
                    sides[capture] = side.lower()
    if not labels or (fold and len(set(sides.values())) < 2):
        raise InputError(f"{folder}: has no train{fold or 1}.txt and test{fold or 1}.txt; check --fold")
    return labels, sides
