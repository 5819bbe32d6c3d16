"""Answering for the photos of a manifest, or for the rows of feature files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from matcli.datasets.sources import SPOOLED
from matcli.errors import UsageError
from matcli.photo.answers import without_answers
from matcli.photo.model import Model
from matcli.tables.captures import capture_row, captures_of, middle_views
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest


def _with_skipped(answered: Iterable[Row], listed: Iterable[Row]) -> Iterator[Row]:
    """Put the held-out rows that were skipped back among the `answered` ones, so that `evaluate` counts them.

    `listed` has every row that was to be answered, as the same objects and in the same order.
    """
    remaining = iter(listed)
    for row in chain(answered, [None]):
        for earlier in remaining:
            if earlier is row:
                break
            if earlier.get("split") in ("test", "val"):
                yield without_answers(earlier)
        if row is not None:
            yield row


def _numbered(manifest: Manifest) -> Manifest:
    return replace(manifest, rows=lambda: (row | {SPOOLED: str(number)} for number, row in enumerate(manifest)))


def _joining(model: Model, name: str, multiview: str | None, views: int | None) -> str | None:
    """How the views of a capture are joined, if at all."""
    trained = model.encoder.spec.multiview if model.encoder else None
    learned = [way for way in ("pooling", "filter3d") if way in (trained, multiview)]
    if multiview and multiview != trained and learned:
        raise UsageError(f"--multiview {multiview} does not suit {name}: {' and '.join(learned)} is set by `train`")
    if multiview == "none" and views:
        raise UsageError("--views is for joining views; leave it out, or --multiview none")
    return None if multiview == "none" else multiview or trained or ("voting" if views else None)


def _middle_views(rows: Sequence[Row], views: int) -> list[Row]:
    return [rows[number] for members in captures_of(rows) for number in middle_views(members, views)]


def _joined(
    scored: Sequence[tuple[Row, np.ndarray]], voting: bool, views: int | None
) -> Iterator[tuple[Row, np.ndarray]]:
    """Each capture with its classes' mean probabilities, or their shares of the votes with ties broken by those."""
    for members in captures_of([row for row, _ in scored]):
        rows, probabilities = zip(*(scored[number] for number in middle_views(members, views)), strict=True)
        mean = np.mean(probabilities, axis=0)
        votes = np.bincount(np.argmax(probabilities, axis=1), minlength=len(mean)) / len(rows)
        yield capture_row(rows), votes + 1e-6 * mean if voting else mean
