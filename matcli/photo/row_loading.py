"""Reading and checking the photos that the rows of a manifest name, as an encoder takes them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from matcli.errors import InputError
from matcli.io.content_hashes import PHOTO_HASHES, content_hash
from matcli.io.photos import UnreadablePhoto
from matcli.photo.loading import Reader, load_view, load_whole
from matcli.photo.model import EncoderSpec
from matcli.photo.pairs import cause_of_skipping, stream_readers
from matcli.progress import log, track
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import COLOUR_ONLY, Manifest
from matcli.tables.shards import shard_of
from matcli.tables.signatures import SIGNATURE
from matcli.threads import ordered_map

# A job with this many photos first makes sure that all can be read, so as not to fail hours in.
_MIN_PHOTOS_TO_CHECK = 2000


class UnreadablePhotos:
    """The unreadable photos of one pass. The first stops the stage, unless they may be skipped."""

    def __init__(self, skip_unreadable: bool) -> None:
        self._skip_unreadable = skip_unreadable
        self._causes: list[str] = []  # A list, since appending is safe from several threads.

    def skip(self, error: UnreadablePhoto) -> None:
        """Warn that a photo is left out, or raise InputError if that is not allowed."""
        cause = cause_of_skipping(error, self._skip_unreadable)
        log.warning(f"skipped {cause}")
        self._causes.append(cause)

    def report(self, kept: int) -> None:
        """Warn how many photos were skipped, or raise InputError if none was `kept`."""
        skipped = len(self._causes)
        if skipped and not kept:
            raise InputError(f"none of the {skipped} photos can be read; check their paths and format")
        if skipped:
            log.warning(f"skipped {skipped} unreadable of {skipped + kept} photos")


def readers_of(spec: EncoderSpec, row: Row) -> list[Reader]:
    """Return a reader for each of the encoder's streams. With two, this also sets the row's `colour_only`."""
    return stream_readers(row, spec.stream, spec.difference)


def load_picture(spec: EncoderSpec, row: Row) -> np.ndarray:
    """Return a row's input to the encoder, as float32 on 0..1.

    A network gets size x size x 3, or 6 channels with two streams. A patch code gets height x width x 3.
    """
    return picture_from(spec, readers_of(spec, row), row["path"])


def picture_from(spec: EncoderSpec, readers: Sequence[Reader], name: str) -> np.ndarray:
    """Return what `load_picture` does, from a reader for each stream. `name` is the photo's, for messages."""
    if spec.coding:
        return load_whole(readers[0], spec.size, spec.coding.patch_size, name)
    return np.concatenate([load_view(read, spec.size, spec.centre) for read in readers], axis=2)


def random_pictures(spec: EncoderSpec, rows: Sequence[Row], max_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the pictures of up to `max_count` random rows, as `load_picture` gives them."""
    chosen = np.random.default_rng(seed).permutation(len(rows))[:max_count]
    return ordered_map(lambda index: load_picture(spec, rows[index]), chosen)


def with_partners(manifest: Manifest, spec: EncoderSpec) -> Manifest:
    """Return the manifest with an empty `colour_only` column, if the encoder has two streams.

    That column will mark the rows without a usable pair. InputError is raised if no row names a pair at all, unless
    the manifest is only a shard.
    """
    if spec.stream is None:
        return manifest
    needed = ("offset",) if spec.stream == "offset" else ("offset", "diff")
    has_pairs = any(row.get(column) for row in manifest for column in needed)
    if not has_pairs and not shard_of(manifest.columns):
        raise InputError(
            f"{manifest.name}: this model takes pairs of views; give a manifest with an {' or '.join(needed)} column"
        )
    columns = list(dict.fromkeys([*manifest.columns, COLOUR_ONLY]))
    return Manifest(manifest.name, columns, lambda: (row | {COLOUR_ONLY: ""} for row in manifest))


def with_hashes(rows: Iterable[Row], spec: EncoderSpec) -> Iterator[Row]:
    """Yield each row with the content hashes of the photos that the encoder sees of it."""
    for row in rows:
        files = [row["path"]]
        if spec.stream and row.get("offset"):
            files.append(row["offset"])
        hashes = filter(None, map(content_hash, files))
        yield row | {PHOTO_HASHES: " ".join(hashes)}


def readable_rows(rows: Iterable[Row], count: int, spec: EncoderSpec, skip_unreadable: bool) -> Iterator[Row]:
    """Yield the rows whose photos decode to the end. With two streams, each row's `colour_only` is set."""
    unreadable = UnreadablePhotos(skip_unreadable)
    min_side = spec.coding.patch_size if spec.coding else 1  # Decoding is quickest at the smallest size.

    def if_readable(row: Row) -> Row | None:
        if row.get(SIGNATURE) and not (spec.stream or spec.coding):  # It has just been decoded for that.
            return row
        try:
            for read in readers_of(spec, row):
                load_whole(read, min_side, min_side, row["path"])
        except UnreadablePhoto as error:
            unreadable.skip(error)
            return None
        return row

    kept = 0
    for row in track(ordered_map(if_readable, rows, ahead=64), "checking photos", count):
        if row:
            kept += 1
            yield row
    unreadable.report(kept)


def check_long_job(rows: Iterable[Row], count: int, spec: EncoderSpec, skip_unreadable: bool) -> None:
    """Raise InputError before a long job starts, if an unreadable photo would stop it later."""
    if count >= _MIN_PHOTOS_TO_CHECK and not skip_unreadable:
        deque(readable_rows(rows, count, replace(spec, stream=None), skip_unreadable), maxlen=0)
