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
from matcli.tables.manifests import BLANK, Manifest, absolute, base_folder, split_name
from matcli.tables.shards import shard_column
from matcli.tables.signatures import SIGNATURE, SIGNATURE_BYTES, signature_array, signature_text

_ROWS_AT_ONCE = 1024  # The vectors may be larger than memory, so they are checked in blocks.
_HASHES = re.compile(r"[0-9a-f]{16}( +[0-9a-f]{16})* *")
# The names of the file's own arrays, which a manifest's columns cannot take.
_RESERVED = ("features", "emphasis", "encoder_photos", "photo_signatures", PHOTO_HASHES, BLANK, "meta")


@dataclass(frozen=True)
class FeatureFile:
    """The content of a feature file.

    Attributes:
        vectors: Rows x features.
        emphasis: How much the encoder wants each feature to count in a classifier, or None for equal weights.
        manifest: A row for each vector. Beside their columns, the rows carry `PHOTO_HASHES`, `BLANK` and
            `SIGNATURE`.
        meta: The file's description.
        encoder_photos: The hashes, as int64, of the photos that the encoder was fine-tuned on.
    """

    vectors: np.ndarray
    emphasis: np.ndarray | None
    manifest: Manifest
    meta: FeatureMeta
    encoder_photos: np.ndarray


def write_features(path: Path, file: FeatureFile) -> None:
    """Write a feature file as .npz, with an array of strings for each of the manifest's columns."""
    rows = list(file.manifest)
    columns = [column for column in file.manifest.columns if column not in _RESERVED]
    columns += [key for key in (PHOTO_HASHES, BLANK) if any(row.get(key) for row in rows)]
    arrays = {"features": file.vectors}
    if file.emphasis is not None:
        arrays["emphasis"] = file.emphasis
    if file.encoder_photos.size:
        arrays["encoder_photos"] = file.encoder_photos
    if any(row.get(SIGNATURE) for row in rows):
        arrays["photo_signatures"] = signature_array(rows)
    for column in columns:
        arrays[column] = np.array([row.get(column, "") for row in rows], str)
    write_arrays(path, arrays, file.meta)


def read_features(path: Path, source: Location) -> FeatureFile:
    """Read and check the feature file at `path`, which holds the content of `source`."""
    name = display_name(source)
    arrays, meta = read_arrays(path, name)
    vectors = _pop_vectors(arrays, name)
    emphasis = arrays.pop("emphasis", None)
    if emphasis is not None and (emphasis.shape != vectors.shape[1:] or emphasis.dtype.kind != "f"):
        raise InputError(
            f"{name}: 'emphasis' does not have a number for each feature; remove it, or make the file again"
        )
    encoder_photos = arrays.pop("encoder_photos", np.zeros(0, np.int64))
    if encoder_photos.dtype != np.int64 or encoder_photos.ndim != 1:
        raise InputError(f"{name}: 'encoder_photos' is not a list of hashes; make the file again")
    signatures = arrays.pop("photo_signatures", None)
    if signatures is not None and (signatures.dtype, signatures.shape) != (np.uint8, (len(vectors), SIGNATURE_BYTES)):
        signatures = None  # Another program has chosen some of the rows. The photos give the same signatures.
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
            if signatures is not None and signatures[index].any():
                row[SIGNATURE] = signature_text(signatures[index])
            if "split" in row:
                row["split"] = split_name(row["split"])
            yield row

    columns = [column for column in texts if column not in (PHOTO_HASHES, BLANK)]
    return FeatureFile(vectors, emphasis, Manifest(name, columns, rows), cast(FeatureMeta, meta), encoder_photos)


def _pop_vectors(arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    """Take the rows x features array out of `arrays`, and check it. Only a shard may have no rows."""
    vectors = arrays.pop("features", None)
    if (
        vectors is None
        or vectors.ndim != 2
        or vectors.dtype.kind not in "fiu"
        or not (vectors.size or shard_column(arrays))
    ):
        raise InputError(f"{name}: has no n x d array named 'features'; make it with `matcli features`")
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        if not np.isfinite(vectors[start : start + _ROWS_AT_ONCE]).all():
            raise InputError(f"{name}: its features hold NaN or infinity; make it again")
    return vectors


def _as_text(array: np.ndarray, column: str, name: str) -> np.ndarray:
    """Return a column as strings. h5py and Python 2 store text as bytes."""
    try:
        return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: '{column}' is not UTF-8 text or numbers; save it as an array of str") from error
