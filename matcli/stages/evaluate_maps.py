"""The part of `evaluate` that scores maps against labels."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matcli.datasets.masks import TEST, TRAIN, Mask, from_ids, merged_legends, open_mask, with_unnamed
from matcli.errors import InputError, listing
from matcli.io.legends import MOST_ID, Legend, colour_of, title
from matcli.io.rasters import open_raster
from matcli.io.streams import Location
from matcli.learn.metrics import mean_over_runs, summarise_map
from matcli.progress import log, track
from matcli.satellite.grids import cell_area
from matcli.tiles import Window, map_tiles

_HEADLINES = ("pixel_accuracy", "miou", "mean_class_accuracy")
_IDS = MOST_ID + 1
_PREVIEWS, _PREVIEW_SIDE = 8, 900

Pair = tuple[Location, Location]  # A map and its truth.


@dataclass(frozen=True)
class _Scored:
    """`counts` has the truth's ids down and the map's across. `preview` is both, reduced."""

    name: str
    legends: tuple[Legend, Legend]
    counts: np.ndarray
    cell_area: float | None
    preview: np.ndarray | None


def score_maps(runs: Sequence[tuple[str, Sequence[Pair]]], legend: Legend, report: Path | None) -> dict[str, Any]:
    """The pairs of a run are pooled. The headline figures are the mean over the runs."""
    pairs = [(run, pair) for run, (_, members) in enumerate(runs) for pair in members]
    shown = set(np.linspace(0, len(pairs) - 1, _PREVIEWS if report else 0).round().tolist())
    scored = [_score(*pair, legend, n in shown) for n, (_, pair) in enumerate(track(pairs, "scoring", len(pairs)))]
    merged, tables = merged_legends([own for one in scored for own in reversed(one.legends)])
    places = np.zeros(_IDS, int)
    places[list(merged)] = range(1, len(merged) + 1)
    counts, areas = np.zeros((len(runs), len(merged) + 1, len(merged) + 1), np.int64), np.zeros(len(merged) + 1)
    previews = []
    for (run, _), one, by_map, by_truth in zip(pairs, scored, tables[::2], tables[1::2], strict=True):
        np.add.at(counts[run], (places[by_truth][:, None], places[by_map]), one.counts)
        np.add.at(areas, places[by_map], one.counts.sum(0) * (one.cell_area or np.nan))
        if one.preview is not None:
            previews.append((one.name, places[by_map][one.preview[1]], places[by_truth][one.preview[0]]))
    for (name, _), own in zip(runs, counts, strict=True):
        if not own[1:, 1:].any():
            raise InputError(f"{name}: maps no pixel that has a label by a person; check --truth and its split")
    classes = [title(*item) for item in merged.items()]
    metrics = summarise_map(counts.sum(0), classes, areas[1:])
    if len(runs) > 1:
        scores = [summarise_map(own, classes, areas[1:]) for own in counts]
        metrics |= mean_over_runs(scores, _HEADLINES) | {"accuracy": np.mean([s["accuracy"] for s in scores]).item()}
        metrics["runs"] = [
            {"file": name, **{key: score[key] for key in ("n", *_HEADLINES)}}
            for (name, _), score in zip(runs, scores, strict=True)
        ]
    if report:
        from matcli.report.maps import map_page

        report.write_text(map_page(metrics, [colour_of(*item) for item in merged.items()], previews), encoding="utf-8")
    if metrics["unmapped"] > 0.001:
        log.warning(f"{metrics['unmapped']:.1%} of the labelled pixels are not on the map, and are not scored")
    over = f" (mean of {len(runs)} runs)" if len(runs) > 1 else ""
    log.info(
        f"pixel accuracy {metrics['pixel_accuracy']:.1%}, mIoU {metrics['miou']:.1%}{over}, on {metrics['n']:,} pixels"
    )
    return metrics


def _score(source: Location, truth_source: Location, legend: Legend, with_preview: bool) -> _Scored:
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(source))
        predicted = from_ids(raster, legend)
        truth = open_mask(stack, truth_source, raster, legend)
        counted_use = TEST if truth.is_split else TRAIN

        def labels(window: Window) -> np.ndarray:
            ids, use = truth.read(window)
            return ids * (use == counted_use)

        if any(labels(Window(row, column, 1, 1)).any() for row, column in raster.meta.get("trained_pixels", [])):
            raise InputError(
                f"{truth.name}: labels pixels that the model of {raster.name} was trained on, which inflates accuracy; "
                "hold out a region, or polygons with `matcli labels --test`"
            )
        step = -(-max(raster.grid.shape) // _PREVIEW_SIDE)

        def count(tile: Window) -> tuple[np.ndarray, np.ndarray]:
            both = np.stack([labels(tile), predicted.read(tile)[0]])
            pairs = np.bincount((both[0].astype(np.uint16) * _IDS + both[1]).ravel(), minlength=_IDS * _IDS)
            return pairs.reshape(_IDS, _IDS), both[:, -tile.top % step :: step, -tile.left % step :: step].copy()

        counts, rows = np.zeros((_IDS, _IDS), np.int64), {}  # type: ignore[var-annotated]
        for tile, (pairs, part) in map_tiles(count, raster.grid.shape, "comparing"):
            counts += pairs
            rows.setdefault(tile.top, []).append(part)
        legends = with_unnamed(truth.legend, counts.sum(1)), with_unnamed(predicted.legend, counts.sum(0))
        _refuse_other_names(truth, predicted)
        legends = _named_like(legends[0], predicted.legend), legends[1]
        area = cell_area(raster.grid) if raster.grid.crs else None
    return _Scored(raster.name, legends, counts, area, np.block(list(rows.values())) if with_preview else None)


def _named_like(legend: Legend, other: Legend) -> Legend:
    return {number: entry if entry.name else other.get(number, entry) for number, entry in legend.items()}


def _refuse_other_names(truth: Mask, predicted: Mask) -> None:
    ours, theirs = ({entry.name.lower() for entry in mask.legend.values()} - {""} for mask in (truth, predicted))
    if ours and theirs and not ours & theirs:
        raise InputError(
            f"{truth.name}: has the classes {listing(sorted(ours))}, but {predicted.name} has "
            f"{listing(sorted(theirs))}; name them alike"
        )
