"""The page that `evaluate --report` writes for photos."""

from collections.abc import Iterable
from html import escape
from pathlib import PurePath

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.metric_types import PhotoMetrics
from matcli.evaluation.predictions import Mistake
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.report.metric_sections import (
    caveats,
    confusion_section,
    headline,
    percent_with_bar,
    percent_with_deviation,
    runs_section,
)
from matcli.report.page import inline_image, page, percent, table
from matcli.threads import ordered_map

_MISTAKES_SHOWN = 24
_THUMBNAIL = 224  # The side of a photo in the gallery, in pixels.


def evaluation_page(metrics: PhotoMetrics, mistakes: Iterable[Mistake], keeps_order: bool = False) -> str:
    """Return the HTML report on predictions for photos.

    `mistakes` come with the most confident first. With `keeps_order`, the confusion matrix lists the classes as
    `metrics` does.
    """
    confusion = np.array(metrics["confusion"])
    runs = [(run["file"], run["n"], [run["accuracy"]]) for run in metrics.get("runs", [])]
    sections = [
        _headline(metrics),
        _caveats(metrics),
        runs_section(["Photos", "Accuracy"], runs),
        _class_table(metrics, confusion),
        confusion_section(metrics["classes"], confusion, keeps_order),
        _gallery(mistakes),
    ]
    return page("Material recognition report", "\n".join(sections))


def _headline(metrics: PhotoMetrics) -> str:
    figures = {
        "Accuracy": percent_with_deviation(metrics["accuracy"], metrics.get("accuracy_std")),
        "Mean class accuracy": percent_with_deviation(
            metrics["mean_class_accuracy"], metrics.get("mean_class_accuracy_std")
        ),
        "Calibration error": percent(metrics["calibration_error"]),
        "Photos scored": f"{metrics['n']:,}",
    }
    return headline(figures)


def _caveats(metrics: PhotoMetrics) -> str:
    sentences = []
    if count := metrics["colour_only"]:
        sentences.append(
            f"{count:,} of the scored photos have no usable pair, and were classified from their colour view."
        )
    if count := metrics["unanswered"]:
        sentences.append(f"{count:,} of the scored photos have no answer, and count as wrong.")
    return caveats(metrics, "photos", sentences)


def _class_table(metrics: PhotoMetrics, confusion: np.ndarray) -> str:
    """Return the table of each class's figures, with the class that it is most often taken for."""
    classes = metrics["classes"]
    errors = confusion - np.diag(np.diag(confusion))
    rows = []
    for name, wrong in zip(classes, errors, strict=True):
        figures = metrics["per_class"][name]
        taken_for = f"{escape(classes[wrong.argmax()])} ({wrong.max()})" if wrong.any() else ""
        rows.append(
            f"<th>{escape(name)}</th><td>{figures['n']}</td><td>{percent_with_bar(figures['accuracy'])}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{percent(figures['f1'])}</td>"
            f'<td class="text">{taken_for}</td>'
        )
    header = (
        '<th>Class</th><th>Photos</th><th class="text">Accuracy</th><th>Precision</th><th>F1</th>'
        '<th class="text">Most often taken for</th>'
    )
    return "<h2>Classes</h2>" + table("figures", header, rows)


def _gallery(mistakes: Iterable[Mistake]) -> str:
    """Return the section that shows the photos of the first mistakes."""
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
    """Return one mistake as a thumbnail with a caption."""
    row = mistake.row
    name = PurePath(row.get("path", "")).name
    try:
        image = inline_image(load_view(photo_reader(row.get("path", ""), bits_of(row)), _THUMBNAIL, centre=1), name)
    except InputError:
        image = '<div class="missing">photo not found</div>'
    caption = f"{escape(row['label'])} taken for <b>{escape(row['pred'])}</b> ({percent(mistake.prob)})"
    return f"<figure>{image}<figcaption>{caption}<small>{escape(name)}</small></figcaption></figure>"
