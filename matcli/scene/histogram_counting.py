"""Counting the angular histograms of a scene's superpixels, and choosing their bins."""

from collections.abc import Callable, Sequence

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.band_choice import pick_bands
from matcli.geo.rasters import Raster
from matcli.geo.segments import (
    HISTOGRAMS,
    HistogramFile,
    ids_fingerprint,
    read_ids,
    tile_checksum,
)
from matcli.geo.view_sets import reading_size, single_pass_settings
from matcli.imaging.histograms import (
    DEFAULT_BINS,
    DEFAULT_RANGES,
    Bins,
    add_view,
    luminance_bands,
    normalised,
    ranges_of,
)
from matcli.imaging.matching import band_sample
from matcli.io.bands import band_list
from matcli.io.metadata import HistogramBins, HistogramMeta, provenance
from matcli.progress import log
from matcli.tiles import Window, map_tiles

Range = tuple[float, float]  # The lowest and the highest luminance, in the views' units.

_SAMPLE_PIXELS = 1_000_000  # Bins that come from the data are chosen from about this many pixels.


def count_histograms(views: Sequence[Raster], segments: Raster, bins: Bins, bands: list[int]) -> HistogramFile:
    """Return the histograms of the mean of these `bands`, for each superpixel in `segments`."""
    first = views[0]
    with single_pass_settings(views):
        totals, checksums = _count(views, bands, segments, bins)
    hist, count = normalised(totals, bins)
    if not count.any():
        raise InputError(f"{segments.name}: no segment has a valid pixel in any view; check the views")
    meta: HistogramMeta = {
        "kind": HISTOGRAMS,
        **provenance("anghist", views=len(views)),
        "units": first.units,
        "bands": [first.bands[band] for band in bands],
        "superpixels": ids_fingerprint(checksums),
    }
    return HistogramFile(hist, count, bins.coarse, bins.fine, meta)


def counted_bands(view: Raster, bands: str | Sequence[str]) -> list[int]:
    """Return the indices of the bands whose mean is the luminance, from among those that `--bands` allows."""
    allowed = pick_bands(view, band_list(bands)) or list(range(len(view.bands)))
    return sorted(allowed[index] for index in luminance_bands([view.bands[band] for band in allowed]))


def _count(views: Sequence[Raster], bands: list[int], segments: Raster, bins: Bins) -> tuple[np.ndarray, list[int]]:
    """Return the counts as ids x bins, for the ids from 0 to the highest, and a checksum of each tile's ids."""

    def count_tile(tile: Window) -> tuple[np.ndarray, np.ndarray, int]:
        ids = read_ids(segments, tile)
        present, rows = _compacted(ids)
        counts = np.zeros((len(present), bins.count), np.uint32)
        for view in views:
            add_view(*view.read_values(tile, bands), rows, bins.coarse, bins.fine, counts)
        return present, counts, tile_checksum(ids, tile)

    totals = np.zeros((1, bins.count), np.uint32)
    checksums = []
    max_id = 0
    for _, (present, counts, checksum) in map_tiles(count_tile, views[0].grid.shape, "counting", reading_size(views)):
        max_id = max(max_id, int(present[-1]))
        if max_id >= len(totals):
            totals.resize((max_id * 5 // 4 + 1, bins.count), refcheck=False)  # With room to grow.
        totals[present] += counts
        checksums.append(checksum)
    return totals[: max_id + 1], checksums


def _compacted(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids that occur, in order, and each pixel's index among them. Sorting runs is faster than pixels."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    present, places = np.unique(flat[starts], return_inverse=True)
    return present, np.repeat(places.astype(np.uint32), np.diff(starts, append=flat.size)).reshape(ids.shape)


def new_bins(
    view: Raster,
    sample_luminance: Callable[[], np.ndarray],
    bins: int | None = None,
    whole: Range | None = None,
    fine_bins: int | None = None,
    fine: Range | None = None,
) -> Bins:
    """Return the bins that the options or the view's units ask for, or else bins that suit the data.

    The first two let scenes that are processed apart be compared, so `sample_luminance` is the last resort.
    """
    default_whole, default_fine = DEFAULT_RANGES.get(view.units or "", (None, None))
    whole = whole or default_whole
    if whole is None:
        sample = sample_luminance()
        if not sample.size:
            raise InputError(f"{view.name}: no view has a valid pixel; check the stages that made them")
        whole, default_fine = ranges_of(sample)
        fine = fine or default_fine
        log.info(
            "the views are neither reflectance nor 8-bit, so the bins come from the data: "
            f"{whole[0]:.10g} to {whole[1]:.10g}, and fine ones from {fine[0]:.10g} to {fine[1]:.10g}"
        )
    middle_half = (3 * whole[0] + whole[1]) / 4, (whole[0] + 3 * whole[1]) / 4
    fine = fine or default_fine or middle_half
    if not all(-np.inf < low < high < np.inf for low, high in (whole, fine)):
        raise UsageError("--range and --fine-range take LO and then a higher HI")
    return Bins(np.linspace(*whole, (bins or DEFAULT_BINS) + 1), np.linspace(*fine, (fine_bins or DEFAULT_BINS) + 1))


def luminance_sample(views: Sequence[Raster], bands: list[int], scene_count: int = 1) -> np.ndarray:
    """Return the mean of these `bands` at valid pixels from all the views: this scene's part of a pooled sample."""
    pixels_per_view = _SAMPLE_PIXELS // scene_count // len(views)
    return np.concatenate([band_sample(view, bands, pixels_per_view).mean(0) for view in views])


def copied_bins(stored: HistogramBins, name: str, view: Raster) -> tuple[Bins, list[int] | None]:
    """Return the stored bins, and the bands of `view` that they count if it has them."""
    if stored.get("units") and view.units and stored["units"] != view.units:
        raise InputError(
            f"{name}: has bins in {stored['units']}, but {view.name} is in {view.units}; calibrate both alike"
        )
    coarse, fine = (np.array(edges, float).ravel() for edges in (stored["coarse_edges"], stored["fine_edges"]))
    if not all(len(edges) > 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all() for edges in (coarse, fine)):
        raise InputError(f"{name}: its bin edges do not rise; make it again")
    return Bins(coarse, fine), view.bands_like(stored.get("bands", []))
