"""The page that `evaluate --report` writes for photos."""

from collections.abc import Sequence
from functools import partial
from html import escape

import numpy as np

from matcli.evaluation.comparison import Comparison
from matcli.evaluation.metric_types import PhotoMetrics
from matcli.evaluation.metrics import CONFIDENCE_BINS
from matcli.evaluation.predictions import ScoredRows
from matcli.report.comparison import comparison_section
from matcli.report.evidence import count_button, evidence_button, evidence_gallery, gather_evidence
from matcli.report.metric_sections import (
    caveats,
    confusion_section,
    headline,
    matrix_classes,
    named,
    percent_with_bar,
    percent_with_deviation,
    runs_section,
)
from matcli.report.page import page, percent, table

_SCRIPTS = ("photo_card.js", "evidence.js", "table_keys.js", "long_tables.js")


def evaluation_page(
    files: Sequence[str],
    metrics: PhotoMetrics,
    scored: ScoredRows,
    comparison: Comparison | None = None,
    keeps_order: bool = False,
) -> str:
    """Return the HTML report on predictions for photos. `files` has the name of each run's table.

    With `keeps_order`, the classes are listed as in `metrics`.
    """
    confusion = np.array(metrics["confusion"])
    evidence = gather_evidence(scored, comparison, files, matrix_classes(confusion))
    sections = [
        _origin(files, metrics["models"], scored, evidence.folder),
        _headline(metrics),
        _caveats(metrics),
        "<p>Choose an underlined figure, or a cell of the matrix, to see its photos.</p>",
        '<noscript><p class="notice">The photos need JavaScript, which is turned off.</p></noscript>',
        evidence.notes,
        _runs(metrics),
        comparison_section(comparison, metrics["classes"]) if comparison else "",
        _class_table(metrics, confusion, keeps_order),
        confusion_section(metrics["classes"], confusion, keeps_order, partial(_cell_button, metrics["classes"])),
        _confidence_table(scored) if metrics["calibration_error"] is not None else "",
        _mistakes(scored),
    ]
    return page("Material recognition report", "\n".join(sections), ["evidence.css"], _SCRIPTS, evidence.data)


def _origin(files: Sequence[str], models: Sequence[str], scored: ScoredRows, folder: str) -> str:
    """Return the lines that name the model and the data."""
    splits = sorted({row.get("split", "") for row in scored.rows} - {""})
    lines = [
        f"Model: {named(models) if models else 'not named in the predictions'}",
        f"Predictions: {named(files)}" + (f", split {named(splits)}" if splits else ""),
    ]
    if folder:
        lines.append(f"Photos: {named([folder])}")
    return f"<p>{'<br>'.join(lines)}</p>"


def _headline(metrics: PhotoMetrics) -> str:
    accuracy = percent_with_deviation(metrics["accuracy"], metrics.get("accuracy_std"))
    class_accuracy = percent_with_deviation(metrics["mean_class_accuracy"], metrics.get("mean_class_accuracy_std"))
    error = metrics["calibration_error"]
    figures = {
        "Accuracy": evidence_button(accuracy, "Mistakes", right=0),
        "Mean class accuracy": f'<a href="#classes">{class_accuracy}</a>',
        "Calibration error": percent(error) if error is None else f'<a href="#confidence">{percent(error)}</a>',
        "Photos scored": count_button(metrics["n"], "Scored photos"),
    }
    return headline(figures)


def _caveats(metrics: PhotoMetrics) -> str:
    sentences = []
    if count := metrics["colour_only"]:
        sentence = f"{count:,} of the scored photos have no usable pair"
        button = evidence_button(sentence, "Photos without a usable pair", colour_only=1)
        sentences.append(f"{button}, and were classified from their colour view.")
    if count := metrics["unanswered"]:
        sentence = f"{count:,} of the scored photos have no answer"
        button = evidence_button(sentence, "Photos without an answer", pred=len(metrics["classes"]))
        sentences.append(f"{button}, and count as wrong.")
    return caveats(metrics, "photos", sentences)


