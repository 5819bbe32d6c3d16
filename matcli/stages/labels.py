"""The `labels` stage: making a label raster, or classifying outlines by a map."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from matcli.errors import InputError, UsageError, listing
from matcli.geo.class_rasters import class_output, write_classes
from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend, class_title, read_legend
from matcli.geo.mask_files import on_grid_of, open_mask
from matcli.geo.masks import LABELS, MODEL_MADE, TEST, TRAIN, LabelOptions, Mask, merged_legends, present_classes
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles

_USE_COUNT = MODEL_MADE + 1  # The uses count from 1, and 0 is that of a pixel without a label.


@stage_function
def labels(
    file: Location,
    output: Location | None = None,
    *,
    like: Location | None = None,
    legend: Location | None = None,
    layer: str | None = None,
    field: str | None = None,
    buffer: float | None = None,
    test: float | None = None,
    fill: Location | None = None,
    from_map: Location | None = None,
    seed: int = 0,
    co: Mapping[str, str] | None = None,
) -> None:
    """Make a label raster from vectors or a mask. With `from_map`, give outlines their majority class in that map.

    Args:
        file: Polygons, lines or points in any vector format that GDAL reads, or a raster of class ids or colours.
        output: The GeoTIFF to write, or with `from_map` the GeoPackage or GeoJSON. None or `-` is standard output.
        like: The raster on whose grid the labels are drawn. The default is `fill`, or else a mask's own grid.
        legend: A CSV of `id,name,color` that gives the classes.
        layer: The only layer to read, if the file has several.
        field: The attribute that holds each feature's class. By default it is found by its name.
        buffer: Widen points and lines by this many metres on every side.
        test: Hold out about this fraction of each class's features, or of its pixels in a mask, in spatial blocks.
        fill: A map whose classes go to the pixels without a label. They are trained on and never scored.
        from_map: The map by which to classify the outlines in `file`.
        seed: The seed for choosing what is held out.
        co: GeoTIFF creation options.
    """
    if from_map and (like or test or fill or field or buffer):
        raise UsageError("--from classifies outlines; leave out --like, --field, --buffer, --test and --fill")
    with ExitStack() as stack:
        given_legend = read_legend(legend)
        if from_map:
            mapped = stack.enter_context(open_raster(from_map, as_classes=True))
            _classify_outlines(stack, file, layer, mapped, given_legend, output)
            return
        fill_raster = stack.enter_context(open_raster(fill, as_classes=True)) if fill else None
        template = stack.enter_context(open_raster(like)) if like else fill_raster
        mask = open_mask(stack, file, template, given_legend, LabelOptions(layer, field, buffer, test, seed))
        template = template or mask.raster
        assert template
        if fill_raster:
            filler = on_grid_of(template, mask_of_raster(fill_raster, {}, is_map=True))
            mask = _filled(mask, filler, template)
        counts = _count_labels(mask, template)
        if not counts.any():
            raise InputError(f"{mask.name}: labels no pixel of {template.name}; check the grid and --legend")
        classes = dict(sorted(_complete_legend(mask, counts).items()))
        if len(classes) == UNLABELLED:
            raise InputError(f"{mask.name}: uses all {UNLABELLED} ids, which leaves none for nodata; give --legend")
        scratch = stack.enter_context(class_output(output, classes))
        bands = ("class", "use") if counts[:, [TEST, MODEL_MADE]].any() else ("class",)
        tiles = map_tiles(lambda tile: mask.read(tile)[: len(bands)], template.grid.shape, "writing")
        meta: RasterMeta = {"kind": LABELS, **provenance("labels", test=test, seed=seed), "is_split": mask.is_split}
        write_classes(scratch, template, classes, meta, tiles, co, bands)
    _log_summary(classes, counts, holds_out=bool(test))


def _count_labels(mask: Mask, like: Raster) -> np.ndarray:
    """Return the number of labelled pixels on the grid of `like`, as class ids x uses."""

    def count(tile: Window) -> np.ndarray:
        ids, uses = mask.read(tile)
        return np.bincount((ids * _USE_COUNT + np.minimum(uses, MODEL_MADE)).ravel(), minlength=ID_COUNT * _USE_COUNT)

    counts = sum((counts for _, counts in map_tiles(count, like.grid.shape, "reading")), np.zeros(1, int))
    return counts.reshape(-1, _USE_COUNT)[:UNLABELLED]


def _complete_legend(mask: Mask, counts: np.ndarray) -> Legend:
    """Return a mask's legend, together with the unnamed ids that have pixels in `counts` from `_count_labels`."""
    return mask.legend | present_classes(mask.legend, counts.sum(1))


def _filled(mask: Mask, filler: Mask, like: Raster) -> Mask:
    """Return `mask` with the class of `filler` wherever it has no label, marked to be trained on but never scored."""
    legends = [_complete_legend(source, _count_labels(source, like)) for source in (mask, filler)]
    legend, (mask_table, filler_table) = merged_legends(legends)

    def read(window: Window) -> np.ndarray:
        ids, uses = mask.read(window)
        from_mask = [mask_table[ids], uses]
        from_filler = [filler_table[filler.read(window)[0]], np.full_like(uses, MODEL_MADE)]
        return np.where(ids != UNLABELLED, from_mask, from_filler)

    return replace(mask, legend=legend, read=read)


def _log_summary(classes: Legend, counts: np.ndarray, holds_out: bool) -> None:
    held_out = f", {counts[:, TEST].sum():,} of them held out" if holds_out else ""
    log.info(f"{np.count_nonzero(counts.sum(1))} classes on {counts.sum():,} pixels{held_out}")
    untested = [
        class_title(class_id, entry)
        for class_id, entry in classes.items()
        if counts[class_id, TRAIN] and not counts[class_id, TEST]
    ]
    if holds_out and untested:
        log.warning(f"with too few labels apart, and so not tested: {listing(untested)}")


def _classify_outlines(
    stack: ExitStack, source: Location, layer: str | None, raster: Raster, legend: Legend, output: Location | None
) -> None:
    """Write the outlines in `source` with their majority class in the map `raster`."""
    from matcli.geo.polygon_classes import classified_fields
    from matcli.geo.vector_writing import vector_driver, write_outlines
    from matcli.geo.vectors import read_outlines

    driver = vector_driver(output)
    outlines = read_outlines(stack.enter_context(seekable(source)), source, layer)
    scratch = stack.enter_context(streams.output(output))
    fields = classified_fields(outlines, raster, legend)
    write_outlines(scratch, driver, outlines.drawn, fields, outlines.crs or raster.grid.crs)
    if unmapped := fields["predicted"].count(None):
        log.warning(f"{unmapped} of {len(outlines.shapes)} outlines cover no mapped pixel, and get no class")
    if others := outlines.layer_size - len(outlines.shapes):
        log.warning(f"left out {others} features that are not polygons")
