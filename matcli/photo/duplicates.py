"""Giving rows the signatures of their photos, and keeping near-duplicates together where no sample says to."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.near_duplicates import MIN_SIMILARITY_TO_GROUP, Match, NearDuplicateSearch
from matcli.imaging.signatures import MIN_PHOTO_SIDE, signature_of
from matcli.io.photos import read_photo
from matcli.photo.loading import bits_of
from matcli.progress import track
from matcli.tables.csv_tables import Row
from matcli.tables.disjoint_sets import DisjointSets
from matcli.tables.groups import NEAR_DUPLICATE_GROUP, group_names, has_sample
from matcli.tables.signatures import SIGNATURE, signature_array, signature_text
from matcli.threads import map_blocks

_MAX_SCENE_BYTES = 32 << 20  # A larger image with a mask is a mosaic, and no frame or copy.
_ROWS_PER_TASK = 16


def add_signatures(rows: Sequence[Row]) -> None:
    """Set `SIGNATURE` in each row that lacks it. It is empty where the photo cannot be read."""
    missing = [row for row in rows if SIGNATURE not in row]
    blocks = map_blocks(lambda block: [_read_signature(row) for row in missing[block]], len(missing), _ROWS_PER_TASK)
    signatures = chain.from_iterable(blocks)
    for signature, row in zip(track(signatures, "reading photos", len(missing)), missing, strict=True):
        row[SIGNATURE] = signature


def _read_signature(row: Row) -> str:
    path = row.get("path", "")
    with suppress(InputError, OSError):  # Whoever needs the photo itself reports what is wrong with it.
        if not row.get("mask") or Path(path).stat().st_size <= _MAX_SCENE_BYTES:
            # A signature is the same at any brightness, so an unstated depth does not matter.
            photo = read_photo(path, MIN_PHOTO_SIDE, bits_of(row) or 16)
            return signature_text(signature_of(photo))
    return ""


class RowMatcher:
    """Finds near-duplicates among rows that have had `add_signatures`. Its matches hold indices into the rows.

    The result does not depend on the order of the rows.
    """

    def __init__(self, rows: Sequence[Row], minimum: float) -> None:
        readable = (number for number, row in enumerate(rows) if row[SIGNATURE])
        self._numbers = sorted(readable, key=lambda number: _sequence_key(rows[number]))
        signatures = signature_array([rows[number] for number in self._numbers])
        self._search = NearDuplicateSearch(signatures, minimum) if self._numbers else None

    def links(self, known_groups: Sequence[str]) -> list[Match]:
        """Return just enough matches to connect all near-duplicates. Rows in one known group are connected already."""
        if not self._search:
            return []
        groups = DisjointSets(len(self._numbers))
        firsts: dict[str, int] = {}
        for index, number in enumerate(self._numbers):
            groups.join(index, firsts.setdefault(known_groups[number], index))
        return self._by_row(self._search.links(groups))

    def across(self, queries: Sequence[int], others: Sequence[int]) -> list[Match]:
        """Return the matches between two sets of rows, the most similar first. Each `photo` is of the first set."""
        if not self._search:
            return []
        return self._by_row(self._search.across(np.isin(self._numbers, queries), np.isin(self._numbers, others)))

    def _by_row(self, matches: list[Match]) -> list[Match]:
        return [Match(self._numbers[photo], self._numbers[other], similarity) for photo, other, similarity in matches]


def _sequence_key(row: Row) -> tuple[str, str]:
    """Return what sorts the frames of a video in order, so that `frame9` comes before `frame10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), row.get("path", "")), row[SIGNATURE]


def mark_near_duplicates(rows: Sequence[Row]) -> str | None:
    """Give rows that are near-duplicates the same `NEAR_DUPLICATE_GROUP`, unless each has that or a sample already.

    Returns a message that says what was found, or None if nothing was searched.
    """
    if all(has_sample(row) or NEAR_DUPLICATE_GROUP in row for row in rows):
        return None
    add_signatures(rows)
    links = RowMatcher(rows, MIN_SIMILARITY_TO_GROUP).links(group_names(rows))
    groups = DisjointSets(len(rows))
    for link in links:
        groups.join(link.photo, link.other)
    roots = groups.roots()
    sizes = {root: size for root, size in Counter(roots).items() if size > 1}
    for row, root in zip(rows, roots, strict=True):
        row[NEAR_DUPLICATE_GROUP] = str(root) if root in sizes else ""
    return _summary(list(sizes.values()), sum(not row[SIGNATURE] and not has_sample(row) for row in rows))


def mark_for_training(rows: Sequence[Row]) -> str | None:
    """Do as `mark_near_duplicates`, but return no message for rows that are split, since `split` has given it."""
    found = mark_near_duplicates(rows)
    return None if any(row.get("split") for row in rows) else found


def _summary(sizes: Sequence[int], uncompared: int) -> str:
    found = "found no near-duplicates"
    if sizes:
        groups = "1 group" if len(sizes) == 1 else f"{len(sizes):,} groups"
        found = f"found {groups} of near-duplicates, with {sum(sizes):,} photos, and keeps each group together"
    if uncompared:
        found += f" ({uncompared:,} photos could not be read for this)"
    return f"{found}; other photos of one surface stay together only if they share a `sample`"
