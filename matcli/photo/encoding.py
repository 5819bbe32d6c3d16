"""Turning the rows of a manifest into vectors, in a job that can be resumed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from matcli.errors import InputError
from matcli.imaging.blank import is_blank
from matcli.io.arrays import stack_on_disk
from matcli.io.checkpoints import Checkpoint
from matcli.io.journal import Numbered, journalled
from matcli.io.photos import UnreadablePhoto
from matcli.photo.inference import load_engine
from matcli.photo.loading import Loader
from matcli.photo.model import Encoder, Model
from matcli.photo.row_loading import UnreadablePhotos, load_picture
from matcli.progress import track
from matcli.tables.captures import capture_row, captures_of, covering_windows, view_window
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import BLANK, COLOUR_ONLY, is_yes
from matcli.training.hardware import Compute

type Encoded[Item] = Iterable[tuple[Item, np.ndarray]]  # Items, each with its vector.


def photo_encoder(model: Model, name: str) -> Encoder:
    """Return the model's encoder, or raise InputError if it has none. `name` is the model's, for the message."""
    if model.encoder is None:
        raise InputError(
            f"{name}: was trained on a feature file alone and cannot read photos; train it with -m ENCODER"
        )
    return model.encoder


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
    """Yield each row with its vector, in order. An encoder that pools views gives one row for each capture.

    Args:
        encoder: The encoder. Each row's `BLANK` is set, and with two streams its `colour_only` too.
        rows: The rows of a manifest.
        count: The number of rows. None stands for a live stream, whose rows are answered one by one.
        compute: The device and the precision.
        checkpoint: Where the vectors so far are saved, so that a stopped job encodes only the rest.
        skip_unreadable: Leave out the photos that cannot be read, instead of stopping.
        on_skip: A function that is called with each row that is left out.
        whole_count: For a shard, the `count` of the whole run. It chooses the engine, and so the last digits.
    """
    unreadable = UnreadablePhotos(skip_unreadable)

    def load(row: Row) -> np.ndarray | None:
        try:
            picture = load_picture(encoder.spec, row)
        except UnreadablePhoto as error:
            unreadable.skip(error)
            on_skip(row)
            return None
        row[BLANK] = "yes" if is_blank(picture) else ""
        return picture

    job = _EncodingJob(encoder, compute, checkpoint, whole_count or count)
    if encoder.spec.pools_views:
        encoded = _CaptureWindows(list(rows), encoder.spec.views, load).encoded_captures(job)
    else:
        encoded = job.run(rows, count, load, rows_of=lambda row: [row])
    kept = 0
    for row, vector in encoded:
        if not np.isfinite(vector).all():
            raise InputError(f"{row['path']}: the model gives NaN for it; its weights are damaged, so train it again")
        kept += 1
        yield row, vector
    unreadable.report(kept)


def stacked(encoded: Encoded[Row]) -> tuple[np.ndarray, list[Row]]:
    """Return the vectors as rows x features in a temporary file, and their rows."""
    rows: list[Row] = []

    def vectors() -> Iterator[np.ndarray]:
        for row, vector in encoded:
            rows.append(row)
            yield vector

    return stack_on_disk(vectors()), rows


@dataclass(frozen=True)
class _EncodingJob:
    """Runs an encoder on items, which are rows or windows of rows, with a progress bar and a journal."""

    encoder: Encoder
    compute: Compute
    checkpoint: Checkpoint
    whole_count: int | None

    def run[Item](
        self,
        items: Iterable[Item],
        count: int | None,
        load: Loader[Item],
        rows_of: Callable[[Item], list[Row]],
        may_save: Callable[[], bool] = lambda: True,
    ) -> Encoded[Item]:
        """Yield each item with its vector. `rows_of` lists an item's rows, and `may_save` is as in `journalled`."""

        # Loading a row sets these flags. A resumed job does not load it again, so the journal's record of an item is
        # its vector followed by the flags of each of its rows.
        flags = [BLANK, COLOUR_ONLY] if self.encoder.spec.stream else [BLANK]

        def records(entries: Iterable[Numbered[Item]]) -> Encoded[Numbered[Item]]:
            engine = load_engine(self.encoder, self.whole_count, self.compute)
            for (number, item), vector in engine.encode(entries, lambda entry: load(entry[1])):
                values = [is_yes(row, flag) for row, flag in product(rows_of(item), flags)]
                yield (number, item), np.append(vector, np.array(values, vector.dtype))

        width = self.encoder.width
        for item, record in track(journalled(items, records, self.checkpoint, may_save), "encoding photos", count):
            for (row, flag), is_set in zip(product(rows_of(item), flags), record[width:], strict=True):
                row[flag] = "yes" if is_set else "no" if flag == COLOUR_ONLY else ""
            yield item, record[:width]


class _Window(NamedTuple):
    """Consecutive views of one capture: the number of the capture, and the numbers of their rows."""

    capture: int
    members: list[int]


class _CaptureWindows:
    """The captures among `rows`, for an encoder that takes a window of `views` consecutive views at once.

    A view without a usable pair counts only in a capture that has no other.
    """

    def __init__(self, rows: Sequence[Row], views: int, load: Loader[Row]) -> None:
        self._rows = rows
        self._views = views
        self._load = load
        self._captures = captures_of(rows)
        self._unreadable: set[int] = set()

    def encoded_captures(self, job: _EncodingJob) -> Encoded[Row]:
        """Yield a row for each capture, with the mean vector of the windows that cover it."""
        windows = [
            _Window(capture, covering)
            for capture, members in enumerate(self._captures)
            for covering in covering_windows(members, self._views)
        ]
        # The journal does not record unreadable views, so nothing is saved after the first one.
        encoded = job.run(windows, len(windows), self._pictures, self._rows_of, may_save=lambda: not self._unreadable)
        for capture, group in groupby(encoded, lambda pair: pair[0].capture):
            parts = list(group)
            paired_vectors = [vector for part, vector in parts if any(map(self._is_paired, part.members))]
            mean = np.mean(paired_vectors or [vector for _, vector in parts], axis=0)
            readable = [self._rows[member] for member in self._captures[capture] if member not in self._unreadable]
            yield capture_row(readable), mean

    def _rows_of(self, part: _Window) -> list[Row]:
        return [self._rows[member] for member in part.members]

    def _is_paired(self, member: int) -> bool:
        """Return whether a view that has been loaded was readable, and had its pair if it needs one."""
        return member not in self._unreadable and not is_yes(self._rows[member], COLOUR_ONLY)

    def _pictures(self, part: _Window) -> np.ndarray | None:
        """Return a window's pictures as views x size x size x channels, or None if none can be read."""
        pictures = {}
        for member in dict.fromkeys(part.members):  # The window of a short capture repeats its last view.
            picture = self._load(self._rows[member])
            if picture is None:
                self._unreadable.add(member)
            else:
                pictures[member] = picture
        if not pictures:
            return None
        usable = list(filter(self._is_paired, pictures)) or list(pictures)
        return np.stack([pictures[member] for member in view_window(usable, 0, self._views)])
