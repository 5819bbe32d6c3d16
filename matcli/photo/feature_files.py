"""Opening feature files, and checking that one encoder made them all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from matcli.datasets.sources import Source, is_own_shard
from matcli.errors import InputError
from matcli.io.arrays import stack_on_disk
from matcli.photo.model import Model
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile, read_features
from matcli.tables.manifests import join_manifests
from matcli.tables.shards import join_shards, merged_rows, shard_of, whole_runs


def open_features(sources: Sequence[Source], model: Model | None, shard: str | None = None) -> list[FeatureFile]:
    """Return the feature files that `sources` are, or an empty list if any source is something else.

    The files must come from one encoder, which is the model's if one is given. The shards of a run are merged into
    one file, unless the input is the very `shard` to work on.
    """
    if not sources or any(kind != "arrays" for _, _, kind in sources):
        return []
    files = [read_features(path, location) for location, path, _ in sources]
    if model:
        _require_encoder(files, "the model", model.fingerprint, model.width)
    else:
        first = files[0]
        _require_encoder(files, first.manifest.name, first.meta.get("fingerprint"), first.vectors.shape[1])
    manifests = [file.manifest for file in files]
    if is_own_shard(manifests, shard):
        return files
    return [_merged_features([files[index] for index in run]) for run in whole_runs(manifests)]


def by_kind(sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
    """Return the sources that are feature files, and the others."""
    return [one for one in sources if one[2] == "arrays"], [one for one in sources if one[2] != "arrays"]


def _require_encoder(files: Sequence[FeatureFile], owner: str, fingerprint: str | None, width: int) -> None:
    """Raise InputError for a file whose encoder differs from that of `owner` in its fingerprint or its width."""
    for file in files:
        name = file.manifest.name
        file_fingerprint = file.meta.get("fingerprint")
        if file_fingerprint and fingerprint and file_fingerprint != fingerprint:
            raise InputError(
                f"{name}: comes from encoder {file_fingerprint}, but {owner} has encoder {fingerprint}; "
                "run `matcli features` again"
            )
        if len(file.vectors) and file.vectors.shape[1] != width:
            raise InputError(f"{name}: has {file.vectors.shape[1]} features a row, {owner} has {width}; make it again")


def _merged_features(run: Sequence[FeatureFile]) -> FeatureFile:
    """Return the shards of one run as a single file, with the rows in their original order."""
    if not shard_of(run[0].manifest.columns):
        return run[0]
    parts = [file.manifest for file in run]
    vectors = stack_on_disk(run[part].vectors[place] for part, place, _ in merged_rows(parts))
    return replace(run[0], vectors=vectors, manifest=join_shards(parts))


def one_feature_file(files: Sequence[FeatureFile]) -> FeatureFile:
    """Return the files joined end to end, with the first one's description."""
    if len(files) == 1:
        return files[0]
    vectors = stack_on_disk(vector.astype(np.float32) for _, vector in stored_rows(files))
    return replace(files[0], vectors=vectors, manifest=join_manifests([file.manifest for file in files]))


def stored_rows(files: Sequence[FeatureFile]) -> Iterator[tuple[Row, np.ndarray]]:
    """Yield each row of the files with its vector."""
    return chain.from_iterable(zip(file.manifest, file.vectors, strict=True) for file in files)
