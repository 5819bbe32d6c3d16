import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from matcli.datasets.masks import (
    LABELS,
    MODEL_MADE,
    TEST,
    TRAIN,
    Mask,
    PolygonOptions,
    from_ids,
    is_checked,
    merged_legends,
    open_mask,
    with_unnamed,
)
from matcli.datasets.polygons import PixelPolygons
from matcli.errors import InputError, UsageError, listing
from matcli.io import streams
from matcli.io.class_rasters import class_output, write_classes
from matcli.io.geojson import Outline, read_outlines
from matcli.io.legends import MOST_ID, Legend, read_legend, title
from matcli.io.rasters import Raster, files_of, open_raster, require_same_grid
from matcli.io.streams import Location, display_name, provenance, seekable
from matcli.progress import log, track
from matcli.threads import ordered_map
from matcli.tiles import Window, map_tiles, tiles


def labels(
    file: Location,
    output: Location | None = None,
    *,
    like: Location | None = None,
    legend: Location | None = None,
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
    with ExitStack() as outputs, ExitStack() as stack:  # A mask has its last check when it closes.
        names = read_legend(legend)
        if from_map:
            return _classify_outlines(stack, file, stack.enter_context(open_raster(from_map)), names, output)
        template, filler = (stack.enter_context(open_raster(source)) if source else None for source in (like, fill))
        mask = open_mask(stack, file, template or filler, names, PolygonOptions(field, test, seed))
        template = template or filler or mask.raster
        assert template
        if filler:
            require_same_grid(filler, template)
            mask = _filled(mask, from_ids(filler, {}), template)
        areas = _areas(mask, template)
        if not areas[1:].any():
            raise InputError(f"{mask.name}: labels no pixel of {template.name}; check the grid and --legend")
        classes = dict(sorted((mask.legend | with_unnamed(mask.legend, areas.sum(1))).items()))
        inputs = [file, legend, *files_of(*filter(None, (template, filler, mask.raster)))]
        scratch = outputs.enter_context(class_output(output, inputs, classes))
        bands = ("class", "use") if areas[1:, TEST:].any() else ("class",)
        parts = map_tiles(lambda tile: np.stack(mask.read(tile))[: len(bands)], template.grid.shape, "writing")
        meta = {"kind": LABELS, **provenance("labels", test=test, seed=seed), "is_split": mask.is_split}
        write_classes(scratch, template, classes, meta, parts, co, bands)
    held_out = f", {areas[1:, TEST].sum():,} of them held out" if test else ""
    log.info(f"{np.count_nonzero(areas[1:].sum(1))} classes on {areas[1:].sum():,} pixels{held_out}")
    if test and (
        untested := [title(n, entry) for n, entry in classes.items() if areas[n, TRAIN] and not areas[n, TEST]]
    ):
        log.warning(f"with too few polygons apart, and so not tested: {listing(untested)}")


def _areas(mask: Mask, like: Raster) -> np.ndarray:
    """Pixels by id and use."""

    def count(tile: Window) -> np.ndarray:
        ids, use = mask.read(tile)
        return np.bincount((ids.astype(np.uint16) * 4 + use).ravel(), minlength=4 * (MOST_ID + 1))

    return sum((counts for _, counts in map_tiles(count, like.grid.shape, "reading")), np.zeros(1, int)).reshape(-1, 4)


def _filled(mask: Mask, filler: Mask, like: Raster) -> Mask:
    """The map's class wherever there is no label, marked so that it is trained on but never scored."""
    legends = [one.legend | with_unnamed(one.legend, _areas(one, like).sum(1)) for one in (mask, filler)]
    legend, (own, other) = merged_legends(legends)

    def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
        ids, use = mask.read(window)
        return np.where(ids > 0, own[ids], other[filler.read(window)[0]]), np.where(ids > 0, use, np.uint8(MODEL_MADE))

    return Mask(mask.name, legend, read, mask.is_split, mask.raster)


def _classify_outlines(
    stack: ExitStack, source: Location, raster: Raster, legend: Legend, output: Location | None
) -> None:
    file = read_outlines(stack.enter_context(seekable(source)), display_name(source))
    scratch = stack.enter_context(streams.output(output, [source, *files_of(raster)]))
    placed, classes = PixelPolygons(file, raster), from_ids(raster, legend)

    def counted(index: int) -> np.ndarray:
        window, counts = placed.window_of(index).clipped(raster.grid.shape), np.zeros(MOST_ID + 1, int)
        for part in _parts(window):
            counts += np.bincount(classes.read(part)[0][placed.burn(part, [index]) > 0], minlength=len(counts))
        counts[0] = 0
        return counts

    majorities = track(ordered_map(counted, range(len(file.outlines))), "classifying", len(file.outlines))
    features = [_classified(*pair, classes.legend) for pair in zip(file.outlines, majorities, strict=True)]
    document = {"type": "FeatureCollection", **{key: file.document[key] for key in ("crs",) if key in file.document}}
    scratch.write_text(json.dumps(document | {"features": features}, ensure_ascii=False) + "\n", encoding="utf-8")
    if unmapped := sum(feature["properties"]["predicted"] is None for feature in features):
        log.warning(f"{unmapped} of {len(features)} outlines cover no mapped pixel, and get no class")
    if file.others:
        log.warning(f"left out {file.others} features that are not polygons")


def _parts(window: Window) -> Iterator[Window]:
    return (tile._replace(top=tile.top + window.top, left=tile.left + window.left) for tile in tiles(window.shape))


def _classified(outline: Outline, counts: np.ndarray, legend: Legend) -> dict[str, Any]:
    """A class that a person gave or checked stays."""
    best, known = int(counts.argmax()), {str(key).lower(): value for key, value in outline.properties.items()}
    name = (legend[best].name if best in legend else "") or str(best) if best else None
    is_own = is_checked(known) if known.get("class") not in (None, "") else False
    added = {"class": known["class"] if is_own else name, "checked": is_own, "predicted": name}
    added["share"] = round(counts[best] / counts.sum(), 4) if best else None
    kept = {key: value for key, value in outline.properties.items() if str(key).lower() not in added}
    feature = outline.feature if "geometry" in outline.feature else {"type": "Feature", "geometry": outline.feature}
    return feature | {"properties": kept | added}
