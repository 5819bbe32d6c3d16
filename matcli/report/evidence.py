"""The photos behind the figures of the photo report, and the buttons that show them. See `web/evidence.js`."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from matcli.evaluation.comparison import DISAGREEMENTS, Change, Comparison
from matcli.evaluation.predictions import ScoredRows, probability_of
from matcli.report.page import script_json
from matcli.report.thumbnails import make_thumbnails, shared_folder
from matcli.tables.manifests import COLOUR_ONLY, is_yes

# A photo's values, in the order in which the page stores them. Buttons choose photos by these names.
_FIELDS = ("name", "label", "pred", "prob", "right", "bin", "run", "colour_only", "change", "other_pred", "other_prob")
_MAX_LIST_BYTES = 6_000_000
_MAX_EVIDENCE_BYTES = 16_000_000  # For the list and the thumbnails together.
_OPENING_PHOTOS = 12  # A gallery on the page opens with this many.
_MISTAKES_PER_RIGHT_ANSWER = 4  # How many thumbnails a confusion gets for each one that a right cell does.


class Evidence(NamedTuple):
    """The data of the page's scripts, HTML paragraphs that say what it lacks, and the folder of all the photos."""

    data: dict[str, object]
    notes: str
    folder: str


def evidence_button(content: str, title: str, **where: int | Sequence[int]) -> str:
    """Return a button with the HTML `content`. It shows the photos that have these values, under the text `title`.

    Each keyword is one of `_FIELDS`, with a value or a list of values.
    """
    return f'<button title="{escape(title)}" data-show="{_query(where)}">{content}</button>'


def count_button(count: int, title: str, **where: int | Sequence[int]) -> str:
    """Return a number of photos as an `evidence_button`, or as plain text if it is 0."""
    return evidence_button(f"{count:,}", title, **where) if count else "0"


def evidence_gallery(**where: int | Sequence[int]) -> str:
    """Return the element that the page's script fills with the photos that have these values."""
    return f'<div data-gallery="{_query(where)}" data-page-size="{_OPENING_PHOTOS}"></div>'


def _query(where: dict[str, int | Sequence[int]]) -> str:
    return escape(script_json({field: np.ravel(values).tolist() for field, values in where.items()}))


def gather_evidence(
    scored: ScoredRows, comparison: Comparison | None, run_names: Sequence[str], in_matrix: np.ndarray
) -> Evidence:
    """Return the list of the photos and their thumbnails. If they do not all fit, the most telling ones are kept.

    `in_matrix` has the numbers of the classes that the confusion matrix shows.
    """
    shown_order = _shown_order(scored)
    by_priority = _by_priority(scored, comparison, shown_order, in_matrix)
    folder = shared_folder(row["path"] for row in scored.rows if row.get("path"))
    records: dict[int, list[object]] = {}
    size = 0
    for number in by_priority.tolist():
        record = _record(scored, comparison, number, folder)
        size += len(script_json(record)) + 1
        if size > _MAX_LIST_BYTES:
            break
        records[number] = record
    thumbnails = make_thumbnails((scored.rows[number] for number in records), _MAX_EVIDENCE_BYTES - size)
    data = {
        "fields": _FIELDS,
        "photos": [records[number] for number in shown_order.tolist() if number in records],
        "isCut": len(records) < len(scored.rows),
        "folder": folder,
        "classes": scored.classes,
        "runs": run_names,
        "thumbnails": thumbnails.page_data(),
    }
    notes = [thumbnails.note()]
    if len(records) < len(scored.rows):
        notes.append(
            f'<p class="notice">To stay small, this page lists only {len(records):,} of the {len(scored.rows):,} '
            "photos. The figures count them all.</p>"
        )
    if not folder:
        notes.append('<p class="notice">Thumbnails are missing, because the predictions have no path column.</p>')
    return Evidence(data, "".join(notes), folder)


def _record(scored: ScoredRows, comparison: Comparison | None, number: int, folder: str) -> list[object]:
    """Return the `_FIELDS` of a row. Those of the comparison are left off where they say nothing."""
    row = scored.rows[number]
    label = int(scored.truth[number])
    predicted = int(scored.predicted[number])
    name = row.get("path", "").removeprefix(folder)
    record: list[object] = [name, label, predicted, _rounded(scored.confidence[number]), int(label == predicted)]
    record += [int(scored.bins[number]), int(scored.runs[number]), int(is_yes(row, COLOUR_ONLY))]
    if comparison:
        change = int(comparison.changes[number])
        record.append(change)
        if change in DISAGREEMENTS and (partner := comparison.partners[number]):
            record += [partner["pred"], _rounded(probability_of(partner))]
    return record


def _rounded(probability: float) -> float | None:
    return round(float(probability), 3) if np.isfinite(probability) else None


def _shown_order(scored: ScoredRows) -> np.ndarray:
    """Return the row numbers: mistakes from the most confident down, then right answers from the least confident up."""
    confidence = np.nan_to_num(scored.confidence)
    return np.lexsort((np.where(scored.is_right, confidence, -confidence), scored.is_right))


def _by_priority(
    scored: ScoredRows, comparison: Comparison | None, shown_order: np.ndarray, in_matrix: np.ndarray
) -> np.ndarray:
    """Return the row numbers in the order in which they get room on the page.

    The photos that the page opens with come first. Then the cells of the matrix take turns, so that each has one
    photo before any has two. Within a turn, the cells in view come first, then confusions, then the fullest.
    """
    is_right = scored.is_right[shown_order]
    truth = scored.truth[shown_order]
    predicted = scored.predicted[shown_order]
    ranks, cell_sizes = _ranks_in_groups(truth * (len(scored.classes) + 1) + predicted)
    turns = np.where(is_right, _MISTAKES_PER_RIGHT_ANSWER * ranks, ranks)
    galleries = [~is_right]
    if comparison:
        changes = comparison.changes[shown_order]
        disagrees = np.isin(changes, DISAGREEMENTS)
        turns[disagrees] = np.minimum(turns, _ranks_in_groups(truth * len(Change) + changes)[0])[disagrees]
        galleries += [changes == Change.BROKEN, changes == Change.FIXED]
    for members in galleries:
        turns[np.flatnonzero(members)[:_OPENING_PHOTOS]] = -1
    is_in_matrix = np.isin(truth, in_matrix) & np.isin(predicted, in_matrix)
    return shown_order[np.lexsort((-cell_sizes, is_right, ~is_in_matrix, turns))]


def _ranks_in_groups(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each entry, how many earlier ones have the same group, and how many have it in all."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    places = np.argsort(np.argsort(members, kind="stable"))
    return places - (np.cumsum(sizes) - sizes)[members], sizes[members]
