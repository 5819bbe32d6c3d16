"""Feature files: one vector per photo, with the manifest's columns beside them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from matcli.errors import InputError
from matcli.io.arrays import read_arrays, write_arrays
from matcli.io.content_hashes import PHOTO_HASHES
from matcli.io.locations import Location, display_name
from matcli.io.metadata import FeatureMeta
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, absolute, base_folder, split_name
from matcli.tables.shards import shard_column

_HASHES = re.compile(r"[0-9a-f]{16}( +[0-9a-f]{16})* *")
_RESERVED = ("features", "emphasis", "encoder_photos", PHOTO_HASHES, "meta")


@dataclass(frozen=True)
class FeatureFile:
    """`emphasis` is how much the encoder wants each feature to count in a classifier.

    `encoder_photos` is the encoder's memory of the photos that it was fine-tuned on. The manifest's rows carry the
    hashes of their photos, which are not among its columns.
    """

    vectors: np.ndarray
    emphasis: np.ndarray | None
    manifest: Manifest
    meta: FeatureMeta
    encoder_photos: np.ndarray


def write_features(path: Path, file: FeatureFile) -> None:
    columns, rows = [column for column in file.manifest.columns if column not in _RESERVED], list(file.manifest)
    columns += [PHOTO_HASHES] * any(PHOTO_HASHES in row for row in rows)
    texts = {column: np.array([row.get(column, "") for row in rows], str) for column in columns}
    emphasis = {} if file.emphasis is None else {"emphasis": file.emphasis}
    memory = {"encoder_photos": file.encoder_photos} if file.encoder_photos.size else {}
    write_arrays(path, {"features": file.vectors, **emphasis, **memory, **texts}, file.meta)


def read_features(path: Path, source: Location) -> FeatureFile:
    name = display_name(source)
    arrays, meta = read_arrays(path, name)
    vectors = arrays.pop("features", None)
    if (
        vectors is None
        or vectors.ndim != 2
        or vectors.dtype.kind not in "fiu"
        or not (vectors.size or shard_column(arrays))
    ):
        raise InputError(f"{name}: has no n x d array named 'features'; make it with `matcli features`")
    if not all(np.isfinite(vectors[start : start + 1024]).all() for start in range(0, len(vectors), 1024)):
        raise InputError(f"{name}: its features hold NaN or infinity; make it again")
    emphasis = arrays.pop("emphasis", None)
    if emphasis is not None and (emphasis.shape != vectors.shape[1:] or emphasis.dtype.kind != "f"):
        raise InputError(
            f"{name}: 'emphasis' does not have a number for each feature; remove it, or make the file again"
        )
    encoder_photos = arrays.pop("encoder_photos", np.zeros(0, np.int64))
    if encoder_photos.dtype != np.int64 or encoder_photos.ndim != 1:
        raise InputError(f"{name}: 'encoder_photos' is not a list of hashes; make the file again")
    for column in ("path", "label", "sample", "split"):
        if column in arrays and arrays[column].shape != (len(vectors),):
            raise InputError(f"{name}: '{column}' does not have one entry for each of {len(vectors)} rows; correct it")
    texts = {
        column: _as_text(array, column, name) for column, array in arrays.items() if array.shape == (len(vectors),)
    }
    base = base_folder(source) or Path.cwd()

    def rows() -> Iterator[Row]:
        for index in range(len(vectors)):
            row = {column: str(array[index]) for column, array in texts.items()}
            if row.get("path"):
                row["path"] = absolute(row["path"], base)
            if not _HASHES.fullmatch(row.get(PHOTO_HASHES, "")):
                row.pop(PHOTO_HASHES, None)
            if "split" in row:
                row["split"] = split_name(row["split"])
            yield row

    columns = [column for column in texts if column != PHOTO_HASHES]
    return FeatureFile(vectors, emphasis, Manifest(name, columns, rows), cast(FeatureMeta, meta), encoder_photos)


def _as_text(array: np.ndarray, column: str, name: str) -> np.ndarray:
    """Return a column as strings. h5py and Python 2 store text as bytes."""
    try:
        return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: '{column}' is not UTF-8 text or numbers; save it as an array of str") from error
