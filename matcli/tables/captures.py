"""Captures: the views of a sample that were taken together (thesis 2.4.3)."""

import re
from collections.abc import Iterable, Sequence

from matcli.errors import InputError
from matcli.io.content_hashes import PHOTO_HASHES
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_key
from matcli.tables.manifests import BLANK, COLOUR_ONLY, REGISTERED, is_yes
from matcli.tables.shards import shard_column

PER_VIEW_COLUMNS = ("view", "offset", "diff", REGISTERED)


def captures_of(rows: Sequence[Row]) -> list[list[int]]:
    """Return the row numbers of each capture, in the order of its views.

    Rows with no `capture` are grouped by their sample, and a row with neither stands alone. Raises InputError if the
    views of a capture differ in their label or split.
    """
    groups: dict[tuple[str, ...], list[int]] = {}
    for number, row in enumerate(rows):
        key = row.get("sample", ""), row.get("capture", "")
        groups.setdefault(key if any(key) else (str(number),), []).append(number)
    for members in groups.values():
        for column in ("label", "split"):
            if len({class_key(rows[number].get(column, "")) for number in members}) > 1:
                first = rows[members[0]]
                raise InputError(
                    f"the views of '{first.get('capture') or first['sample']}' differ in their {column}; "
                    "give each capture a name of its own"
                )
        members.sort(key=lambda number: _view_order(rows[number].get("view", "")))
    return list(groups.values())


def _view_order(view: str) -> tuple[float, list[str]]:
    """Return a sort key that orders numbers, such as angles, by value, and names as a file manager does."""
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", view):
        return float(view.replace(",", ".")), []
    return 0, [part.zfill(20) if part.isdecimal() else part.lower() for part in re.split(r"(\d+)", view)]


def view_window(members: Sequence[int], start: int, views: int) -> list[int]:
    """Return `views` consecutive members of a capture, from position `start`.

    A capture that has too few repeats its last view, which leaves a maximum over the views unchanged.
    """
    return [members[min(start + step, len(members) - 1)] for step in range(views)]


def covering_windows(members: Sequence[int], views: int) -> list[list[int]]:
    """Return windows of `views` members that together cover a capture. The last may overlap the one before it."""
    last_start = max(len(members) - views, 0)
    return [view_window(members, min(start, last_start), views) for start in range(0, len(members), views)]


def middle_views(members: list[int], views: int | None) -> list[int]:
    """Return the `views` members in the middle of a capture, or all of them if `views` is None."""
    if views is None:
        return members
    start = max(len(members) - views, 0) // 2
    return members[start : start + views]


def capture_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns of a table that has a row for each capture, given those of its views."""
    return [*(column for column in columns if column not in (*PER_VIEW_COLUMNS, "views")), "views"]


def capture_row(rows: Sequence[Row]) -> Row:
    """Return one row for a capture's rows. It is the first view's, with the number of views in `views`."""
    row = {key: value for key, value in rows[0].items() if key not in PER_VIEW_COLUMNS} | {"views": str(len(rows))}
    if PHOTO_HASHES in row:
        row[PHOTO_HASHES] = " ".join(view.get(PHOTO_HASHES, "") for view in rows)
    if COLOUR_ONLY in row:
        row[COLOUR_ONLY] = "yes" if all(is_yes(view, COLOUR_ONLY) for view in rows) else "no"
    if not all(view.get(BLANK) for view in rows):
        row.pop(BLANK, None)
    if column := shard_column(row):
        row[column] = min((view[column] for view in rows), key=int)
    return row
