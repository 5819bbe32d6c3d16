"""Scoring runs of maps against their labels.

Each map is compared with its truth in their own class ids. Their legends are then merged, and all counts are brought to
*class numbers*: the positions in the merged legend, from 1, with 0 for a pixel that has no class.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.boundaries import BoundaryCounts
from matcli.evaluation.map_areas import MappedGround, shared_extents
from matcli.evaluation.map_comparison import MapComparison, compare_map, trained_on_error
from matcli.evaluation.metric_types import MapFigures, MapMetrics, MapRun
from matcli.evaluation.metrics import mean_and_deviation, summarise_map
from matcli.evaluation.runs import RunOfMaps
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.legends import ID_COUNT, Legend, class_title, colour_of
from matcli.geo.masks import merged_legends
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.raster_pool import RasterPool
from matcli.io.locations import Location, file_identity
from matcli.progress import log, track
from matcli.tiles import Window

_MAX_PREVIEWS = 8
_MAX_OPEN_MAPS = 96
_MAX_UNMAPPED_WITHOUT_WARNING = 0.001  # As a share of the labelled pixels.


class MapPreview(NamedTuple):
    """A map's name, with the map and its truth at a reduced size, each as height x width class numbers."""

    name: str
    predicted: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class MapScores:
    """The metrics of some maps, with what a report needs to draw them.

    Attributes:
        metrics: The metrics of all the runs.
        colours: The colour of each of `metrics["classes"]`, as #rrggbb.
        previews: A few of the maps, spread evenly over all of them.
    """

    metrics: MapMetrics
    colours: list[str]
    previews: list[MapPreview]


class _NumberedComparison(NamedTuple):
    """A comparison, with lookup tables of ID_COUNT entries from the map's ids and the truth's ids to class numbers."""

    comparison: MapComparison
    map_numbers: np.ndarray
    truth_numbers: np.ndarray


def score_maps(runs: Sequence[RunOfMaps], legend: Legend, with_previews: bool) -> MapScores:
    """Score runs of maps. The maps of a run are pooled, and the headline figures are the mean over the runs."""
    comparisons = _compare_all(runs, legend, with_previews)
    merged, numbered = _number_classes(comparisons)
    classes = [class_title(class_id, entry) for class_id, entry in merged.items()]
    remaining = iter(numbered)
    maps_by_run = [list(islice(remaining, len(run.pairs))) for run in runs]
    run_counts = [_run_counts(run.name, maps, len(classes)) for run, maps in zip(runs, maps_by_run, strict=True)]
    run_boundaries = [_run_boundaries(maps, len(classes)) for maps in maps_by_run]
    pixels, areas = _mapped_extents(numbered, legend, len(classes))

    with_edges = [boundaries for boundaries in run_boundaries if not boundaries.interiors_only]
    pooled_boundaries = sum(with_edges, BoundaryCounts.zeros(len(classes) + 1))
    figures = summarise_map(np.sum(run_counts, axis=0), pooled_boundaries, classes, pixels, areas)
    if len(runs) > 1:
        headlines = [
            _run_headlines(run.name, summarise_map(counts, boundaries, classes, pixels, areas))
            for run, counts, boundaries in zip(runs, run_counts, run_boundaries, strict=True)
        ]
        _average_runs(figures, headlines)
    metrics: MapMetrics = {
        **figures,
        "trained_on": sum(comparison.trained_on for comparison in comparisons),
        "outside_legend": sum(comparison.outside_legend for comparison in comparisons),
        "simulated": any(comparison.is_simulated for comparison in comparisons),
    }
    _log_summary(metrics)
    colours = [colour_of(class_id, entry) for class_id, entry in merged.items()]
    return MapScores(metrics, colours, _previews(numbered))


def _compare_all(runs: Sequence[RunOfMaps], legend: Legend, with_previews: bool) -> list[MapComparison]:
    """Compare every map of every run with its truth, in order."""
    pairs = [pair for run in runs for pair in run.pairs]
    previewed = set(np.linspace(0, len(pairs) - 1, _MAX_PREVIEWS).round().tolist()) if with_previews else set()
    tracked = track(pairs, "scoring", len(pairs))
    return [compare_map(pair, legend, with_preview=index in previewed) for index, pair in enumerate(tracked)]


def _number_classes(comparisons: Sequence[MapComparison]) -> tuple[Legend, list[_NumberedComparison]]:
    """Merge the legends of all maps and truths, and return the result with each comparison's class numbers."""
    legends = [legend for comparison in comparisons for legend in (comparison.map_legend, comparison.truth_legend)]
    merged, tables = merged_legends(legends)
    number_of_id = np.zeros(ID_COUNT, int)
    number_of_id[list(merged)] = range(1, len(merged) + 1)
    return merged, [
        _NumberedComparison(comparison, number_of_id[map_table], number_of_id[truth_table])
        for comparison, map_table, truth_table in zip(comparisons, tables[0::2], tables[1::2], strict=True)
    ]


def _run_counts(name: str, maps: Sequence[_NumberedComparison], class_count: int) -> np.ndarray:
    """Return a run's confusion matrix over the class numbers, including 0. Raise InputError if it scores no pixel."""
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for comparison, map_numbers, truth_numbers in maps:
        np.add.at(counts, (truth_numbers[:, None], map_numbers), comparison.counts)
    if counts[1:, 1:].any():
        return counts
    if any(numbered.comparison.trained_on for numbered in maps):
        raise trained_on_error(name)
    raise InputError(f"{name}: maps no pixel that has a label by a person; check --truth and its split")