def _runs(metrics: PhotoMetrics) -> str:
    runs = [(run["file"], run["n"], [run["accuracy"]]) for run in metrics.get("runs", [])]

    def count_cell(number: int) -> str:
        file, count, _ = runs[number]
        return count_button(count, f"Photos of {file}", run=number)

    return runs_section(["Photos", "Accuracy"], runs, count_cell)


def _class_table(metrics: PhotoMetrics, confusion: np.ndarray, keeps_order: bool) -> str:
    """Return the table of each class's figures, with the lowest accuracy first unless `keeps_order`."""

    def worst_first(label: int) -> tuple[bool, float, int]:
        figures = metrics["per_class"][metrics["classes"][label]]
        return figures["accuracy"] is None, figures["accuracy"] or 0, -figures["n"]

    labels = sorted(range(len(confusion)), key=None if keeps_order else worst_first)
    rows = (_class_row(metrics, confusion, label) for label in labels)
    header = (
        "<th>Class</th><th>Accuracy</th><th>Photos</th><th>Precision</th><th>F1</th>"
        '<th class="text">Most often taken for</th>'
    )
    note = "" if keeps_order else "<p>The class with the lowest accuracy comes first.</p>"
    return '<h2 id="classes">Classes</h2>' + note + table("figures", header, rows)


def _class_row(metrics: PhotoMetrics, confusion: np.ndarray, label: int) -> str:
    """Return a class's cells. A share leads to the mistakes that keep it below 100%."""
    classes = metrics["classes"]
    name = classes[label]
    figures = metrics["per_class"][name]
    accuracy = percent_with_bar(figures["accuracy"])
    if figures["accuracy"] not in (None, 1):
        accuracy = evidence_button(accuracy, f"Mistakes on {name}", label=label, right=0)
    precision = percent(figures["precision"])
    if figures["precision"] not in (None, 1):
        precision = evidence_button(precision, f"Wrongly taken for {name}", pred=label, right=0)
    errors = np.where(np.arange(len(classes)) == label, 0, confusion[label])
    commonest = int(errors.argmax())
    taken_for = ""
    if errors.any():
        taken_for = _cell_button(classes, label, commonest, f"{escape(classes[commonest])} ({errors[commonest]:,})")
    return (
        f"<th>{escape(name)}</th><td>{accuracy}</td><td>{count_button(figures['n'], f'Photos of {name}', label=label)}"
        f'</td><td>{precision}</td><td>{percent(figures["f1"])}</td><td class="text">{taken_for}</td>'
    )


def _cell_button(classes: Sequence[str], label: int, predicted: int, content: str) -> str:
    """Return the button that shows the photos of one cell of the confusion matrix."""
    outcome = "classified correctly" if label == predicted else f"taken for {classes[predicted]}"
    return evidence_button(content, f"{classes[label]} {outcome}", label=label, pred=predicted)


def _confidence_table(scored: ScoredRows) -> str:
    """Return the table behind the calibration error: the claimed and the actual accuracy in each bin of confidence."""
    bins = scored.bins
    rows = []
    for number in np.unique(bins[bins >= 0])[::-1].tolist():
        members = bins == number
        span = f"{number / CONFIDENCE_BINS:.0%} to {(number + 1) / CONFIDENCE_BINS:.0%}"
        count = count_button(int(members.sum()), f"Answers with a probability of {span}", bin=number)
        rows.append(
            f"<th>{span}</th><td>{count}</td><td>{percent(scored.confidence[members].mean())}</td>"
            f"<td>{percent(scored.is_right[members].mean())}</td>"
        )
    header = "<th>Probability</th><th>Photos</th><th>Claimed</th><th>Right</th>"
    note = "<p>The calibration error is the mean gap between the probability claimed and the share that is right.</p>"
    return '<h2 id="confidence">Confidence</h2>' + note + table("figures", header, rows)


def _mistakes(scored: ScoredRows) -> str:
    if scored.is_right.all():
        return "<h2>Worst mistakes</h2><p>None: every photo was classified correctly.</p>"
    return "<h2>Worst mistakes</h2><p>Wrong answers, the most confident first.</p>" + evidence_gallery(right=0)
