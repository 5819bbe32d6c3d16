"""The rows under audit, with what the checks need to know of their photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from matcli.audit.findings import BLANK_FRAME, UNREADABLE, Finding
from matcli.imaging.blank import is_blank
from matcli.io.checkpoints import Checkpoint
from matcli.io.photos import UnreadablePhoto
from matcli.photo.duplicates import add_signatures
from matcli.photo.encoding import encode_rows, stacked
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import Encoder
from matcli.photo.pairs import cause_of
from matcli.photo.row_loading import with_hashes
from matcli.progress import track
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.manifests import BLANK, is_yes
from matcli.tables.signatures import SIGNATURE
from matcli.threads import ordered_map
from matcli.training.hardware import Compute

_BLANK_CHECK_SIDE = 224  # The size at which the default encoder sees a photo, and so checks it too.


@dataclass(frozen=True)
class Features:
    """The vectors as rows x features, each feature's weight, and whether the encoder has learned from labels."""

    vectors: np.ndarray
    emphasis: np.ndarray | None
    is_fine_tuned: bool


def stored_features(file: FeatureFile) -> tuple[list[Row], Features]:
    """Return the rows of a feature file, each with its hashes, and their features."""
    rows = [with_stored_hashes(row, vector) for row, vector in zip(file.manifest, file.vectors, strict=True)]
    return rows, Features(file.vectors, file.emphasis, bool(file.encoder_photos.size))


def unreadable_photos(rows: Sequence[Row]) -> Iterator[Finding]:
    """Read the signature of every row, and yield a finding for each photo that cannot be read."""
    add_signatures(rows)
    for number, row in enumerate(rows):
        if not row[SIGNATURE]:
            try:
                photo_reader(row["path"], bits_of(row))(1)
            except UnreadablePhoto as error:
                yield Finding(UNREADABLE, number, 1, cause_of(error).removeprefix(f"{row['path']}: "))


def encoded_features(rows: list[Row], encoder: Encoder, compute: Compute, checkpoint: Checkpoint) -> Features:
    """Return the features of readable photos. Each row is replaced by one with its hashes and its `BLANK`."""
    vectors, rows[:] = stacked(encode_rows(encoder, with_hashes(rows, encoder.spec), len(rows), compute, checkpoint))
    return Features(vectors, encoder.emphasis, bool(encoder.trained_photos.size))


def mark_blank_photos(rows: Sequence[Row]) -> None:
    """Set each row's `BLANK`, as encoding its photo would."""

    def shows_nothing(row: Row) -> bool:
        return is_blank(load_view(photo_reader(row["path"], bits_of(row)), _BLANK_CHECK_SIDE))

    for blank, row in zip(track(ordered_map(shows_nothing, rows), "checking photos", len(rows)), rows, strict=True):
        row[BLANK] = "yes" if blank else ""


def blank_photos(rows: Sequence[Row]) -> Iterator[Finding]:
    """Yield a finding for each row that is marked as blank."""
    for number, row in enumerate(rows):
        if is_yes(row, BLANK):
            yield Finding(BLANK_FRAME, number, 1, "of one colour, or all but black")
