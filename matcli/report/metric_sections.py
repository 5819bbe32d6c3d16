"""The HTML sections that the reports on photos and on maps share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

import numpy as np

from matcli.errors import listing
from matcli.evaluation.metric_types import MapMetrics, PhotoMetrics
from matcli.evaluation.metrics import confused_classes_order
from matcli.report.page import percent, table

_MAX_MATRIX_CLASSES = 100  # A larger matrix is slow to open, and too large to read.
_MAX_NAMES = 5


def named(names: Sequence[str]) -> str:
    """Return the first few names of models or files as bold HTML."""
    return f"<b>{escape(listing(names, _MAX_NAMES))}</b>"


def headline(figures: Mapping[str, str]) -> str:
    """Return the large figures at the top of a report, given the HTML of each by its caption."""
    items = "".join(f"<div><dt>{caption}</dt><dd>{figure}</dd></div>" for caption, figure in figures.items())
    return f"<dl>{items}</dl>"


def percent_with_deviation(fraction: float | None, deviation: float | None) -> str:
    """Return a fraction as a percentage, followed by its standard deviation over the runs if it has one."""
    if deviation is None:
        return percent(fraction)
    return f"{percent(fraction)} &plusmn; {deviation * 100:.1f}"


def caveats(metrics: PhotoMetrics | MapMetrics, counted: str, others: Sequence[str]) -> str:
    """Return the paragraphs that a reader needs to judge the headline figures.

    `counted` is "photos" or "pixels", and `others` are the sentences that apply to that kind of report alone.
    """
    sentences = []
    if metrics["trained_on"]:
        sentences.append(
            f"{metrics['trained_on']:,} labelled {counted} are left out, because the model was trained on them."
        )
    sentences += others
    if metrics["simulated"]:
        sentences.append(
            "<b>The data is simulated.</b> These figures show that the method runs, not how accurate it is."
        )
    return "".join(f"<p>{sentence}</p>" for sentence in sentences)


def runs_section(
    captions: Sequence[str],
    runs: Iterable[tuple[str, int, Sequence[float | None]]],
    count_cell: Callable[[int], str] | None = None,
) -> str:
    """Return the table of the runs, or nothing if none is given.

    Each run is its name, its number of photos or pixels, and some fractions. `captions` head all but the name.
    `count_cell` takes a run's number from 0, and returns HTML to stand for its count.
    """
    rows = []
    for number, (name, count, fractions) in enumerate(runs):
        cells = "".join(f"<td>{percent(fraction)}</td>" for fraction in fractions)
        shown_count = count_cell(number) if count_cell else f"{count:,}"
        rows.append(f"<th>{escape(name)}</th><td>{shown_count}</td>{cells}")
    if not rows:
        return ""
    header = "".join(f"<th>{caption}</th>" for caption in ("Run", *captions))
    note = "<p>The figures above are their mean; the sections below pool them.</p>"
    return "<h2>Runs</h2>" + note + table("figures", header, rows)


def percent_with_bar(fraction: float | None) -> str:
    """Return a fraction as a percentage, followed by a bar of that length."""
    return f'{percent(fraction)}<span class="bar"><span style="width:{fraction or 0:.1%}"></span></span>'


def confusion_section(
    classes: Sequence[str],
    confusion: np.ndarray,
    keeps_order: bool = False,
    cell_content: Callable[[int, int, str], str] | None = None,
) -> str:
    """Return a classes x classes confusion matrix as a shaded table.

    Classes that are taken for each other are put side by side, unless `keeps_order`. `cell_content` takes a cell's
    true class, its predicted class and its count as text, and returns HTML to stand for that count.
    """
    shown = matrix_classes(confusion)
    order = shown if keeps_order else shown[confused_classes_order(confusion[np.ix_(shown, shown)])]
    names = [escape(name) for name in classes]
    totals = confusion.sum(1)

    def cell(truth: int, predicted: int) -> str:
        count = confusion[truth, predicted]
        if not count:
            return "<td></td>"
        style = "correct" if truth == predicted else "wrong"
        shade = np.sqrt(count / totals[truth])  # The root keeps a few errors visible.
        attributes = f'class="{style}" style="--shade:{shade:.0%}"'
        if cell_content:
            return f"<td {attributes}>{cell_content(truth, predicted, str(count))}</td>"
        return f'<td {attributes} title="{names[truth]} taken for {names[predicted]}">{count}</td>'

    header = "<th></th>" + "".join(f"<th><span>{names[index]}</span></th>" for index in order)
    rows = (f"<th>{names[truth]}</th>" + "".join(cell(truth, predicted) for predicted in order) for truth in order)
    note = "<p>Rows are true classes, columns predicted ones. Similar classes stand together.</p>"
    if len(shown) < len(classes):
        note += (
            f'<p class="notice">The matrix shows only the {len(shown)} classes with the commonest confusions, '
            f"out of {len(classes):,}.</p>"
        )
    return "<h2>Confusion matrix</h2>" + note + table("matrix", header, rows)


def matrix_classes(confusion: np.ndarray) -> np.ndarray:
    """Return the sorted numbers of the classes that the matrix has room for: those in the largest confusions."""
    errors = confusion - np.diag(np.diag(confusion))
    largest = np.maximum(errors.max(0), errors.max(1))
    return np.sort(np.argsort(-largest, kind="stable")[:_MAX_MATRIX_CLASSES])
