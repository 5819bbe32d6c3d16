"""The page behind `evaluate --report`."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from matcli.datasets.loading import load_view
from matcli.io.photos import UnreadablePhoto
from matcli.learn.metrics import similar_classes_order
from matcli.report.page import inline_image, page, percent
from matcli.threads import ordered_map

_MISTAKES_SHOWN = 24
_THUMBNAIL = 224
_RIGHT, _WRONG = "31 95 168", "200 70 30"


class Mistake(NamedTuple):
    path: str
    label: str
    pred: str
    prob: float


def evaluation_page(metrics: dict[str, Any], mistakes: Iterable[Mistake]) -> str:
    """`mistakes` come worst first."""
    confusion = np.array(metrics["confusion"])
    sections = [
        _headline(metrics),
        _runs(metrics.get("runs", [])),
        _per_class(metrics, confusion),
        _matrix(metrics["classes"], confusion),
        _gallery(mistakes),
    ]
    return page("Material recognition report", "\n".join(sections))


def _headline(metrics: dict[str, Any]) -> str:
    def with_deviation(key: str) -> str:
        return percent(metrics[key]) + (f" &plusmn; {metrics[f'{key}_std'] * 100:.1f}" if "runs" in metrics else "")

    figures = {
        "Accuracy": with_deviation("accuracy"),
        "Mean class accuracy": with_deviation("mean_class_accuracy"),
        "Calibration error": percent(metrics["calibration_error"]),
        "Photos scored": f"{metrics['n']:,}",
    }
    return "<dl>" + "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()) + "</dl>"


def _table(style: str, header: str, rows: Iterable[str]) -> str:
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    table = f'<table class="{style}"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _runs(runs: Sequence[dict[str, Any]]) -> str:
    if not runs:
        return ""
    rows = (f"<th>{escape(run['file'])}</th><td>{run['n']}</td><td>{percent(run['accuracy'])}</td>" for run in runs)
    table = _table("figures", "<th>Run</th><th>Photos</th><th>Accuracy</th>", rows)
    return f"<h2>Runs</h2><p>The accuracy above is their mean; the sections below pool them.</p>{table}"


def _per_class(metrics: dict[str, Any], confusion: np.ndarray) -> str:
    errors = confusion - np.diag(np.diag(confusion))
    rows = []
    for name, wrong in zip(metrics["classes"], errors, strict=True):
        figures = metrics["per_class"][name]
        bar = f'<span class="bar"><span style="width:{figures["accuracy"] or 0:.1%}"></span></span>'
        taken_for = f"{escape(metrics['classes'][wrong.argmax()])} ({wrong.max()})" if wrong.any() else ""
        rows.append(
            f"<th>{escape(name)}</th><td>{figures['n']}</td><td>{percent(figures['accuracy'])}{bar}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{percent(figures['f1'])}</td>"
            f'<td class="text">{taken_for}</td>'
        )
    header = '<th>Class</th><th>Photos</th><th class="text">Accuracy</th><th>Precision</th><th>F1</th>'
    return "<h2>Classes</h2>" + _table("figures", header + '<th class="text">Most often taken for</th>', rows)


def _matrix(classes: Sequence[str], confusion: np.ndarray) -> str:
    order, names = similar_classes_order(confusion), [escape(name) for name in classes]
    totals = confusion.sum(1)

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
    legend = "<p>Rows are true classes, columns predicted ones. Classes taken for each other stand together.</p>"
    return "<h2>Confusion matrix</h2>" + legend + _table("matrix", header, rows)


def _gallery(mistakes: Iterable[Mistake]) -> str:
    shown: dict[str, Mistake] = {}
    for mistake in mistakes:
        shown.setdefault(mistake.path or str(len(shown)), mistake)  # Several runs may miss the same photo.
        if len(shown) == _MISTAKES_SHOWN:
            break
    if not shown:
        return "<h2>Worst mistakes</h2><p>None: every photo was classified correctly.</p>"
    figures = "\n".join(ordered_map(_figure, shown.values()))
    return f'<h2>Worst mistakes</h2><p>Wrong answers, the most confident first.</p><div class="gallery">{figures}</div>'


def _figure(mistake: Mistake) -> str:
    name = PurePath(mistake.path).name
    try:
        image = inline_image(load_view(mistake.path, _THUMBNAIL, centre=1), name)
    except UnreadablePhoto:
        image = '<div class="missing">photo not found</div>'
    caption = f"{escape(mistake.label)} taken for <b>{escape(mistake.pred)}</b> ({percent(mistake.prob)})"
    return f"<figure>{image}<figcaption>{caption}<small>{escape(name)}</small></figcaption></figure>"
