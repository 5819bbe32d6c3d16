"""Comparing one map with its truth, pixel by pixel. `maps.py` turns such comparisons into metrics."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcli.errors import InputError, listing
from matcli.evaluation.boundaries import MARGIN, BoundaryCounts, common_codes, count_boundaries
from matcli.evaluation.map_previews import MapPreview, PreviewBuilder, ReducedTile, preview_step
from matcli.evaluation.metrics import confusion_matrix
from matcli.evaluation.runs import MapPair
from matcli.geo.class_areas import class_extents
from matcli.geo.footprints import Footprint
from matcli.geo.imagery_links import stored_links
from matcli.geo.legends import ID_COUNT, MAX_ID, UNLABELLED, Legend
from matcli.geo.mask_files import open_mask
from matcli.geo.masks import MODEL_MADE, TEST, TRAIN, Mask, present_classes
from matcli.geo.pixel_areas import PixelAreas
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.io.metadata import ImageryLink
from matcli.tables.labels import class_key
from matcli.tiles import Window, map_tiles


@dataclass(frozen=True)
class MapComparison:
    """How one map agrees with its truth. Each of the two still has its own class ids.

    Attributes:
        pair: The files of the map and of the truth.
        name: What messages call the map.
        grid: The map's grid.
        map_legend: The classes that occur in the map.
        truth_legend: The classes that occur among the labels to score.
        counts: ID_COUNT x ID_COUNT pixel counts, with a row for each id of the truth and a column for each of the map.
        extents: The number of the map's pixels with each id, and their area in square metres, as 2 x ID_COUNT.
        boundaries: The boundary pixels of the truth and of the map, each by its own ids.
        trained_on: The number of labelled pixels that are left out because the model was trained on them.
        outside_legend: The number of the truth's pixels that are left out because no legend has their id or colour.
        is_simulated: Whether the map is marked as simulated.
        imagery: The map's links to the images that it was made from.
        preview: The truth and the map at the size for a report, if that was asked for.
    """

    pair: MapPair
    name: str
    grid: Grid
    map_legend: Legend
    truth_legend: Legend
    counts: np.ndarray
    extents: np.ndarray
    boundaries: BoundaryCounts
    trained_on: int
    outside_legend: int
    is_simulated: bool
    imagery: list[ImageryLink]
    preview: MapPreview | None


class _PixelCounts(NamedTuple):
    """The fields of `MapComparison` that come from reading the pixels, for one tile or for a whole map."""

    counts: np.ndarray
    extents: np.ndarray
    boundaries: BoundaryCounts
    trained_on: int


def compare_map(pair: MapPair, legend: Legend, previewed_maps: int) -> MapComparison:
    """Count how the pixels of a map agree with those labels of its truth that its model was not trained on.

    `previewed_maps` is the number of maps in the report, which sets the size of the preview. With 0 there is none.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(pair.map, as_classes=True))
        predicted = mask_of_raster(raster, legend, is_map=True)
        truth = open_mask(stack, pair.truth, raster, legend, zero_is_class=not legend and 0 in predicted.legend)
        _require_shared_names(truth, predicted)
        _refuse_sampled_training_pixels(raster, truth)
        step = preview_step(raster.grid.shape, previewed_maps) if previewed_maps else None
        (counts, extents, boundaries, trained_on), preview = _count_pixels(raster, predicted, truth, step)

    truth_counts = counts.sum(1)
    outside_legend = truth.outside_legend
    if _ignores_max_id(truth, predicted):
        outside_legend += int(truth_counts[MAX_ID])
        truth_counts[MAX_ID] = 0
    _require_shared_ids(truth, predicted, truth_counts)
    return MapComparison(
        pair=pair,
        name=raster.name,
        grid=raster.grid,
        map_legend=present_classes(predicted.legend, counts.sum(0)),
        truth_legend=_with_names_from(predicted.legend, present_classes(truth.legend, truth_counts)),
        counts=counts,
        extents=extents,
        boundaries=boundaries,
        trained_on=trained_on,
        outside_legend=outside_legend,
        is_simulated=bool(raster.meta.get("simulated")),
        imagery=stored_links(raster.meta),
        preview=preview,
    )


def trained_on_error(name: str) -> InputError:
    """Return the error for a map or a run that cannot be scored because its model was trained on the truth."""
    return InputError(
        f"{name}: its truth labels pixels that the model was trained on, which would inflate accuracy; "
        "hold out a region, or some labels with `matcli labels --test`"
    )


def _ignores_max_id(truth: Mask, predicted: Mask) -> bool:
    """Return whether 255 in the truth is the usual mark for pixels to ignore, which neither file calls a class."""
    return bool(predicted.legend) and MAX_ID not in truth.legend and MAX_ID not in predicted.legend


