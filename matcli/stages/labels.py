"""The `labels` stage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from matcli.errors import InputError, UsageError, listing
from matcli.geo.class_fields import checked_by_person, field_texts
from matcli.geo.class_rasters import class_output, write_classes
from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend, read_legend, title
from matcli.geo.mask_files import PolygonOptions, on_grid_of, open_mask
from matcli.geo.masks import LABELS, MODEL_MADE, TEST, TRAIN, Mask, merged_legends, with_unnamed
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log, track
from matcli.stages import stage_function
from matcli.threads import ordered_map
from matcli.tiles import Window, map_tiles, tiles


@stage_function
def labels(
    file: Location,
    output: Location | None = None,
    *,
    like: Location | None = None,
    legend: Location | None = None,
    layer: str | None = None,
    field: str | None = None,
    test: float | None = None,
    fill: Location | None = None,
    from_map: Location | None = None,
    seed: int = 0,
    co: Mapping[str, str] | None = None,
) -> None:
    """Make a label raster from polygons or a mask; or, with `from_map`, give outlines their majority class in it."""
    if from_map and (like or test or fill or field):
        raise UsageError("--from classifies outlines; leave out --like, --field, --test and --fill")
    with ExitStack() as stack:
        names = read_legend(legend)
        if from_map:
            mapped = stack.enter_context(open_raster(from_map, as_classes=True))
            return _classify_outlines(stack, file, layer, mapped, names, output)
        filler = stack.enter_context(open_raster(fill, as_classes=True)) if fill else None
        template = stack.enter_context(open_raster(like)) if like else filler
        mask = open_mask(stack, file, template, names, PolygonOptions(layer, field, test, seed))
        template = template or mask.raster
        assert template
        if filler:
            mask = _filled(mask, on_grid_of(template, mask_of_raster(filler, {}, is_map=True)), template)
        areas = _areas(mask, template)
        if not areas.any():
            raise InputError(f"{mask.name}: labels no pixel of {template.name}; check the grid and --legend")
        classes = dict(sorted((mask.legend | with_unnamed(mask.legend, areas.sum(1))).items()))
        if len(classes) == UNLABELLED:
            raise InputError(f"{mask.name}: uses all {UNLABELLED} ids, which leaves none for nodata; give --legend")
        scratch = stack.enter_context(class_output(output, classes))
        bands = ("class", "use") if areas[:, TEST:].any() else ("class",)
        parts = map_tiles(lambda tile: mask.read(tile)[: len(bands)], template.grid.shape, "writing")
        meta: RasterMeta = {"kind": LABELS, **provenance("labels", test=test, seed=seed), "is_split": mask.is_split}
        write_classes(scratch, template, classes, meta, parts, co, bands)
    held_out = f", {areas[:, TEST].sum():,} of them held out" if test else ""
    log.info(f"{np.count_nonzero(areas.sum(1))} classes on {areas.sum():,} pixels{held_out}")
    if test and (
        untested := [title(n, entry) for n, entry in classes.items() if areas[n, TRAIN] and not areas[n, TEST]]
    ):
        log.warning(f"with too few polygons apart, and so not tested: {listing(untested)}")


def _areas(mask: Mask, like: Raster) -> np.ndarray:
    """Return the number of labelled pixels, by id and use."""

    def count(tile: Window) -> np.ndarray:
        ids, use = mask.read(tile)
        return np.bincount((ids * 4 + np.minimum(use, MODEL_MADE)).ravel(), minlength=4 * ID_COUNT)

    counts = sum((counts for _, counts in map_tiles(count, like.grid.shape, "reading")), np.zeros(1, int))
    return counts.reshape(-1, 4)[:UNLABELLED]


def _filled(mask: Mask, filler: Mask, like: Raster) -> Mask:
    """The map's class wherever there is no label, marked so that it is trained on but never scored."""
    legends = [one.legend | with_unnamed(one.legend, _areas(one, like).sum(1)) for one in (mask, filler)]
    legend, (own, other) = merged_legends(legends)

    def read(window: Window) -> np.ndarray:
        ids, use = mask.read(window)
        filled = [other[filler.read(window)[0]], np.full_like(use, MODEL_MADE)]
        return np.where(ids != UNLABELLED, [own[ids], use], filled)

    return replace(mask, legend=legend, read=read)


def _classify_outlines(
    stack: ExitStack, source: Location, layer: str | None, raster: Raster, legend: Legend, output: Location | None
) -> None:
    """Write the outlines with their majority class in the map. A class that a person gave or checked stays."""
    from matcli.geo.polygons import PixelPolygons
    from matcli.geo.vectors import read_outlines, vector_driver, write_outlines

    driver = vector_driver(output)
    file = read_outlines(stack.enter_context(seekable(source)), source, layer)
    scratch = stack.enter_context(streams.output(output))
    placed = PixelPolygons(file, raster)
    classes = mask_of_raster(raster, legend, is_map=True)

    def majority(index: int) -> tuple[str | None, float | None]:
        counts = np.zeros(ID_COUNT, int)
        for part in _parts(placed.window_of(index).clipped(raster.grid.shape)):
            counts += np.bincount(classes.read(part)[0][placed.burn(part, [index]) > 0], minlength=ID_COUNT)
        best, total = int(counts[:UNLABELLED].argmax()), int(counts[:UNLABELLED].sum())
        name = (classes.legend[best].name if best in classes.legend else "") or str(best)
        return (name, round(int(counts[best]) / total, 4)) if total else (None, None)

    count = len(file.polygons)
    predicted, shares = zip(*track(ordered_map(majority, range(count)), "classifying", count), strict=True)
    given = field_texts(file.fields, "class", count)
    checked = [
        bool(own) and is_checked for own, is_checked in zip(given, checked_by_person(file.fields, given), strict=True)
    ]
    final = [own if is_checked else guess for own, is_checked, guess in zip(given, checked, predicted, strict=True)]
    added: dict[str, Sequence[Any]] = {"class": final, "checked": checked, "predicted": predicted, "share": shares}
    kept = {name: values for name, values in file.fields.items() if name.strip().lower() not in added}
    write_outlines(scratch, driver, file.drawn, {**kept, **added}, file.crs or raster.grid.crs)
    if unmapped := predicted.count(None):
        log.warning(f"{unmapped} of {count} outlines cover no mapped pixel, and get no class")
    if file.others:
        log.warning(f"left out {file.others} features that are not polygons")


def _parts(window: Window) -> Iterator[Window]:
    return (tile._replace(top=tile.top + window.top, left=tile.left + window.left) for tile in tiles(window.shape))
