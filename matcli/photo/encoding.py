"""Rows with their vectors: computed from photos, or taken from feature files that the same encoder made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.io.checkpoints import Checkpoint
from matcli.io.content_hashes import PHOTO_HASHES, content_hash
from matcli.io.photos import UnreadablePhoto
from matcli.photo.inference import encode
from matcli.photo.journal import journalled
from matcli.photo.loading import Item, Loader, Reader, load_view, load_whole
from matcli.photo.model import Encoder, EncoderSpec, Model
from matcli.photo.pairs import cause_of_skipping, stream_readers
from matcli.progress import log, track
from matcli.tables.captures import capture_row, captures_of, covering_windows, window
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import COLOUR_ONLY, Manifest, is_yes
from matcli.tables.shards import shard_of
from matcli.threads import ordered_map
from matcli.training.hardware import Compute

# A longer job first makes sure that every photo can be read, so as not to fail hours in.
_CHECKED_FROM = 2000

Encoded = Iterable[tuple[Item, np.ndarray]]


class _Skipper:
    """Lets an unreadable photo stop the stage, or on request names and counts it."""

    def __init__(self, skip: bool) -> None:
        self.skip = skip
        self.skipped: list[None] = []  # Appending is safe from several threads.

    def met(self, error: UnreadablePhoto) -> None:
        log.warning(f"skipped {cause_of_skipping(error, self.skip)}")
        self.skipped.append(None)

    def finish(self, kept: int) -> None:
        if self.skipped and not kept:
            raise InputError(f"none of the {len(self.skipped)} photos can be read; check their paths and format")
        if self.skipped:
            log.warning(f"skipped {len(self.skipped)} unreadable of {len(self.skipped) + kept} photos")


def readers_of(spec: EncoderSpec, row: Row) -> list[Reader]:
    return stream_readers(row, spec.stream, spec.difference)


def load_picture(spec: EncoderSpec, row: Row) -> np.ndarray:
    """A row as the encoder takes it."""
    if spec.coding:
        return load_whole(readers_of(spec, row)[0], spec.size, spec.coding.patch_size, row["path"])
    return np.concatenate([load_view(read, spec.size, spec.centre) for read in readers_of(spec, row)], axis=2)


def some_pictures(spec: EncoderSpec, rows: Sequence[Row], most: int, seed: int) -> Iterator[np.ndarray]:
    chosen = np.random.default_rng(seed).permutation(len(rows))[:most]
    return ordered_map(lambda index: load_picture(spec, rows[index]), chosen)


def with_partners(manifest: Manifest, spec: EncoderSpec) -> Manifest:
    """For two streams, check that some rows are pairs, and add the column that marks those that turn out not to be."""
    stream = spec.stream
    if stream is None:
        return manifest
    needed = ("offset",) if stream == "offset" else ("offset", "diff")
    if not any(row.get(column) for row in manifest for column in needed) and not shard_of(manifest.columns):
        raise InputError(
            f"{manifest.name}: this model takes pairs of views; give a manifest with an {' or '.join(needed)} column"
        )
    columns = list(dict.fromkeys([*manifest.columns, COLOUR_ONLY]))
    return Manifest(manifest.name, columns, lambda: (row | {COLOUR_ONLY: ""} for row in manifest))


def with_hashes(rows: Iterable[Row], spec: EncoderSpec) -> Iterator[Row]:
    """Yield each row with the content hashes of the photos that the encoder sees of it."""

    def hashed(row: Row) -> Row:
        files = [row["path"], *([row["offset"]] if spec.stream and row.get("offset") else [])]
        return row | {PHOTO_HASHES: " ".join(filter(None, map(content_hash, files)))}

    return map(hashed, rows)


def readable_rows(rows: Iterable[Row], count: int, spec: EncoderSpec, skip_unreadable: bool) -> Iterator[Row]:
    """The rows whose photos decode to the end, which is quick at the smallest size. Pairs get `colour_only`."""
    skipper, kept, min_side = _Skipper(skip_unreadable), 0, spec.coding.patch_size if spec.coding else 1

    def checked(row: Row) -> Row | None:
        try:
            for read in readers_of(spec, row):
                load_whole(read, min_side, min_side, row["path"])
        except UnreadablePhoto as error:
            skipper.met(error)
            return None
        return row

    for row in filter(None, track(ordered_map(checked, rows, ahead=64), "checking photos", count)):
        kept += 1
        yield row
    skipper.finish(kept)


def check_long_job(rows: Iterable[Row], count: int, spec: EncoderSpec, skip_unreadable: bool) -> None:
    if count >= _CHECKED_FROM and not skip_unreadable:
        for _ in readable_rows(rows, count, replace(spec, stream=None), skip_unreadable):
            pass


def encode_rows(
    encoder: Encoder,
    rows: Iterable[Row],
    count: int | None,
    compute: Compute,
    checkpoint: Checkpoint,
    skip_unreadable: bool = False,
    on_skip: Callable[[Row], None] = lambda row: None,
    whole_count: int | None = None,
) -> Iterator[tuple[Row, np.ndarray]]:
    """A `count` of None stands for a live stream. An encoder that pools views gives one row for each capture.

    For a shard, `whole_count` is that of the whole run, which sets the engine and with it the last digits.
    """
    skipper, kept = _Skipper(skip_unreadable), 0

    def load(row: Row) -> np.ndarray | None:
        try:
            return load_picture(encoder.spec, row)
        except UnreadablePhoto as error:
            skipper.met(error)
            on_skip(row)
            return None

    def run(
        items: Iterable[Item],
        total: int | None,
        read: Loader[Item],
        rows_of: Callable[[Item], list[Row]],
        **options: Any,
    ) -> Encoded[Item]:
        def encoded(entries: Iterable[tuple[int, Item]]) -> Encoded[tuple[int, Item]]:
            for entry, vector in encode(encoder, entries, lambda entry: read(entry[1]), whole_count or count, compute):
                # Whether a pair was usable is saved with its vector, since a resumed job does not load it again.
                flags = [is_yes(row, COLOUR_ONLY) for row in rows_of(entry[1])] if encoder.spec.stream else []
                yield entry, np.append(vector, np.array(flags, vector.dtype))

        width = len(encoder.emphasis)
        for item, saved in track(journalled(items, encoded, checkpoint, **options), "encoding photos", total):
            for row, flag in zip(rows_of(item), saved[width:], strict=False):
                row[COLOUR_ONLY] = "yes" if flag else "no"
            yield item, saved[:width]

    if encoder.spec.pools_views:
        encoded = _encode_captures(encoder, list(rows), load, run)
    else:
        encoded = run(rows, count, load, lambda row: [row])
    for row, vector in encoded:
        if not np.isfinite(vector).all():
            raise InputError(f"{row['path']}: the model gives NaN for it; its weights are damaged, so train it again")
        kept += 1
        yield row, vector
    skipper.finish(kept)


def _encode_captures(
    encoder: Encoder, rows: Sequence[Row], load: Loader[Row], run: Callable[..., Encoded[Any]]
) -> Encoded[Row]:
    """A capture's vector is the mean over windows of consecutive views that cover it.

    A view without a usable pair counts only in a capture that has no other.
    """
    views, captures, unusable = encoder.spec.views, captures_of(rows), set[int]()
    windows = [(number, one) for number, members in enumerate(captures) for one in covering_windows(members, views)]

    def is_paired(member: int) -> bool:
        return member not in unusable and not is_yes(rows[member], COLOUR_ONLY)

    def load_window(item: tuple[int, list[int]]) -> np.ndarray | None:
        pictures = {member: load(rows[member]) for member in dict.fromkeys(item[1])}
        unusable.update(member for member, picture in pictures.items() if picture is None)
        chosen = list(filter(is_paired, pictures)) or list(pictures)
        loaded = [picture for member in chosen if (picture := pictures[member]) is not None]
        return np.stack([loaded[index] for index in window(range(len(loaded)), 0, views)]) if loaded else None

    def rows_of(item: tuple[int, list[int]]) -> list[Row]:
        return [rows[member] for member in item[1]]

    encoded = run(windows, len(windows), load_window, rows_of, is_repeatable=lambda: not unusable)
    for number, group in groupby(encoded, lambda pair: pair[0][0]):
        parts = list(group)
        paired = [vector for (_, members), vector in parts if any(map(is_paired, members))]
        mean = np.mean(paired or [vector for _, vector in parts], axis=0)
        yield capture_row([rows[member] for member in captures[number] if member not in unusable]), mean


def photo_encoder(model: Model, name: str) -> Encoder:
    if model.encoder is None:
        raise InputError(
            f"{name}: was trained on a feature file alone and cannot read photos; train it with -m ENCODER"
        )
    return model.encoder
