import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from matcli.errors import InputError, UsageError
from matcli.geo.legends import UNLABELLED, Legend, LegendEntry, read_legend, title
from matcli.geo.mask_files import on_grid_of
from matcli.geo.masks import Mask
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster, open_raster, require_same_grid
from matcli.geo.segments import HistogramFile, ids_fingerprint, read_histograms, read_ids, tile_checksum
from matcli.io import streams
from matcli.io.kinds import kind_of
from matcli.io.locations import Location, as_list, display_name, is_plain_file
from matcli.io.streams import seekable
from matcli.report import pictures
from matcli.satellite.descriptions import carried_over
from matcli.stages import stage_function
from matcli.tiles import TILE, Window, map_tiles

_MAX_CLASSES = 40


@stage_function
def show(
    files: Location | Sequence[Location],
    output: Location | None = None,
    *,
    superpixels: Location | None = None,
    labels: Location | None = None,
    legend: Location | None = None,
    checker: bool = False,
    window: tuple[int, int, int, int] | None = None,
    size: int = 1024,
) -> None:
    """Draw rasters, outlines, histograms or filters as a PNG. `window` is left, top, width and height in pixels."""
    if is_plain_file(output) and Path(str(output)).suffix.lower() != ".png":
        raise UsageError(f"{output}: `show` draws a PNG; name it .png")
    with ExitStack() as stack:
        names = read_legend(legend)
        rasters, histograms = [], []
        for file in as_list(files):
            path = stack.enter_context(seekable(file))
            if kind_of(path) == "model":
                if len(as_list(files)) > 1:
                    raise UsageError("give a model alone, to draw its filters")
                with streams.output(output, binary=True) as scratch:
                    return Image.fromarray(_filters(path, display_name(file), size)).save(scratch, "PNG")
            if kind_of(path) == "arrays":
                histograms.append(read_histograms(path, display_name(file)))
            else:
                raster = stack.enter_context(open_raster(file, path))
                has_classes = _holds_classes(raster, names) or bool(
                    raster.palette is not None and (names or histograms)
                )
                rasters.append(stack.enter_context(open_raster(file, path, as_classes=True)) if has_classes else raster)
        images = [raster for raster in rasters if raster.meta.get("kind") != "superpixels"]
        segments = next((raster for raster in rasters if raster not in images), None)
        segments = stack.enter_context(open_raster(superpixels, as_classes=True)) if superpixels else segments
        classes = stack.enter_context(open_raster(labels, as_classes=True)) if labels else None
        scratch = stack.enter_context(streams.output(output, binary=True))
        if histograms:
            if len(histograms) > 1 or len(images) + bool(classes) > 1 or ((images or classes) and not segments):
                raise UsageError("give one histogram file: alone, or with its --superpixels and one raster of --labels")
            _draw_histograms(scratch, histograms[0], segments, classes or next(iter(images), None), names)
            return
        images += [classes] if classes else []
        drawn = []
        for raster in images or rasters:
            if segments or checker:
                require_same_grid(raster, segments or images[0])
            view = _View(raster, window, size)
            picture = view.picture(names)
            drawn.append(pictures.outlined(picture, view.ids(segments)) if segments and images else picture)
        sheet = pictures.checkered(drawn) if checker else pictures.side_by_side(drawn)
        Image.fromarray(sheet).save(scratch, "PNG", compress_level=3)


def _filters(path: Path, name: str, size: int) -> np.ndarray:
    from matcli.io.models import read_model
    from matcli.photo.model import load_model
    from matcli.report.filters import filter_sheet

    encoder = load_model(read_model(path, name)).encoder
    if not (encoder and encoder.spec.coding and encoder.weights):
        raise InputError(f"{name}: has no dictionary to draw; give a model such as s3c or ms4c")
    return filter_sheet(encoder.spec.arch, encoder.spec.coding, encoder.weights, size)


