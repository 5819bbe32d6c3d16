"""The page behind `evaluate --report`."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import PurePath
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.metrics import confused_classes_order
from matcli.evaluation.predictions import Mistake
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.report.page import inline_image, page, percent, table
from matcli.threads import ordered_map

_MISTAKES_SHOWN = 24
_THUMBNAIL = 224
_RIGHT, _WRONG = "31 95 168", "200 70 30"


def evaluation_page(metrics: dict[str, Any], mistakes: Iterable[Mistake], keeps_order: bool = False) -> str:
    """`mistakes` come worst first."""
    confusion = np.array(metrics["confusion"])
    figures = {"accuracy": "Accuracy", "mean_class_accuracy": "Mean class accuracy"}
    sections = [
        headline(metrics, figures | {"calibration_error": "Calibration error"}, "Photos scored"),
        caveats(metrics, "photos"),
        runs_section(metrics, "Photos", {"accuracy": "Accuracy"}),
        _per_class(metrics, confusion),
        confusion_section(metrics["classes"], confusion, keeps_order),
        _gallery(mistakes),
    ]
    return page("Material recognition report", "\n".join(sections))


def headline(metrics: dict[str, Any], fractions: dict[str, str], counted: str) -> str:
    """`fractions` has a caption for each key to show."""

    def with_deviation(key: str) -> str:
        deviation = metrics.get(f"{key}_std")
        return percent(metrics[key]) + ("" if deviation is None else f" &plusmn; {deviation * 100:.1f}")

    figures = {caption: with_deviation(key) for key, caption in fractions.items()} | {counted: f"{metrics['n']:,}"}
    return "<dl>" + "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()) + "</dl>"


def caveats(metrics: dict[str, Any], counted: str) -> str:
    """Return what a reader must know to judge the headline figures. `counted` is "photos" or "pixels"."""
    sentences = {
        "trained_on": f"{{:,}} labelled {counted} are left out, because the model was trained on them.",
        "outside_legend": "{:,} pixels of the truth are left out, because the legend lacks their id or colour.",
        "colour_only": "{:,} of the scored photos have no usable pair, and were classified from their colour view.",
        "unanswered": "{:,} of the scored photos have no answer, and count as wrong.",
        "simulated": "<b>The data is simulated.</b> These figures show that the method runs, not how accurate it is.",
    }
    return "".join(f"<p>{sentence.format(metrics[key])}</p>" for key, sentence in sentences.items() if metrics.get(key))


def runs_section(metrics: dict[str, Any], counted: str, fractions: dict[str, str]) -> str:
    if "runs" not in metrics:
        return ""
    rows = (
        f"<th>{escape(run['file'])}</th><td>{run['n']:,}</td>"
        + "".join(f"<td>{percent(run[k])}</td>" for k in fractions)
        for run in metrics["runs"]
    )
    header = "".join(f"<th>{caption}</th>" for caption in ("Run", counted, *fractions.values()))
    note = "<p>The figures above are their mean; the sections below pool them.</p>"
    return "<h2>Runs</h2>" + note + table("figures", header, rows)


def bar(fraction: float | None) -> str:
    return f'<span class="bar"><span style="width:{fraction or 0:.1%}"></span></span>'


def _per_class(metrics: dict[str, Any], confusion: np.ndarray) -> str:
    errors = confusion - np.diag(np.diag(confusion))
    rows = []
    for name, wrong in zip(metrics["classes"], errors, strict=True):
        figures = metrics["per_class"][name]
        taken_for = f"{escape(metrics['classes'][wrong.argmax()])} ({wrong.max()})" if wrong.any() else ""
        rows.append(
            f"<th>{escape(name)}</th><td>{figures['n']}</td><td>{percent(figures['accuracy'])}{bar(figures['accuracy'])}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{percent(figures['f1'])}</td>"
            f'<td class="text">{taken_for}</td>'
        )
    header = '<th>Class</th><th>Photos</th><th class="text">Accuracy</th><th>Precision</th><th>F1</th>'
    return "<h2>Classes</h2>" + table("figures", header + '<th class="text">Most often taken for</th>', rows)


def confusion_section(classes: Sequence[str], confusion: np.ndarray, keeps_order: bool = False) -> str:
    order = range(len(classes)) if keeps_order else confused_classes_order(confusion)
    names, totals = [escape(name) for name in classes], confusion.sum(1)

    def cell(truth: int, predicted: int) -> str:
        count = confusion[truth, predicted]
        if not count:
            return "<td></td>"
        strength = np.sqrt(count / totals[truth])  # The root keeps a few errors visible.
        style = f"background:rgb({_RIGHT if truth == predicted else _WRONG} / {strength:.2f})"
        style += ";color:#fff" if strength > 0.65 else ""
        return f'<td style="{style}" title="{names[truth]} taken for {names[predicted]}">{count}</td>'

    header = "<th></th>" + "".join(f"<th><span>{names[index]}</span></th>" for index in order)
    rows = (f"<th>{names[truth]}</th>" + "".join(cell(truth, predicted) for predicted in order) for truth in order)
    legend = "<p>Rows are true classes, columns predicted ones. Similar classes stand together.</p>"
    return "<h2>Confusion matrix</h2>" + legend + table("matrix", header, rows)


def _gallery(mistakes: Iterable[Mistake]) -> str:
    shown: dict[str, Mistake] = {}
    for mistake in mistakes:
        shown.setdefault(mistake.row.get("path") or str(len(shown)), mistake)  # Several runs may miss the same photo.
        if len(shown) == _MISTAKES_SHOWN:
            break
    if not shown:
        return "<h2>Worst mistakes</h2><p>None: every photo was classified correctly.</p>"
    figures = "\n".join(ordered_map(_figure, shown.values()))
    return f'<h2>Worst mistakes</h2><p>Wrong answers, the most confident first.</p><div class="gallery">{figures}</div>'


def _figure(mistake: Mistake) -> str:
    row = mistake.row
    name = PurePath(row.get("path", "")).name
    try:
        image = inline_image(load_view(photo_reader(row.get("path", ""), bits_of(row)), _THUMBNAIL, centre=1), name)
    except InputError:
        image = '<div class="missing">photo not found</div>'
    caption = f"{escape(row['label'])} taken for <b>{escape(row['pred'])}</b> ({percent(mistake.prob)})"
    return f"<figure>{image}<figcaption>{caption}<small>{escape(name)}</small></figcaption></figure>"
