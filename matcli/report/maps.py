"""The page behind `evaluate --truth --report`."""

from collections.abc import Sequence
from html import escape
from pathlib import PurePath
from typing import Any

import numpy as np

from matcli.geo.legends import rgb
from matcli.report.evaluation import bar, caveats, confusion_section, headline, runs_section
from matcli.report.page import inline_image, page, percent, table

_BLANK, _RIGHT, _WRONG = (255, 255, 255), (200, 206, 214), (200, 40, 30)


def map_page(
    metrics: dict[str, Any], colours: Sequence[str], previews: Sequence[tuple[str, np.ndarray, np.ndarray]]
) -> str:
    """A preview is a name, a map and its truth, as places in `metrics["classes"]` counted from 1."""
    figures = {"pixel_accuracy": "Pixel accuracy", "miou": "Mean IoU", "mean_class_accuracy": "Mean class accuracy"}
    sections = [
        headline(metrics, figures | {"unmapped": "Labelled but unmapped"}, "Pixels scored"),
        caveats(metrics, "pixels"),
        runs_section(metrics, "Pixels", {"pixel_accuracy": "Pixel accuracy", "miou": "Mean IoU"}),
        _per_class(metrics, colours),
        *(_pictures(*preview, colours) for preview in previews),
        confusion_section(metrics["classes"], np.array(metrics["confusion"])),
    ]
    return page("Material map report", "\n".join(sections))


def _per_class(metrics: dict[str, Any], colours: Sequence[str]) -> str:
    rows = []
    for name, colour in zip(metrics["classes"], colours, strict=True):
        figures = metrics["per_class"][name]
        area = f"{figures['mapped_pixels']:,} px" if figures["area"] is None else f"{figures['area'] / 1e4:,.2f} ha"
        rows.append(
            f'<th><span class="swatch" style="background:{colour}"></span>{escape(name)}</th><td>{figures["n"]:,}</td>'
            f"<td>{percent(figures['iou'])}{bar(figures['iou'])}</td><td>{percent(figures['accuracy'])}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{area}</td>"
        )
    header = '<th>Class</th><th>Pixels</th><th class="text">IoU</th><th>Accuracy</th><th>Precision</th><th>Mapped</th>'
    return "<h2>Classes</h2>" + table("figures", header, rows)


def _pictures(name: str, predicted: np.ndarray, truth: np.ndarray, colours: Sequence[str]) -> str:
    palette = np.array([_BLANK, *map(rgb, colours)], np.uint8)
    outcome = np.where((truth > 0) & (predicted > 0), 1 + (truth != predicted), 0)
    pictures = {
        "Map": palette[predicted],
        "Truth": palette[truth],
        "Errors, in red": np.array([_BLANK, _RIGHT, _WRONG], np.uint8)[outcome],
    }
    figures = "".join(
        f"<figure>{inline_image(picture, caption)}<figcaption>{caption}</figcaption></figure>"
        for caption, picture in pictures.items()
    )
    return f'<h2>{escape(PurePath(name).name)}</h2><div class="maps">{figures}</div>'
