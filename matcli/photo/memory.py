"""A photo model's memory of the photos whose labels it learned, so that no score counts them.

A memory is a sorted int64 array of the photos' content hashes.
"""

from collections.abc import Iterable

import numpy as np

from matcli.hashing import short_hash
from matcli.io.content_hashes import PHOTO_HASHES, content_hash
from matcli.tables.csv_tables import Row

NO_PHOTOS = np.zeros(0, np.int64)


def _as_numbers(hashes: Iterable[str]) -> np.ndarray:
    """Return hashes of 16 hexadecimal digits as int64."""
    return np.frombuffer(bytes.fromhex("".join(hashes)), "<i8")


def memory_of(rows: Iterable[Row], earlier: np.ndarray = NO_PHOTOS) -> np.ndarray:
    """Return the sorted hashes of the rows' photos, together with an `earlier` memory."""
    hashes = (photo_hash for row in rows for photo_hash in row[PHOTO_HASHES].split())
    return np.union1d(_as_numbers(hashes), earlier)


def remembers(memory: np.ndarray, row: Row) -> bool:
    """Return whether any photo of the row is in a memory that is not empty."""
    hashes = _as_numbers(row[PHOTO_HASHES].split())
    nearest = memory.take(np.searchsorted(memory, hashes), mode="clip")
    return bool((nearest == hashes).any())


def with_stored_hashes(row: Row, vector: np.ndarray) -> Row:
    """Return a row of a feature file with hashes. If the file has none, the photo's and the vector's stand in."""
    if PHOTO_HASHES in row:
        return row
    vector_hash = short_hash([np.asarray(vector, np.float32).tobytes()])
    photo_hash = content_hash(row["path"]) if row.get("path") else ""
    return row | {PHOTO_HASHES: f"{vector_hash} {photo_hash}"}
