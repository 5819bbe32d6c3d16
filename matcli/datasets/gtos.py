"""The GTOS layout: color_imgs/<exposure>_sample<surface>_<capture>/, with the classes and folds in labels/."""

import re
from collections.abc import Iterator
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.io.folders import contents, subfolders
from matcli.progress import log
from matcli.tables.csv_tables import Row, decoded_lines, open_text

# Whether a view is a base, whose partner is the view after it. GTOS does not say; the first fits its capture program.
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


def colour_folder(root: Path) -> Path | None:
    folders = subfolders(root)
    return folders.get("color_imgs") or folders.get("jpegs_256")


def gtos_rows(root: Path, fold: int | None, pairing: str, stored_diffs: bool) -> list[Row]:
    """A base view has its partner as `offset`. With `stored_diffs`, every view has the data set's own difference."""
    colours, folders = colour_folder(root), subfolders(root)
    stored = folders.get("diff_imgs") or folders.get("diff_256")
    if colours is None or "labels" not in folders or (stored_diffs and stored is None):
        raise InputError(f"{root}: lacks color_imgs/, labels/{' or diff_imgs/' * stored_diffs}; check --layout")
    labels, sides = _read_lists(folders["labels"], fold)
    captures, differences = subfolders(colours.resolve()), subfolders(stored.resolve()) if stored else {}
    listed = sides if fold else labels
    if absent := sorted(listed.keys() - captures.keys()):
        log.warning(f"{len(absent)} listed folders are missing: {listing(absent, 3)}")
    if unlisted := sorted(captures.keys() - listed.keys()):
        log.info(f"left out {len(unlisted)} folders that the lists do not name, such as {unlisted[0]}")
    rows = []
    for key in sorted(captures.keys() & listed.keys()):
        folder, parts = captures[key], _FOLDER.fullmatch(key)
        if not parts:
            raise InputError(f"{folder}: is not named like n_sample016_01, so its surface is unknown; rename it")
        shared = {"label": labels[key], "sample": f"sample{int(parts[2]):03}", "capture": folder.name}
        shared |= {"exposure": _EXPOSURES[parts[1]]} | ({"split": sides[key]} if fold else {})
        own = set(contents(differences[key])[0]) if stored_diffs and key in differences else set()
        for view, name, partner in _paired(folder, "none" if stored_diffs else pairing):
            row = {"path": str(folder / name), **shared, "view": str(view)}
            second = {"diff": str(differences[key] / name) if name in own else ""} if stored_diffs else {}
            rows.append(row | (second or {"offset": str(folder / partner) if partner else ""}))
    return rows


def _read_lists(folder: Path, fold: int | None) -> tuple[dict[str, str], dict[str, str]]:
    """Each folder's class, and its side in `fold`."""
    labels, sides = {}, {}
    for name in contents(folder, lambda name: bool(_LIST.fullmatch(name)))[0]:
        side, number = _LIST.findall(name)[0]
        with open_text(folder / name) as lines:
            for line in filter(str.strip, decoded_lines(lines, str(folder / name))):
                label, _, capture = line.split()[0].replace("\\", "/").lower().partition("/")
                labels[capture] = line.strip()[: len(label)]
                if int(number) == fold:
                    sides[capture] = side.lower()
    if not labels or (fold and len(set(sides.values())) < 2):
        raise InputError(f"{folder}: has no train{fold or 1}.txt and test{fold or 1}.txt; check --fold")
    return labels, sides


def _paired(folder: Path, pairing: str) -> Iterator[tuple[int, str, str | None]]:
    """Each view with its file and its partner's. A view that is only a partner gets no row."""
    names = [(int(found[1]), name) for name in contents(folder)[0] if (found := _VIEW.search(name))]
    files, is_base = dict(names), PAIRINGS[pairing]
    for view, name in sorted(names):
        if is_base(view) and view + 1 in files:
            yield view, name, files[view + 1]
        elif not (is_base(view - 1) and view - 1 in files):
            yield view, name, None
