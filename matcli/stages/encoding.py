"""Rows with their vectors: computed from photos, or taken from feature files that the same encoder made."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from matcli.datasets.loading import load_view
from matcli.errors import InputError
from matcli.io.features import FeatureFile, read_features
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.io.tables import Row
from matcli.learn.hardware import Compute
from matcli.learn.inference import encode
from matcli.learn.model import Encoder, Model
from matcli.progress import log, track
from matcli.stages.inputs import Source, photo_file
from matcli.threads import ordered_map

# A longer job first makes sure that every photo can be read, so as not to fail hours in.
_CHECKED_FROM = 2000


class _Skipper:
    """Lets an unreadable photo stop the stage, or on request names and counts it."""

    def __init__(self, skip: bool) -> None:
        self.skip = skip
        self.skipped: list[None] = []  # Appending is safe from several threads.

    def met(self, error: UnreadablePhoto) -> None:
        if not self.skip:
            raise InputError(f"{error}, or pass --skip-unreadable") from error
        log.warning(f"skipped {str(error).rpartition(';')[0]}")
        self.skipped.append(None)

    def finish(self, kept: int) -> None:
        if self.skipped and not kept:
            raise InputError(f"none of the {len(self.skipped)} photos can be read; check their paths and format")
        if self.skipped:
            log.warning(f"skipped {len(self.skipped)} unreadable of {len(self.skipped) + kept} photos")


def readable_rows(rows: Iterable[Row], count: int, skip_unreadable: bool) -> Iterator[Row]:
    """The rows whose photos decode to the end, which is quick at the smallest size."""
    skipper, kept = _Skipper(skip_unreadable), 0

    def checked(row: Row) -> Row | None:
        try:
            read_photo(photo_file(row), least_side=1)
        except UnreadablePhoto as error:
            skipper.met(error)
            return None
        return row

    for row in filter(None, track(ordered_map(checked, rows, ahead=64), "checking photos", count)):
        kept += 1
        yield row
    skipper.finish(kept)


def check_long_job(rows: Iterable[Row], count: int, skip_unreadable: bool) -> None:
    if count >= _CHECKED_FROM and not skip_unreadable:
        for _ in readable_rows(rows, count, skip_unreadable):
            pass


def encode_rows(
    encoder: Encoder, rows: Iterable[Row], count: int | None, compute: Compute, skip_unreadable: bool = False
) -> Iterator[tuple[Row, np.ndarray]]:
    """A `count` of None stands for a live stream."""
    skipper, kept = _Skipper(skip_unreadable), 0

    def load(row: Row) -> np.ndarray | None:
        try:
            return load_view(photo_file(row), encoder.spec.size, encoder.spec.centre)
        except UnreadablePhoto as error:
            skipper.met(error)
            return None

    for row, vector in track(encode(encoder, rows, load, count, compute), "encoding photos", count):
        if not np.isfinite(vector).all():
            raise InputError(f"{row['path']}: the model gives NaN for it; its weights are damaged, so train it again")
        kept += 1
        yield row, vector
    skipper.finish(kept)


def photo_encoder(model: Model, name: str) -> Encoder:
    if model.encoder is None:
        raise InputError(
            f"{name}: was trained on a feature file alone and cannot read photos; train it with -m ENCODER"
        )
    return model.encoder


def open_features(sources: Sequence[Source], model: Model | None) -> list[FeatureFile]:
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
        if file.vectors.shape[1] != width:
            raise InputError(f"{name}: has {file.vectors.shape[1]} features a row, {owner} has {width}; make it again")
    return files


def stored_rows(files: Sequence[FeatureFile]) -> Iterator[tuple[Row, np.ndarray]]:
    return chain.from_iterable(zip(file.manifest, file.vectors, strict=True) for file in files)
