"""The `anghist` stage."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.rasters import (
    Raster,
    knows_band_scales,
    open_raster,
    open_views,
    reading_size,
    require_same_grid,
    single_pass_settings,
)
from matcli.geo.segments import (
    HISTOGRAMS,
    HistogramFile,
    ids_fingerprint,
    read_histograms,
    read_ids,
    tile_checksum,
    write_histograms,
)
from matcli.imaging.histograms import DEFAULT_BINS, DEFAULT_RANGES, Bins, add_view, luminance_bands, normalised
from matcli.io import streams
from matcli.io.bands import band_list
from matcli.io.kinds import kind_of
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import FileMeta, HistogramBins, HistogramMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.scene.scenes import pick_bands
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles

Range = tuple[float, float]  # The lowest and the highest luminance, in the views' units.


@stage_function
def anghist(
    views: Location | Sequence[Location],
    superpixels: Location,
    output: Location | None = None,
    *,
    bins: int | None = None,
    range: Range | None = None,
    fine_bins: int | None = None,
    fine_range: Range | None = None,
    bands: str | Sequence[str] = (),
    like: Location | None = None,
) -> None:
    """Write each superpixel's histogram of luminance over all the aligned views, in coarse and in fine bins.

    Args:
        views: The views of one scene, on one grid.
        superpixels: The superpixels on that grid, made by `superpixel`.
        output: The `.npz` file to write. None or `-` is standard output.
        bins: The number of coarse bins. The default is 16.
        range: The lowest and the highest edge of the coarse bins, in the views' units. Values beyond them count in
            the end bins. Reflectance and 8-bit views have a default.
        fine_bins: The number of fine bins. The default is 16.
        fine_range: The lowest and the highest edge of the fine bins. Values beyond them are left out. The default
            depends on the units, or else is the middle half of `range`.
        bands: Use only these bands, by name or number. Luminance is the mean of the visible ones among them, or of
            them all if none is visible.
        like: A file of histograms, or a model, whose bins are copied.
    """
    if like and (bins or range or fine_bins or fine_range):
        raise UsageError("--like sets all the bins; leave out --bins, --range, --fine-bins and --fine-range")
    with ExitStack() as stack:
        stored, stored_meta = _stored_bins(stack, like) if like else (None, None)
        rasters = open_views(stack, as_list(views), applies_scale=stored_meta is None or knows_band_scales(stored_meta))
        first = rasters[0]
        segments = stack.enter_context(open_raster(superpixels, as_classes=True))
        require_same_grid(segments, first)
        scratch = stack.enter_context(streams.output(output, binary=True))
        if like and stored:
            edges, copied_bands = _copied_bins(stored, display_name(like), first)
        else:
            edges = _new_bins(first, bins, range, fine_bins, fine_range)
            copied_bands = None
        counted = sorted(copied_bands) if copied_bands and not bands else _luminance_bands(first, bands)
        stack.enter_context(single_pass_settings(rasters))
        totals, checksums = _count(rasters, counted, segments, edges)
        hist, count = normalised(totals, edges)
        if not count.any():
            raise InputError(f"{segments.name}: no segment has a valid pixel in any view; check the views")
        if first.is_scaled and range and not totals[:, 1 : len(edges.coarse) - 1].any():
            raise InputError(
                f"{first.name}: with its band scale applied, every value falls in the first bin; give --range in "
                "the scaled units"
            )
        meta: HistogramMeta = {
            "kind": HISTOGRAMS,
            **provenance("anghist", views=len(rasters)),
            "units": first.units,
            "bands": [first.bands[band] for band in counted],
            "superpixels": ids_fingerprint(checksums),
        }
        write_histograms(scratch, HistogramFile(hist, count, edges.coarse, edges.fine, meta))
    fine_share = totals[:, len(edges.coarse) - 1 :].sum(dtype=np.int64) / count.sum()
    log.info(f"{len(totals) - 1:,} segments; {fine_share:.0%} of the observations lie in the fine range")


def _luminance_bands(view: Raster, bands: str | Sequence[str]) -> list[int]:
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


def _new_bins(view: Raster, bins: int | None, whole: Range | None, fine_bins: int | None, fine: Range | None) -> Bins:
    """Return the bins that the options or the view's units ask for.

    They never depend on the data, so that scenes that are processed apart can be compared.
    """
    default_whole, default_fine = DEFAULT_RANGES.get(view.units or "", (None, None))
    whole = whole or default_whole
    if whole is None:
        raise InputError(
            f"{view.name}: is in {view.units or 'unknown units'}, for which there are no default bins; "
            "calibrate it to reflectance, or give --range or --like"
        )
    middle_half = (3 * whole[0] + whole[1]) / 4, (whole[0] + 3 * whole[1]) / 4
    fine = fine or default_fine or middle_half
    if not all(-np.inf < low < high < np.inf for low, high in (whole, fine)):
        raise UsageError("--range and --fine-range take LO and then a higher HI")
    return Bins(np.linspace(*whole, (bins or DEFAULT_BINS) + 1), np.linspace(*fine, (fine_bins or DEFAULT_BINS) + 1))


def _stored_bins(stack: ExitStack, like: Location) -> tuple[HistogramBins, FileMeta]:
    """Return the bins in a model or in a file of histograms, and the description of that file."""
    path = stack.enter_context(seekable(like))
    name = display_name(like)
    if kind_of(path) != "model":
        file = read_histograms(path, name)
        return file.bins, file.meta
    from matcli.io.models import read_model

    meta = read_model(path, name).meta
    if not (bins := meta.get("histograms")):
        raise InputError(f"{name}: is a model that uses no histograms; give one that does, or an .npz of them")
    return bins, meta


def _copied_bins(stored: HistogramBins, name: str, view: Raster) -> tuple[Bins, list[int] | None]:
    """Return the stored bins, and the bands of `view` that they count if it has them."""
    if stored.get("units") and view.units and stored["units"] != view.units:
        raise InputError(
            f"{name}: has bins in {stored['units']}, but {view.name} is in {view.units}; calibrate both alike"
        )
    coarse, fine = (np.array(edges, float).ravel() for edges in (stored["coarse_edges"], stored["fine_edges"]))
    if not all(len(edges) > 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all() for edges in (coarse, fine)):
        raise InputError(f"{name}: its bin edges do not rise; make it again")
    return Bins(coarse, fine), view.bands_like(stored.get("bands", []))
