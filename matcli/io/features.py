"""Feature files: one vector per photo, with the manifest's columns beside them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.io.arrays import read_arrays, write_arrays
from matcli.io.manifests import Manifest, absolute, base_folder, split_name
from matcli.io.shards import shard_column
from matcli.io.streams import Location, display_name
from matcli.io.tables import Row

_RESERVED = ("features", "emphasis", "meta")


@dataclass(frozen=True)
class FeatureFile:
    """`emphasis` is how much the encoder wants each feature to count in a classifier."""

    vectors: np.ndarray
    emphasis: np.ndarray | None
    manifest: Manifest
    meta: dict[str, Any]


def write_features(path: Path, file: FeatureFile) -> None:
    columns, rows = [column for column in file.manifest.columns if column not in _RESERVED], list(file.manifest)
    texts = {column: np.array([row.get(column, "") for row in rows], str) for column in columns}
    emphasis = {} if file.emphasis is None else {"emphasis": file.emphasis}
    write_arrays(path, {"features": file.vectors, **emphasis, **texts}, file.meta)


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
    for column in ("path", "label", "sample", "split"):
        if column in arrays and arrays[column].shape != (len(vectors),):
            raise InputError(f"{name}: '{column}' does not have one entry for each of {len(vectors)} rows; correct it")
    texts = {
        column: array.astype(str, copy=False) for column, array in arrays.items() if array.shape == (len(vectors),)
    }
    base = base_folder(source) or Path.cwd()

    def rows() -> Iterator[Row]:
        for index in range(len(vectors)):
            row = {column: str(array[index]) for column, array in texts.items()}
            if row.get("path"):
                row["path"] = absolute(row["path"], base)
            if "split" in row:
                row["split"] = split_name(row["split"])
            yield row

    return FeatureFile(vectors, emphasis, Manifest(name, list(texts), rows), meta)
