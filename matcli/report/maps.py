"""The page that `evaluate --report` writes for maps."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from html import escape
from pathlib import PurePath

import numpy as np

from matcli.errors import UsageError
from matcli.evaluation.boundaries import TOLERANCE
from matcli.evaluation.maps import MapScores, SceneScores, nonzero_cells, truth_without_edges
from matcli.evaluation.metric_types import MapClassMetrics, MapMetrics
from matcli.io.locations import Location
from matcli.io.streams import seekable
from matcli.report.map_imagery import GivenImage
from matcli.report.map_viewer import viewer_scenes, viewer_section
from matcli.report.metric_sections import (
    caveats,
    confusion_section,
    headline,
    percent_with_bar,
    percent_with_deviation,
    runs_section,
)
from matcli.report.page import page, percent, table
from matcli.report.zoom_view import ZOOM_SCRIPTS, ZOOM_STYLE

_MAX_PAGE_BYTES = 19_000_000
_SQUARE_METRES_PER_HECTARE = 10_000
_VIEWER_SCRIPTS = (*ZOOM_SCRIPTS, "map_layers.js", "map_readout.js", "map_panes.js", "map_viewer.js")
_TABLE_SCRIPTS = ("table_keys.js", "long_tables.js")
_STYLES = ("evidence.css", ZOOM_STYLE, "maps.css")

_CLASS_COLUMNS = {
    "Pixels": "How many of the scored pixels truly have this class.",
    "IoU": "The intersection over union: the pixels that have the class in both the map and the truth, as a share of "
    "those that have it in either.",
    "Accuracy": "The share of the class's true pixels that the map finds. It is also called recall.",
    "Precision": "The share of the pixels mapped as this class that truly have it.",
    "Boundary F1": f"How well the edges of the class agree with the true ones, to within {TOLERANCE} pixels.",
    "Area ratio": "The mapped area divided by the true area, among the scored pixels. Above 1, the map has too much.",
    "Mapped": "The area of the class on the whole map, labelled or not. Without a CRS, it is given in pixels.",
}


def map_page(scores: MapScores, imagery: Sequence[Location]) -> str:
    """Return the HTML report on maps. `imagery` has one image for all the maps, or one for each, or none."""
    scenes = scores.scenes
    titles = _distinct_titles([scene.name for scene in scenes])
    order = sorted(range(len(scenes)), key=lambda index: _worst_first(scenes[index]))
    ranked = [(titles[index], scenes[index]) for index in order]
    classes = scores.metrics["classes"]

    def html(pictured: list[dict[str, object]], pictured_count: int) -> str:
        data = {
            "classes": classes,
            "colours": scores.colours,
            "scenes": pictured,
            "pairsLeftOut": _summed_pairs([scene for _, scene in ranked[pictured_count:]], len(classes)),
        }
        body = _body(scores, ranked, pictured_count)
        scripts = (*_VIEWER_SCRIPTS, *_TABLE_SCRIPTS) if pictured_count else _TABLE_SCRIPTS
        return page("Material map report", body, _STYLES, scripts, data)

    with ExitStack() as stack:
        images = _image_of_each_map(stack, imagery, len(scenes))
        room = _MAX_PAGE_BYTES - len(html([], len(scenes)).encode())
        pictured = viewer_scenes(((titles[index], scenes[index], images[index]) for index in order), room)
    return html(pictured, len(pictured))


def _image_of_each_map(stack: ExitStack, imagery: Sequence[Location], count: int) -> Sequence[GivenImage | None]:
    """Return the image of `--imagery` for each of `count` maps. A pipe's content is kept until `stack` closes."""
    if len(imagery) not in (0, 1, count):
        raise UsageError(f"give --imagery once, or once for each of the {count} maps")
    images: list[GivenImage | None] = [GivenImage(source, stack.enter_context(seekable(source))) for source in imagery]
    return images if len(images) == count else (images or [None]) * count


