"""Roboflow's file names. Its augmented copies of `wall.jpg` are all called `wall_jpg.rf.HASH.jpg`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse

from matcli.errors import listing
from matcli.geo.annotations.recognition import UNLABELLED_CLASS
from matcli.progress import log
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest

_COPY_NAME = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{16,}[._]")


def original_name(path: str) -> str:
    """Return the name that all Roboflow's copies of a photo start with, or "" for any other photo."""
    found = _COPY_NAME.match(path.rpartition(os.sep)[2])
    return found[1] if found else ""


def without_unlabelled_folder(manifest: Manifest, keeps_photos: bool) -> Manifest:
    """Return a listing of class folders without Roboflow's `Unlabeled`, whose photos are left out or lose the label."""

    def is_unlabelled(row: Row) -> bool:
        return row.get("label", "").lower() == UNLABELLED_CLASS

    if keeps_photos:
        return replace(manifest, rows=lambda: (row | {"label": ""} if is_unlabelled(row) else row for row in manifest))
    if count := sum(map(is_unlabelled, manifest)):
        log.warning(f"{manifest.name}: left out the {count:,} photos in Unlabeled/")
    return replace(manifest, rows=lambda: filterfalse(is_unlabelled, manifest))


def with_copies_as_samples(manifest: Manifest) -> Manifest:
    """Return the manifest with a `sample` column, in which the copies of each photo are one sample."""
    sides: dict[str, set[str]] = defaultdict(set)
    for row in manifest:
        if original := _original(row):
            sides[original].add(row.get("split", ""))
    if not sides:
        return manifest
    # Roboflow keeps a photo's copies on one side, so these are different photos or were uploaded twice.
    if repeated := [original for original, found in sides.items() if len(found) > 1]:
        log.warning(
            f"{manifest.name}: these names occur on several sides of the split, which inflates accuracy if they are "
            f"the same photos: {listing(repeated, 3)}"
        )

    def rows() -> Iterator[Row]:
        for row in manifest:
            original = _original(row)
            yield row | {"sample": f"{row['split']}/{original}" if len(sides.get(original, ())) > 1 else original}

    return Manifest(manifest.name, [*manifest.columns, "sample"], rows)


def _original(row: Row) -> str:
    """Return the photo that a row is a copy of, with its class, since each class may have a photo of that name."""
    name = original_name(row["path"])
    return f"{row['label']}/{name}" if name and row.get("label") else name