def _run_boundaries(maps: Sequence[_NumberedComparison], class_count: int) -> BoundaryCounts:
    """Return the boundary pixels of all of a run's maps, by class number."""
    total = BoundaryCounts.zeros(class_count + 1)
    for comparison, map_numbers, truth_numbers in maps:
        total += comparison.boundaries.renumbered(truth_numbers, map_numbers, class_count + 1)
    return total


def _mapped_extents(
    maps: Sequence[_NumberedComparison], legend: Legend, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's number of mapped pixels, and their area in square metres (NaN if a map has no CRS)."""
    read_map = _map_reader(legend)
    grounds = [
        MappedGround(
            grid=comparison.grid,
            scene=file_identity(comparison.pair.truth),
            extents=comparison.extents,
            read=partial(read_map, comparison.pair.map),
        )
        for comparison, _, _ in maps
    ]
    totals = np.zeros((2, class_count + 1))
    with gdal_settings():
        for numbered, extents in zip(maps, shared_extents(grounds), strict=True):
            np.add.at(totals.T, numbered.map_numbers, extents.T)
    pixels, areas = totals[:, 1:]
    are_placed = not any(np.isnan(ground.extents).any() for ground in grounds)
    return pixels, areas if are_placed else np.full(class_count, np.nan)


def _map_reader(legend: Legend) -> Callable[[Location, Window], np.ndarray]:
    """Return a function that reads a window of any map again. There may be more maps than can stay open."""
    pool = RasterPool(as_classes=True)
    mask_of = lru_cache(_MAX_OPEN_MAPS)(lambda source: mask_of_raster(pool.get(source), legend, is_map=True))
    return lambda source, window: mask_of(os.fspath(source)).read(window)


def _run_headlines(name: str, figures: MapFigures) -> MapRun:
    return {
        "file": name,
        "n": figures["n"],
        "pixel_accuracy": figures["pixel_accuracy"],
        "miou": figures["miou"],
        "boundary_f1": figures["boundary_f1"],
        "interiors_only": figures["interiors_only"],
        "mean_class_accuracy": figures["mean_class_accuracy"],
    }


def _average_runs(figures: MapFigures, runs: list[MapRun]) -> None:
    """Replace the pooled headline figures by their means over the runs, and add their deviations and the runs."""
    accuracies = [run["pixel_accuracy"] for run in runs]
    figures["accuracy"] = float(np.mean(accuracies))
    figures["pixel_accuracy"], figures["pixel_accuracy_std"] = mean_and_deviation(accuracies)
    figures["miou"], figures["miou_std"] = mean_and_deviation(run["miou"] for run in runs)
    figures["mean_class_accuracy"], figures["mean_class_accuracy_std"] = mean_and_deviation(
        run["mean_class_accuracy"] for run in runs
    )
    # If only one run has a boundary score, the pooled figure is already that one.
    f_scores = [run["boundary_f1"] for run in runs if run["boundary_f1"] is not None]
    if len(f_scores) > 1:
        figures["boundary_f1"], figures["boundary_f1_std"] = mean_and_deviation(f_scores)
    figures["runs"] = runs


def _previews(maps: Sequence[_NumberedComparison]) -> list[MapPreview]:
    """Return the previews of those comparisons that have one, in class numbers."""
    previews = []
    for comparison, map_numbers, truth_numbers in maps:
        if comparison.preview is not None:
            true_ids, mapped_ids = comparison.preview
            previews.append(MapPreview(comparison.name, map_numbers[mapped_ids], truth_numbers[true_ids]))
    return previews


def truth_without_edges(metrics: MapMetrics) -> str | None:
    """Return the truth that covers interiors only as a phrase, such as "truth of 2 of the 5 runs", if there is one."""
    if metrics["interiors_only"]:
        return "truth"
    runs = metrics.get("runs", [])
    count = sum(run["interiors_only"] for run in runs)
    return f"truth of {count} of the {len(runs)} runs" if count else None


def _log_summary(metrics: MapMetrics) -> None:
    if metrics["trained_on"]:
        log.warning(f"left out {metrics['trained_on']:,} labelled pixels that the model was trained on")
    if metrics["unmapped"] > _MAX_UNMAPPED_WITHOUT_WARNING:
        log.warning(f"{metrics['unmapped']:.1%} of the labelled pixels are not on the map, and are not scored")
    if truth := truth_without_edges(metrics):
        log.warning(
            f"the {truth} covers interiors only, so edges and areas are not tested and the scores flatter the map"
        )
    edges = "" if metrics["boundary_f1"] is None else f", boundary F1 {metrics['boundary_f1']:.1%}"
    over = f" (mean of {len(metrics['runs'])} runs)" if "runs" in metrics else ""
    counted = "simulated pixels" if metrics["simulated"] else "pixels"
    log.info(
        f"pixel accuracy {metrics['pixel_accuracy']:.1%}, mIoU {metrics['miou']:.1%}{edges}{over}, "
        f"on {metrics['n']:,} {counted}"
    )