def _distinct_titles(paths: Sequence[str]) -> list[str]:
    """Return the files' names, with as many of their folders as it takes to tell them apart."""
    parts = [PurePath(path).parts for path in paths]
    depth = 1
    while len({path[-depth:] for path in parts}) < len(set(parts)):
        depth += 1
    return [str(PurePath(*path[-depth:])) for path in parts]


def _worst_first(scene: SceneScores) -> tuple[float, int]:
    """Return the key that sorts scenes by rising pixel accuracy, with those that have no scored pixel last."""
    return (scene.headlines["pixel_accuracy"], -scene.headlines["n"]) if scene.headlines else (np.inf, 0)


def _summed_pairs(scenes: Sequence[SceneScores], class_count: int) -> list[list[int]]:
    """Return the `pairs` of all these scenes together."""
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for scene in scenes:
        true, mapped, pixels = scene.pairs.T
        counts[true, mapped] += pixels
    return nonzero_cells(counts).tolist()


def _body(scores: MapScores, ranked: Sequence[tuple[str, SceneScores]], pictured: int) -> str:
    """Return the page's sections. `ranked` has each scene with its title, and the first `pictured` have pictures."""
    metrics = scores.metrics
    sections = [
        _headline(metrics),
        _caveats(metrics),
        _cut_notice(pictured, len(ranked)),
        viewer_section() if pictured else "",
        _runs_section(metrics, len(ranked)),
        _scene_table(ranked, metrics, pictured) if len(ranked) > 1 else "",
        _class_table(metrics, scores.colours, has_viewer=pictured > 0),
        _matrix(metrics, has_viewer=pictured > 0),
    ]
    return "\n".join(sections)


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


def _cut_notice(pictured: int, total: int) -> str:
    """Return a paragraph that says how many scenes have no pictures, or nothing if all have them."""
    if pictured == total:
        return ""
    return (
        f'<p class="notice">To keep this page under 20 MB, pictures are left out for the best {total - pictured:,} of '
        f"the {total:,} scenes. All of them count in the figures. To see one, evaluate its map by itself.</p>"
    )


def _runs_section(metrics: MapMetrics, scene_count: int) -> str:
    """Return the table of the runs, unless each run is one scene, which the table of the scenes then shows."""
    runs = [
        (run["file"], run["n"], [run["pixel_accuracy"], run["miou"], run["boundary_f1"]])
        for run in metrics.get("runs", [])
    ]
    return (
        "" if len(runs) == scene_count else runs_section(["Pixels", "Pixel accuracy", "Mean IoU", "Boundary F1"], runs)
    )


def _scene_table(ranked: Sequence[tuple[str, SceneScores]], metrics: MapMetrics, pictured: int) -> str:
    """Return the table of each scene's figures. The titles of the first `pictured` lead to their pictures."""
    rows = []
    for index, (title, scene) in enumerate(ranked):
        place = {"scene": index} if index < pictured else None
        # The keyboard reaches a scene through the figures of its row, so its title need not be a stop as well.
        heading = f'<span data-show data-scene="{index}">{escape(title)}</span>' if place else escape(title)
        rows.append(f"<th>{heading}</th>{_scene_cells(scene, metrics['classes'], place)}")
    header = (
        '<th>Scene</th><th class="text">Pixel accuracy</th><th>Mean IoU</th><th>Boundary F1</th><th>Scored pixels</th>'
        '<th>Wrong pixels</th><th class="text">Commonest error</th>'
    )
    note = "The scene with the lowest pixel accuracy comes first. Choose a scene or an error to see it."
    if len(metrics.get("runs", [])) == len(ranked):
        note += " Each map is a run of its own, so the figures at the top of the page are the mean of these."
    return f"<h2>Scenes</h2><p>{note}</p>" + table("figures scenes", header, rows)