class _View:
    """A window of a raster, reduced or enlarged by a whole factor to fit `size`."""

    def __init__(self, raster: Raster, window: tuple[int, int, int, int] | None, size: int) -> None:
        self.raster, whole = raster, Window(0, 0, *raster.grid.shape)
        self.window = Window(window[1], window[0], window[3], window[2]).overlap(whole) if window else whole
        if not self.window.area:
            raise InputError(f"{raster.name}: --window lies outside its {whole.width} x {whole.height} pixels; move it")
        self.step, self.zoom = math.ceil(max(self.window.shape) / size), max(size // max(self.window.shape), 1)

    def _gathered(self, reduce: Callable[[Window], np.ndarray]) -> np.ndarray:
        top, left = self.window.top, self.window.left
        side = self.step * max(TILE // self.step, 1)
        rows: dict[int, list[np.ndarray]] = {}
        for tile, part in map_tiles(
            lambda t: reduce(t._replace(top=top + t.top, left=left + t.left)),
            self.window.shape,
            "drawing",
            (side, side),
        ):
            rows.setdefault(tile.top, []).append(part)
        return np.block(list(rows.values())).repeat(self.zoom, -1).repeat(self.zoom, -2)

    def ids(self, raster: Raster) -> np.ndarray:
        return self._gathered(lambda tile: read_ids(raster, tile)[:: self.step, :: self.step].copy())

    def picture(self, legend: dict[int, LegendEntry]) -> np.ndarray:
        raster = self.raster
        if raster.meta.get("kind") == "superpixels":
            return pictures.coloured(self.ids(raster), {}, nodata=0)
        if _holds_classes(raster, legend):
            mask = mask_of_raster(raster, legend, is_map=True)
            ids = self._gathered(lambda tile: mask.read(tile)[0, :: self.step, :: self.step].copy())
            return pictures.coloured(ids, _colours(mask), nodata=UNLABELLED)
        bands = pictures.display_bands(carried_over(raster)[0])

        def block_means(tile: Window) -> np.ndarray:
            values = raster.read_float(tile, bands)
            valid = np.isfinite(values)
            sums = np.array([np.where(valid, values, 0), valid], np.float32)
            for axis in (2, 3):
                sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], self.step), axis)
            return np.where(sums[1] > 0, sums[0] / np.maximum(sums[1], 1), np.nan)

        return pictures.stretched(self._gathered(block_means), raster.dtype == np.uint8 and len(bands) == 3)


def _holds_classes(raster: Raster, legend: Legend) -> bool:
    has_colours = raster.palette is not None or any(entry.colour for entry in legend.values())
    return "classes" in raster.meta or (len(raster.bands) == 1 and raster.dtype.kind in "iu" and has_colours)


def _colours(mask: Mask) -> dict[int, str]:
    """Return each class's colour: the legend's, or else that of the file's own palette."""
    return mask.palette | {number: entry.colour for number, entry in mask.legend.items() if entry.colour}


def _draw_histograms(
    path: Path, file: HistogramFile, segments: Raster | None, classes: Raster | None, legend: dict[int, LegendEntry]
) -> None:
    from matcli.report.histograms import Group, plot_histograms

    observed = file.count > 0
    groups = [Group("all", None, np.flatnonzero(observed))]
    if segments and classes:
        mask = on_grid_of(segments, mask_of_raster(classes, legend))
        majority, colours, legend = _majority_classes(file, segments, mask), _colours(mask), mask.legend
        groups = [
            Group(title(number, legend.get(number, LegendEntry("", None))), colours.get(number), members)
            for number in np.unique(majority[majority != UNLABELLED]).tolist()
            if len(members := np.flatnonzero(observed & (majority == number)))
        ]
        if not 0 < len(groups) <= _MAX_CLASSES:
            raise InputError(f"{classes.name}: labels {len(groups)} classes of superpixels; give 1 to {_MAX_CLASSES}")
    plot_histograms(path, file, groups)


def _majority_classes(file: HistogramFile, segments: Raster, mask: Mask) -> np.ndarray:
    """Each segment's commonest label among its labelled pixels, or UNLABELLED."""

    def votes(tile: Window) -> tuple[np.ndarray, np.ndarray, int]:
        ids, labels = read_ids(segments, tile), mask.read(tile)[0]
        pairs = (ids.astype(np.int64) << 32 | labels)[labels != UNLABELLED]
        return *np.unique(pairs, return_counts=True), tile_checksum(ids, tile)

    pairs, counts, checksums = zip(
        *(result for _, result in map_tiles(votes, segments.grid.shape, "labelling")), strict=True
    )
    distinct, places = np.unique(np.concatenate(pairs), return_inverse=True)
    if (
        file.meta.get("superpixels") not in (None, ids_fingerprint(checksums))
        or (distinct >> 32 >= len(file.hist)).any()
    ):
        raise InputError(f"{segments.name}: is not what the histograms were counted on; run `matcli anghist` again")
    ranked = distinct[np.argsort(-np.bincount(places, np.concatenate(counts)), kind="stable")]
    ids, winners = np.unique(ranked >> 32, return_index=True)
    majority = np.full(len(file.hist), UNLABELLED)
    majority[ids] = ranked[winners] & 0xFFFFFFFF
    return majority
