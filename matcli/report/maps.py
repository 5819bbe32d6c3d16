"""The page that `evaluate --report` writes for maps."""

from collections.abc import Sequence
from html import escape
from pathlib import PurePath

import numpy as np

from matcli.evaluation.boundaries import TOLERANCE
from matcli.evaluation.maps import MapPreview, MapScores, truth_without_edges
from matcli.evaluation.metric_types import MapClassMetrics, MapMetrics
from matcli.geo.legends import rgb
from matcli.io.locations import Location
from matcli.report.metric_sections import (
    caveats,
    confusion_section,
    headline,
    percent_with_bar,
    percent_with_deviation,
    runs_section,
)
from matcli.report.page import inline_image, page, percent, table

_BLANK_COLOUR = (255, 255, 255)
_CORRECT_COLOUR = (200, 206, 214)
_WRONG_COLOUR = (200, 40, 30)
_SQUARE_METRES_PER_HECTARE = 10_000


def map_page(scores: MapScores, imagery: Sequence[Location]) -> str:
    """Return the HTML report on maps."""
    metrics = scores.metrics
    runs = [
        (run["file"], run["n"], [run["pixel_accuracy"], run["miou"], run["boundary_f1"]])
        for run in metrics.get("runs", [])
    ]
    sections = [
        _headline(metrics),
        _caveats(metrics),
        runs_section(["Pixels", "Pixel accuracy", "Mean IoU", "Boundary F1"], runs),
        _class_table(metrics, scores.colours),
        *(_preview_section(preview, scores.colours) for preview in scores.previews),
        confusion_section(metrics["classes"], np.array(metrics["confusion"])),
    ]
    return page("Material map report", "\n".join(sections), styles=["maps.css"])


def _headline(metrics: MapMetrics) -> str:
    figures = {
        "Pixel accuracy": percent_with_deviation(metrics["pixel_accuracy"], metrics.get("pixel_accuracy_std")),
        "Mean IoU": percent_with_deviation(metrics["miou"], metrics.get("miou_std")),
        "Boundary F1": percent_with_deviation(metrics["boundary_f1"], metrics.get("boundary_f1_std")),
        "Mean class accuracy": percent_with_deviation(
            metrics["mean_class_accuracy"], metrics.get("mean_class_accuracy_std")
        ),
        "Labelled but unmapped": percent(metrics["unmapped"]),
        "Pixels scored": f"{metrics['n']:,}",
    }
    return headline(figures)


def _caveats(metrics: MapMetrics) -> str:
    sentences = []
    if truth := truth_without_edges(metrics):
        sentences.append(
            f"<b>The {truth} covers interiors only.</b> It holds almost no boundary between classes, so edges and "
            "areas are not tested, and the scores flatter the map. To test them, label every pixel of a few patches."
        )
    if count := metrics["outside_legend"]:
        sentences.append(f"{count:,} pixels of the truth are left out, because the legend lacks their id or colour.")
    return caveats(metrics, "pixels", sentences)


def _class_table(metrics: MapMetrics, colours: Sequence[str]) -> str:
    """Return the table of each class's colour and figures."""
    rows = []
    for name, colour in zip(metrics["classes"], colours, strict=True):
        figures = metrics["per_class"][name]
        rows.append(
            f'<th><span class="swatch" style="background:{colour}"></span>{escape(name)}</th><td>{figures["n"]:,}</td>'
            f"<td>{percent_with_bar(figures['iou'])}</td><td>{percent(figures['accuracy'])}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{percent(figures['boundary_f1'])}</td>"
            f"<td>{_area_ratio(figures)}</td><td>{_mapped_extent(figures)}</td>"
        )
    header = (
        '<th>Class</th><th>Pixels</th><th class="text">IoU</th><th>Accuracy</th><th>Precision</th>'
        "<th>Boundary F1</th><th>Area ratio</th><th>Mapped</th>"
    )
    note = (
        f"<p>Boundary F1 says how well the edges of a class agree with the true ones, to within {TOLERANCE} pixels. "
        "The area ratio is its mapped area divided by its true area, among the scored pixels.</p>"
    )
    return "<h2>Classes</h2>" + note + table("figures", header, rows)


def _area_ratio(figures: MapClassMetrics) -> str:
    """Return a class's ratio of mapped to true area, or a dash if it has no truth."""
    return "&ndash;" if figures["area_ratio"] is None else f"{figures['area_ratio']:,.2f}"


def _mapped_extent(figures: MapClassMetrics) -> str:
    """Return a class's area in hectares, or in pixels if the maps have no CRS."""
    if figures["area"] is None:
        return f"{figures['mapped_pixels']:,} px"
    return f"{figures['area'] / _SQUARE_METRES_PER_HECTARE:,.2f} ha"


def _preview_section(preview: MapPreview, colours: Sequence[str]) -> str:
    """Return three pictures side by side: a map, its truth, and where they differ."""
    name, predicted, truth = preview
    palette = np.array([_BLANK_COLOUR, *map(rgb, colours)], np.uint8)
    errors = np.where((truth == predicted)[..., None], _CORRECT_COLOUR, _WRONG_COLOUR).astype(np.uint8)
    errors[(truth == 0) | (predicted == 0)] = _BLANK_COLOUR
    pictures = {"Map": palette[predicted], "Truth": palette[truth], "Errors, in red": errors}
    figures = "".join(
        f"<figure>{inline_image(picture, caption)}<figcaption>{caption}</figcaption></figure>"
        for caption, picture in pictures.items()
    )
    return f'<h2>{escape(PurePath(name).name)}</h2><div class="maps">{figures}</div>'