def _scene_cells(scene: SceneScores, classes: Sequence[str], place: Mapping[str, int] | None) -> str:
    """Return the cells of a scene's row after its title. `place` leads to its pictures, if it has any."""
    figures = scene.headlines
    if not figures:
        return '<td class="text" colspan="6">None of its pixels is scored.</td>'
    errors = scene.errors
    wrong = _link(f"{errors[:, 2].sum():,}", place)
    commonest = ""
    if len(errors):
        true, mapped, _ = errors[errors[:, 2].argmax()]
        text = escape(f"{classes[true - 1]} taken for {classes[mapped - 1]}")
        commonest = _link(text, place and {**place, "true": true, "mapped": mapped})
    return (
        f"<td>{percent_with_bar(figures['pixel_accuracy'])}</td><td>{percent(figures['miou'])}</td>"
        f"<td>{percent(figures['boundary_f1'])}</td><td>{figures['n']:,}</td><td>{wrong}</td>"
        f'<td class="text">{commonest}</td>'
    )


def _link(content: str, target: Mapping[str, int] | None) -> str:
    """Return HTML as a button that makes the viewer show `target`, or as it is without one. See `map_viewer.js`."""
    if not target:
        return content
    attributes = "".join(f' data-{name}="{value}"' for name, value in target.items())
    return f'<button type="button" data-show{attributes}>{content}</button>'


def _class_table(metrics: MapMetrics, colours: Sequence[str], has_viewer: bool) -> str:
    """Return the table of each class's colour and figures, and what its columns mean."""
    rows = []
    for number, (name, colour) in enumerate(zip(metrics["classes"], colours, strict=True), 1):
        figures = metrics["per_class"][name]
        title = f'<span class="swatch" style="background:{colour}"></span>{escape(name)}'
        rows.append(
            f"<th>{_link(title, {'class': number} if has_viewer else None)}</th><td>{figures['n']:,}</td>"
            f"<td>{percent_with_bar(figures['iou'])}</td><td>{percent(figures['accuracy'])}</td>"
            f"<td>{percent(figures['precision'])}</td><td>{percent(figures['boundary_f1'])}</td>"
            f"<td>{_area_ratio(figures)}</td><td>{_mapped_extent(figures)}</td>"
        )
    header = "".join(
        f'<th class="text">{caption}</th>' if caption == "IoU" else f"<th>{caption}</th>"
        for caption in ("Class", *_CLASS_COLUMNS)
    )
    meanings = "".join(f"<li><b>{caption}.</b> {meaning}</li>" for caption, meaning in _CLASS_COLUMNS.items())
    note = "<p>Choose a class, or a cell of the matrix below, to see where its pixels are.</p>" if has_viewer else ""
    return f'<h2>Classes</h2>{note}{table("figures", header, rows)}<ul class="meanings">{meanings}</ul>'


def _matrix(metrics: MapMetrics, has_viewer: bool) -> str:
    """Return the confusion matrix, whose cells lead to their pixels."""
    classes = metrics["classes"]

    def cell(truth: int, mapped: int, count: str) -> str:
        meaning = escape(f"{classes[truth]} mapped as {classes[mapped]}")
        return _link(f'<span title="{meaning}">{count}</span>', {"true": truth + 1, "mapped": mapped + 1})

    return confusion_section(classes, np.array(metrics["confusion"]), cell_content=cell if has_viewer else None)


def _area_ratio(figures: MapClassMetrics) -> str:
    """Return a class's ratio of mapped to true area, or a dash if it has no truth."""
    return "&ndash;" if figures["area_ratio"] is None else f"{figures['area_ratio']:,.2f}"


def _mapped_extent(figures: MapClassMetrics) -> str:
    """Return a class's area: in square metres below a hectare, else in hectares, or in pixels without a CRS."""
    area = figures["area"]
    if area is None:
        return f"{figures['mapped_pixels']:,} px"
    if area >= _SQUARE_METRES_PER_HECTARE:
        return f"{area / _SQUARE_METRES_PER_HECTARE:,.2f} ha"
    if area >= 10:
        return f"{area:,.0f} m&sup2;"
    return f"{np.format_float_positional(area, 2, fractional=False, trim='-')} m&sup2;"
