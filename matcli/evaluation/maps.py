"""The part of `evaluate` that scores maps against labels."""

import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from matcli.errors import InputError, listing
from matcli.evaluation.map_areas import MappedGround, shared_counts
from matcli.evaluation.metrics import mean_over_runs, summarise_map
from matcli.geo.footprints import Footprint
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.grids import cell_area
from matcli.geo.legends import ID_COUNT, MAX_ID, UNLABELLED, Legend, colour_of, title
from matcli.geo.mask_files import open_mask
from matcli.geo.masks import TEST, TRAIN, Mask, merged_legends, with_unnamed
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.raster_pool import RasterPool
from matcli.geo.rasters import Raster, open_raster
from matcli.io.locations import Location, file_identity
from matcli.progress import log, track
from matcli.tiles import Window, map_tiles

_HEADLINES = ("pixel_accuracy", "miou", "mean_class_accuracy")
_PREVIEWS, _PREVIEW_SIDE = 8, 900
_OPEN_MAPS = 96

Pair = tuple[Location, Location]  # A map and its truth.


@dataclass(frozen=True)
class _Scored:
    """`counts` has the truth's ids down and the map's across. `preview` is both, reduced.

    `trained_on` and `outside_legend` count the truth's pixels that are not scored, for those two reasons.
    """

    name: str
    legends: tuple[Legend, Legend]
    counts: np.ndarray
    ground: MappedGround
    trained_on: int
    outside_legend: int
    is_simulated: bool
    preview: np.ndarray | None


@dataclass(frozen=True)
class MapScores:
    """The metrics of some maps, each class's colour, and for a few maps their name with a reduced map and truth."""

    metrics: dict[str, Any]
    colours: list[str]
    previews: list[tuple[str, np.ndarray, np.ndarray]]


def score_maps(runs: Sequence[tuple[str, Sequence[Pair]]], legend: Legend, with_previews: bool) -> MapScores:
    """Score named runs of maps. The pairs of a run are pooled, and the headline figures are the mean over the runs."""
    pairs = [(run, pair) for run, (_, members) in enumerate(runs) for pair in members]
    shown = set(np.linspace(0, len(pairs) - 1, _PREVIEWS if with_previews else 0).round().tolist())
    reread = _map_reader(legend)
    tracked = enumerate(track(pairs, "scoring", len(pairs)))
    scored = [_score(*pair, legend, reread, number in shown) for number, (_, pair) in tracked]
    merged, tables = merged_legends([own for one in scored for own in reversed(one.legends)])
    places = np.zeros(ID_COUNT, int)  # From 1 in the merged legend, with 0 for no class.
    places[list(merged)] = range(1, len(merged) + 1)
    map_places, truth_places = ([places[table] for table in tables[start::2]] for start in (0, 1))
    counts = np.zeros((len(runs), len(merged) + 1, len(merged) + 1), np.int64)
    previews = []
    for (run, _), one, by_map, by_truth in zip(pairs, scored, map_places, truth_places, strict=True):
        np.add.at(counts[run], (by_truth[:, None], by_map), one.counts)
        if one.preview is not None:
            previews.append((one.name, by_map[one.preview[1]], by_truth[one.preview[0]]))
    for run, (name, _) in enumerate(runs):
        if not counts[run, 1:, 1:].any():
            raise _nothing_to_score(
                name, any(one.trained_on for (own, _), one in zip(pairs, scored, strict=True) if own == run)
            )
    classes = [title(*item) for item in merged.items()]
    pixels, areas = _mapped_extents(scored, map_places, len(merged))
    metrics = summarise_map(counts.sum(0), classes, pixels, areas)
    if len(runs) > 1:
        scores = [summarise_map(own, classes, pixels, areas) for own in counts]
        metrics |= mean_over_runs(scores, _HEADLINES) | {"accuracy": np.mean([s["accuracy"] for s in scores]).item()}
        metrics["runs"] = [
            {"file": name, **{key: score[key] for key in ("n", *_HEADLINES)}}
            for (name, _), score in zip(runs, scores, strict=True)
        ]
    metrics["trained_on"] = sum(one.trained_on for one in scored)
    metrics["outside_legend"] = sum(one.outside_legend for one in scored)
    metrics["simulated"] = any(one.is_simulated for one in scored)
    _log_summary(metrics, len(runs))
    return MapScores(metrics, [colour_of(*item) for item in merged.items()], previews)


def _log_summary(metrics: dict[str, Any], runs: int) -> None:
    if metrics["trained_on"]:
        log.warning(f"left out {metrics['trained_on']:,} labelled pixels that the model was trained on")
    if metrics["unmapped"] > 0.001:
        log.warning(f"{metrics['unmapped']:.1%} of the labelled pixels are not on the map, and are not scored")
    over = f" (mean of {runs} runs)" if runs > 1 else ""
    pixels = f"{metrics['n']:,} {'simulated ' * metrics['simulated']}pixels"
    log.info(f"pixel accuracy {metrics['pixel_accuracy']:.1%}, mIoU {metrics['miou']:.1%}{over}, on {pixels}")


