"""The `anghist` stage."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from matcli.errors import InputError, UsageError
from matcli.geo.rasters import knows_band_scales, open_raster
from matcli.geo.segments import (
    read_histograms,
    write_histograms,
)
from matcli.geo.view_sets import require_same_grid
from matcli.io import streams
from matcli.io.bands import band_list
from matcli.io.kinds import kind_of
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import FileMeta, HistogramBins
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.scene.histogram_counting import (
    Range,
    copied_bins,
    count_histograms,
    counted_bands,
    luminance_sample,
    new_bins,
)
from matcli.scene.scenes import Imagery
from matcli.scene.shared_bands import are_band_names, open_scene_views
from matcli.stages import stage_function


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
            the end bins. Reflectance and 8-bit views have a fixed default, and for others it comes from the data.
        fine_bins: The number of fine bins. The default is 16.
        fine_range: The lowest and the highest edge of the fine bins. Values beyond them are left out. The default
            depends on the units. For other units it is the middle half of `range`, or comes from the data.
        bands: Use only these bands, by name or number. Luminance is the mean of the visible ones among them, or of
            them all if none is visible.
        like: A file of histograms, or a model, whose bins are copied.
    """
    if like and (bins or range or fine_bins or fine_range):
        raise UsageError("--like sets all the bins; leave out --bins, --range, --fine-bins and --fine-range")
    with ExitStack() as stack:
        stored, stored_meta = _stored_bins(stack, like) if like else (None, None)
        applies_scale = stored_meta is None or knows_band_scales(stored_meta)
        wanted = band_list(bands) or (_stored_bands(stored, stored_meta) if stored and stored_meta else [])
        rasters = open_scene_views(stack, as_list(views), wanted, applies_scale)
        first = rasters[0]
        segments = stack.enter_context(open_raster(superpixels, as_classes=True))
        require_same_grid(segments, first)
        scratch = stack.enter_context(streams.output(output, binary=True))
        if like and stored:
            edges, copied_bands = copied_bins(stored, display_name(like), first)
            counted = sorted(copied_bands) if copied_bands and not bands else counted_bands(first, wanted)
        else:
            counted = counted_bands(first, bands)
            edges = new_bins(first, partial(luminance_sample, rasters, counted), bins, range, fine_bins, fine_range)
        file = count_histograms(rasters, segments, edges, counted)
        coarse_bins = len(edges.coarse) - 1
        if first.is_scaled and range and not file.hist[:, 1:coarse_bins].any():
            raise InputError(
                f"{first.name}: with its band scale applied, every value falls in the first bin; give --range in "
                "the scaled units"
            )
        write_histograms(scratch, file)
    fine_share = file.hist[:, coarse_bins:].sum(1) @ file.count / file.count.sum()
    log.info(f"{len(file.count) - 1:,} segments; {fine_share:.0%} of the observations lie in the fine range")


def _stored_bands(bins: HistogramBins, meta: FileMeta) -> list[str]:
    """Return the bands that stored bins count, as `--bands` gives them. Only a model knows those without names."""
    if are_band_names(names := bins.get("bands", [])):
        return names
    imagery = meta.get("imagery")
    return Imagery(**imagery).wanted_bands if isinstance(imagery, dict) else []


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