def _count_pixels(
    raster: Raster, predicted: Mask, truth: Mask, step: int | None
) -> tuple[_PixelCounts, MapPreview | None]:
    """Read a map and its truth tile by tile, and count each pair of ids and the boundary pixels.

    Given a `step`, it also makes a preview whose cells have that side in pixels.
    """
    footprints = _footprint_readers(raster)
    pixel_areas = PixelAreas(raster.grid)
    codes = common_codes(truth.legend, predicted.legend)
    ignores_max_id = _ignores_max_id(truth, predicted)
    builder = PreviewBuilder(raster.grid.shape, step, codes) if step else None

    def count(tile: Window) -> tuple[_PixelCounts, ReducedTile | None]:
        window = tile.grown(MARGIN).clipped(raster.grid.shape)
        rows, columns = tile.slices(window)
        labels = truth.read(window)
        ids = np.stack([_ids_to_score(truth, labels), predicted.read(window)[0]])
        tile_ids = ids[:, rows, columns]  # A view, which follows the changes to `ids`.
        true_ids, mapped_ids = tile_ids
        labelled = np.count_nonzero(true_ids != UNLABELLED)
        if labelled:
            for read_footprint in footprints:
                ids[0][read_footprint(window)[0]] = UNLABELLED
        trained_on = labelled - np.count_nonzero(true_ids != UNLABELLED)
        counts = confusion_matrix(true_ids.astype(np.int32).ravel(), mapped_ids.ravel(), ID_COUNT)
        reduced = None
        if builder:
            is_ignored = ignores_max_id & (true_ids == MAX_ID)
            reduced = builder.reduce(tile, np.where(is_ignored, UNLABELLED, true_ids), mapped_ids)
        is_unlabelled = _lacks_label_by_person(labels, ignores_max_id)
        boundaries = count_boundaries(ids, is_unlabelled, codes, (rows, columns))
        extents = class_extents(mapped_ids, pixel_areas.read(tile))
        return _PixelCounts(counts, extents, boundaries, int(trained_on)), reduced

    total_counts = np.zeros((ID_COUNT, ID_COUNT), np.int64)
    total_extents = np.zeros((2, ID_COUNT))
    total_boundaries = BoundaryCounts.zeros()
    total_trained_on = 0
    for _, (counted, reduced) in map_tiles(count, raster.grid.shape, "comparing"):
        total_counts += counted.counts
        total_extents += counted.extents
        total_boundaries += counted.boundaries
        total_trained_on += counted.trained_on
        if builder and reduced:
            builder.add(reduced)
    totals = _PixelCounts(total_counts, total_extents, total_boundaries, total_trained_on)
    return totals, builder.finished() if builder else None


def _ids_to_score(truth: Mask, labels: np.ndarray) -> np.ndarray:
    """Return the ids in what `truth.read` gave, with UNLABELLED where a label is for training or made by a model."""
    ids, uses = labels
    scored_use = TEST if truth.is_split else TRAIN
    return np.where(uses == scored_use, ids, UNLABELLED)


def _lacks_label_by_person(labels: np.ndarray, ignores_max_id: bool) -> np.ndarray:
    """Return where, in what `truth.read` gave, no person has given a label for either scoring or training."""
    ids, uses = labels
    return (ids >= (MAX_ID if ignores_max_id else UNLABELLED)) | (uses == MODEL_MADE)


def _footprint_readers(raster: Raster) -> list[Callable[[Window], np.ndarray]]:
    """Return, for each scene that the map's model learned from, a reader of the pixels that it learned from."""
    try:
        return [Footprint(**stored).reader(raster.grid) for stored in raster.meta.get("footprints", [])]
    except (TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{raster.name}: its record of the training pixels is damaged; map it again") from error


def _refuse_sampled_training_pixels(raster: Raster, truth: Mask) -> None:
    """Raise InputError if the truth would score one of the training pixels that a model of version 0.2.0 sampled.

    Such a model has no footprints, so the rest of its training pixels cannot be left out.
    """
    for row, column in raster.meta.get("trained_pixels", []):
        if _ids_to_score(truth, truth.read(Window(row, column, 1, 1))).item() != UNLABELLED:
            raise trained_on_error(raster.name)


def _require_shared_names(truth: Mask, predicted: Mask) -> None:
    """Raise InputError if the truth and the map both name their classes, and have no name in common."""
    true_names = {entry.name.lower() for entry in truth.legend.values() if entry.name}
    mapped_names = {entry.name.lower() for entry in predicted.legend.values() if entry.name}
    if true_names and mapped_names and true_names.isdisjoint(mapped_names):
        raise InputError(
            f"{truth.name}: has the classes {listing(sorted(true_names))}, but {predicted.name} has "
            f"{listing(sorted(mapped_names))}; name them alike"
        )


def _require_shared_ids(truth: Mask, predicted: Mask, truth_counts: np.ndarray) -> None:
    """Raise InputError if the truth has bare ids, and the map's were evidently only given out to its class names.

    Names without a legend are numbered from 1 in alphabetical order, which says nothing about another file's ids.
    """
    names = [class_key(entry.name) for entry in predicted.legend.values()]
    were_given_out = all(names) and names == sorted(names) and list(predicted.legend) == list(range(1, len(names) + 1))
    true_classes = present_classes(truth.legend, truth_counts)
    unknown = [
        str(number) for number, entry in true_classes.items() if not entry.name and number not in predicted.legend
    ]
    if names and were_given_out and unknown:
        raise InputError(
            f"{truth.name}: has ids without names, such as {listing(unknown)}, that {predicted.name} lacks; "
            "say which class each id is with --legend"
        )


def _with_names_from(other: Legend, legend: Legend) -> Legend:
    """Return `legend`, in which each class without a name takes the entry that `other` has for its id."""
    return {class_id: entry if entry.name else other.get(class_id, entry) for class_id, entry in legend.items()}
