"""Grouping the histograms of superpixels by their labels, for `show` to plot."""

from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.geo.legends import UNLABELLED, Legend
from matcli.geo.mask_files import on_grid_of
from matcli.geo.masks import Mask
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster
from matcli.geo.segments import HistogramFile, ids_fingerprint, read_ids, tile_checksum
from matcli.report.histograms import Group, plot_histograms
from matcli.report.raster_views import swatch_of
from matcli.tiles import Window, map_tiles

_MAX_CLASSES = 40  # Rows in a plot of histograms.
_ALL_CLASSES_COLOUR = "#1f77b4"  # For histograms that are not divided by class.


def draw_histograms(
    path: Path, file: HistogramFile, segments: Raster | None, classes: Raster | None, legend: Legend
) -> None:
    """Plot the histograms of the observed superpixels: by class if there are labels, and otherwise all together."""
    is_observed = file.count > 0
    if not (segments and classes):
        plot_histograms(path, file, [Group("all", _ALL_CLASSES_COLOUR, np.flatnonzero(is_observed))])
        return
    mask = on_grid_of(segments, mask_of_raster(classes, legend))
    majority = _majority_classes(file, segments, mask)
    groups = []
    for number in np.unique(majority[is_observed & (majority != UNLABELLED)]).tolist():
        name, colour = swatch_of(mask, number)
        groups.append(Group(name, colour, np.flatnonzero(is_observed & (majority == number))))
    if not 0 < len(groups) <= _MAX_CLASSES:
        raise InputError(f"{classes.name}: labels {len(groups)} classes of superpixels; give 1 to {_MAX_CLASSES}")
    plot_histograms(path, file, groups)


def _majority_classes(file: HistogramFile, segments: Raster, mask: Mask) -> np.ndarray:
    """Return each segment's commonest label among its labelled pixels, or UNLABELLED if it has none."""

    def votes(tile: Window) -> tuple[np.ndarray, np.ndarray, int]:
        ids = read_ids(segments, tile)
        labels = mask.read(tile)[0]
        # A pair is one number, with the segment id in its upper 32 bits and the label in its lower ones.
        pairs = (ids.astype(np.int64) << 32 | labels)[labels != UNLABELLED]
        return *np.unique(pairs, return_counts=True), tile_checksum(ids, tile)

    tallies = [tally for _, tally in map_tiles(votes, segments.grid.shape, "labelling")]
    pairs, counts, checksums = zip(*tallies, strict=True)
    distinct, places = np.unique(np.concatenate(pairs), return_inverse=True)
    has_other_fingerprint = file.meta.get("superpixels") not in (None, ids_fingerprint(checksums))
    if has_other_fingerprint or (distinct >> 32 >= len(file.hist)).any():
        raise InputError(f"{segments.name}: is not what the histograms were counted on; run `matcli anghist` again")
    totals = np.bincount(places, np.concatenate(counts))
    ranked = distinct[np.argsort(-totals, kind="stable")]
    ids, winners = np.unique(ranked >> 32, return_index=True)
    majority = np.full(len(file.hist), UNLABELLED)
    majority[ids] = ranked[winners] & 0xFFFFFFFF
    return majority