def _nothing_to_score(name: str, was_trained_on: bool) -> InputError:
    if not was_trained_on:
        return InputError(f"{name}: maps no pixel that has a label by a person; check --truth and its split")
    return InputError(
        f"{name}: its truth labels pixels that the model was trained on, which would inflate accuracy; "
        "hold out a region, or polygons with `matcli labels --test`"
    )


def _mapped_extents(scored: Sequence[_Scored], places: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """Return 2 x classes: each class's mapped pixels, and their area in square metres (NaN off any map)."""
    extents = np.zeros((classes + 1, 2))
    with gdal_settings():
        for one, own_places, counts in zip(scored, places, shared_counts([one.ground for one in scored]), strict=True):
            area = cell_area(one.ground.grid) if one.ground.grid.crs else np.nan
            np.add.at(extents, own_places, counts[:, None] * [1, area])
    return extents[1:].T


def _map_reader(legend: Legend) -> Callable[[Location, Window], np.ndarray]:
    """Return a function that reads a window of any map again. There may be more maps than can stay open."""
    pool = RasterPool(as_classes=True)
    masks = lru_cache(_OPEN_MAPS)(lambda source: mask_of_raster(pool.get(source), legend, is_map=True))
    return lambda source, window: masks(os.fspath(source)).read(window)


def _score(
    source: Location,
    truth_source: Location,
    legend: Legend,
    reread: Callable[[Location, Window], np.ndarray],
    with_preview: bool,
) -> _Scored:
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(source, as_classes=True))
        predicted = mask_of_raster(raster, legend, is_map=True)
        truth = open_mask(stack, truth_source, raster, legend, zero_is_class=not legend and 0 in predicted.legend)
        _refuse_other_names(truth, predicted)
        counted_use = TEST if truth.is_split else TRAIN
        footprints = _footprint_readers(raster)
        # The usual mark for pixels to ignore is no class, if neither the truth nor the model calls it one.
        ignores_255 = bool(predicted.legend) and MAX_ID not in truth.legend | predicted.legend

        def labels(window: Window) -> np.ndarray:
            ids, use = truth.read(window)
            return np.where(use == counted_use, ids, UNLABELLED)

        sampled = raster.meta.get("trained_pixels", [])  # A map of 0.2.0 knows only that there are such pixels.
        if any(labels(Window(row, column, 1, 1)).item() != UNLABELLED for row, column in sampled):
            raise _nothing_to_score(raster.name, was_trained_on=True)
        step = -(-max(raster.grid.shape) // _PREVIEW_SIDE)

        def count(tile: Window) -> tuple[np.ndarray, int, np.ndarray]:
            both = np.stack([labels(tile), predicted.read(tile)[0]])
            labelled = np.count_nonzero(both[0] != UNLABELLED)
            for read in footprints if labelled else ():
                both[0][read(tile)[0]] = UNLABELLED
            trained = labelled - np.count_nonzero(both[0] != UNLABELLED)
            pairs = np.bincount((both[0].astype(np.int32) * ID_COUNT + both[1]).ravel(), minlength=ID_COUNT**2)
            reduced = both[:, -tile.top % step :: step, -tile.left % step :: step].copy()
            return pairs.reshape(ID_COUNT, ID_COUNT), int(trained), reduced

        counts, trained_on = np.zeros((ID_COUNT, ID_COUNT), np.int64), 0
        rows: dict[int, list[np.ndarray]] = {}
        for tile, (pairs, trained, part) in map_tiles(count, raster.grid.shape, "comparing"):
            counts += pairs
            trained_on += trained
            rows.setdefault(tile.top, []).append(part)
        labelled = counts.sum(1)
        ignored = int(labelled[MAX_ID]) * ignores_255
        labelled[MAX_ID] -= ignored
        truth_legend = _named_like(with_unnamed(truth.legend, labelled), predicted.legend)
        ground = MappedGround(raster.grid, file_identity(truth_source), counts.sum(0), partial(reread, source))
        return _Scored(
            raster.name,
            (truth_legend, with_unnamed(predicted.legend, counts.sum(0))),
            counts,
            ground,
            trained_on,
            truth.outside_legend + ignored,
            bool(raster.meta.get("simulated")),
            np.block(list(rows.values())) if with_preview else None,
        )


def _footprint_readers(raster: Raster) -> list[Callable[[Window], np.ndarray]]:
    """Return, for each scene that the map's model learned from, a reader of the pixels that it learned from."""
    try:
        return [Footprint(**stored).reader(raster.grid) for stored in raster.meta.get("footprints", [])]
    except (TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{raster.name}: its record of the training pixels is damaged; map it again") from error


def _named_like(legend: Legend, other: Legend) -> Legend:
    return {number: entry if entry.name else other.get(number, entry) for number, entry in legend.items()}


def _refuse_other_names(truth: Mask, predicted: Mask) -> None:
    ours, theirs = ({entry.name.lower() for entry in mask.legend.values()} - {""} for mask in (truth, predicted))
    if ours and theirs and not ours & theirs:
        raise InputError(
            f"{truth.name}: has the classes {listing(sorted(ours))}, but {predicted.name} has "
            f"{listing(sorted(theirs))}; name them alike"
        )
