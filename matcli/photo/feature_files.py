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
from matcli.tables.shards import merged, merged_rows, shard_of, whole_runs


def open_features(sources: Sequence[Source], model: Model | None, shard: str | None = None) -> list[FeatureFile]:
    """The feature files, if that is what the sources are. They must come from one encoder: the model's, if given."""
    if any(kind != "arrays" for _, _, kind in sources):
        return []
    files = [read_features(path, location) for location, path, _ in sources]
    owner, fingerprint, width = files[0].manifest.name, files[0].meta.get("fingerprint"), files[0].vectors.shape[1]
    if model:
        owner, fingerprint, width = "the model", model.fingerprint, model.width
    for file in files:
        name, theirs = file.manifest.name, file.meta.get("fingerprint")
        if theirs and fingerprint and theirs != fingerprint:
            raise InputError(
                f"{name}: comes from encoder {theirs}, but {owner} has encoder {fingerprint}; "
                "run `matcli features` again"
            )
        if len(file.vectors) and file.vectors.shape[1] != width:
            raise InputError(f"{name}: has {file.vectors.shape[1]} features a row, {owner} has {width}; make it again")
    if is_own_shard([file.manifest for file in files], shard):
        return files
    return [_merged_features([files[index] for index in run]) for run in whole_runs([file.manifest for file in files])]


def _merged_features(run: Sequence[FeatureFile]) -> FeatureFile:
    if not shard_of(run[0].manifest.columns):
        return run[0]
    parts = [file.manifest for file in run]
    vectors = stack_on_disk(run[part].vectors[place] for part, place, _ in merged_rows(parts))
    return replace(run[0], vectors=vectors, manifest=merged(parts))


def one_feature_file(files: Sequence[FeatureFile]) -> FeatureFile:
    if len(files) == 1:
        return files[0]
    vectors = stack_on_disk(vector.astype(np.float32) for _, vector in stored_rows(files))
    return replace(files[0], vectors=vectors, manifest=join_manifests([file.manifest for file in files]))


def stored_rows(files: Sequence[FeatureFile]) -> Iterator[tuple[Row, np.ndarray]]:
    return chain.from_iterable(zip(file.manifest, file.vectors, strict=True) for file in files)
