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

_MAX_OPEN_MAPS = 96
_MAX_UNMAPPED_WITHOUT_WARNING = 0.001  # As a share of the labelled pixels.


class NumberedComparison(NamedTuple):
    """A comparison, with lookup tables of ID_COUNT entries from the map's ids and the truth's ids to class numbers."""

    comparison: MapComparison
    map_numbers: np.ndarray
    truth_numbers: np.ndarray


@dataclass(frozen=True)
class SceneScores:
    """The figures of one map by itself.

    Attributes:
        name: The map's path, or what messages call it if it came through a pipe.
        numbered: Its comparison with its truth, which has a preview.
        headlines: Its headline figures, or None if none of its pixels is scored.
        pairs: A row for each cell of its confusion matrix that is not 0: the true and the mapped class number, and the
            count. The mapped number is 0 for labelled pixels that are not on the map.
    """

    name: str
    numbered: NumberedComparison
    headlines: MapRun | None
    pairs: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Return those rows of `pairs` that count wrong pixels."""
        true, mapped, _ = self.pairs.T
        return self.pairs[(mapped > 0) & (mapped != true)]


@dataclass(frozen=True)
class MapScores:
    """The metrics of some maps, with what a report needs to draw them.

    Attributes:
        metrics: The metrics of all the runs.
        colours: The colour of each of `metrics["classes"]`, as #rrggbb.
        scenes: Each map's own figures, in the order of the inputs. It is empty unless previews were asked for.
    """

    metrics: MapMetrics
    colours: list[str]
    scenes: list[SceneScores]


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
    scenes = [
        _scene_scores(run.name if run.is_one_file else scene.comparison.name, scene, classes)
        for run, maps in zip(runs, maps_by_run, strict=True)
        for scene in maps
        if with_previews
    ]
    return MapScores(metrics, colours, scenes)


def _compare_all(runs: Sequence[RunOfMaps], legend: Legend, with_previews: bool) -> list[MapComparison]:
    """Compare every map of every run with its truth, in order."""
    pairs = [pair for run in runs for pair in run.pairs]
    previewed_maps = len(pairs) if with_previews else 0
    return [compare_map(pair, legend, previewed_maps) for pair in track(pairs, "scoring", len(pairs))]


def _number_classes(comparisons: Sequence[MapComparison]) -> tuple[Legend, list[NumberedComparison]]:
    """Merge the legends of all maps and truths, and return the result with each comparison's class numbers."""
    legends = [legend for comparison in comparisons for legend in (comparison.map_legend, comparison.truth_legend)]
    merged, tables = merged_legends(legends)
    number_of_id = np.zeros(ID_COUNT, int)
    number_of_id[list(merged)] = range(1, len(merged) + 1)
    return merged, [
        NumberedComparison(comparison, number_of_id[map_table], number_of_id[truth_table])
        for comparison, map_table, truth_table in zip(comparisons, tables[0::2], tables[1::2], strict=True)
    ]


def _pooled_counts(maps: Sequence[NumberedComparison], class_count: int) -> np.ndarray:
    """Return the confusion matrix of some maps over the class numbers, including 0."""
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for comparison, map_numbers, truth_numbers in maps:
        true_ids, mapped_ids = np.nonzero(comparison.counts)
        np.add.at(counts, (truth_numbers[true_ids], map_numbers[mapped_ids]), comparison.counts[true_ids, mapped_ids])
    return counts


def _run_counts(name: str, maps: Sequence[NumberedComparison], class_count: int) -> np.ndarray:
    """Return a run's `_pooled_counts`. Raise InputError if it scores no pixel."""
    counts = _pooled_counts(maps, class_count)
    if counts[1:, 1:].any():
        return counts
    if any(numbered.comparison.trained_on for numbered in maps):
        raise trained_on_error(name)
    raise InputError(f"{name}: maps no pixel that has a label by a person; check --truth and its split")


def _run_boundaries(maps: Sequence[NumberedComparison], class_count: int) -> BoundaryCounts:
    """Return the boundary pixels of all of a run's maps, by class number."""
    total = BoundaryCounts.zeros(class_count + 1)
    for comparison, map_numbers, truth_numbers in maps:
        total += comparison.boundaries.renumbered(truth_numbers, map_numbers, class_count + 1)
    return total


def _mapped_extents(
    maps: Sequence[NumberedComparison], legend: Legend, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's number of mapped pixels, and their area in square metres (NaN if a map has no CRS)."""
    read_map = _map_reader(legend)
    grounds = [
        MappedGround(
            grid=comparison.grid,
            scene=file_identity(comparison.pair.truth) or os.fspath(comparison.pair.truth),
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


def _scene_scores(name: str, scene: NumberedComparison, classes: Sequence[str]) -> SceneScores:
    """Score one map against its truth, apart from the other maps, for the report's table of scenes."""
    counts = _pooled_counts([scene], len(classes))
    counts[0] = 0
    headlines = None
    if counts[:, 1:].any():
        no_extents = np.zeros(len(classes))
        figures = summarise_map(counts, _run_boundaries([scene], len(classes)), classes, no_extents, no_extents)
        headlines = _run_headlines(name, figures)
    return SceneScores(name, scene, headlines, nonzero_cells(counts))


def nonzero_cells(counts: np.ndarray) -> np.ndarray:
    """Return the row, the column and the value of each cell of a matrix that is not 0, as cells x 3."""
    return np.column_stack([*np.nonzero(counts), counts[counts != 0]])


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
