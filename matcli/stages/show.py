"""The `show` stage."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from matcli.errors import InputError, UsageError
from matcli.geo.legends import UNLABELLED, Legend, LegendEntry, class_title, colour_of, read_legend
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

_MAX_CLASSES = 40  # Rows in a plot of histograms.
_UNNAMED = LegendEntry("", None)
_ALL_CLASSES_COLOUR = "#1f77b4"  # For histograms that are not divided by class.

Crop = tuple[int, int, int, int]  # Left, top, width and height, in pixels.


@stage_function
def show(
    files: Location | Sequence[Location],
    output: Location | None = None,
    *,
    superpixels: Location | None = None,
    labels: Location | None = None,
    legend: Location | None = None,
    checker: bool = False,
    window: Crop | None = None,
    size: int = 1024,
) -> None:
    """Draw rasters, superpixel outlines, angular histograms or a model's filters as a PNG.

    Args:
        files: Rasters, which are drawn side by side; or one file of histograms; or one model that has a dictionary.
            A raster of superpixels among other rasters is outlined on them.
        output: The PNG to write. None or `-` is standard output.
        superpixels: The superpixels to outline, or those that the histograms were counted on.
        labels: A raster of class ids. Histograms are then plotted by class; with images, it is drawn beside them.
        legend: A table with the id, name and color of each class.
        checker: Interleave rasters on one grid as a checkerboard, to judge their alignment.
        window: Draw only these pixels, given as left, top, width and height.
        size: The longest side of each picture, in pixels.
    """
    if is_plain_file(output) and Path(str(output)).suffix.lower() != ".png":
        raise UsageError(f"{output}: `show` draws a PNG; name it .png")
    with ExitStack() as stack:
        entries = read_legend(legend)
        rasters: list[Raster] = []
        histograms: list[HistogramFile] = []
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
                if _holds_classes(raster, entries) or (raster.palette is not None and (entries or histograms)):
                    raster = stack.enter_context(open_raster(file, path, as_classes=True))
                rasters.append(raster)
        images = [raster for raster in rasters if raster.meta.get("kind") != "superpixels"]
        segments = next((raster for raster in rasters if raster not in images), None)
        if superpixels:
            segments = stack.enter_context(open_raster(superpixels, as_classes=True))
        if labels:
            images.append(stack.enter_context(open_raster(labels, as_classes=True)))
        scratch = stack.enter_context(streams.output(output, binary=True))
        if histograms:
            if len(histograms) > 1 or len(images) > 1 or (images and not segments):
                raise UsageError("give one histogram file: alone, or with its --superpixels and one raster of --labels")
            _draw_histograms(scratch, histograms[0], segments, images[0] if images else None, entries)
            return
        drawn = []
        for raster in images or rasters:
            if segments or checker:
                require_same_grid(raster, segments or images[0])
            view = _View(raster, window, size)
            picture = view.picture(entries)
            drawn.append(pictures.outlined(picture, view.ids(segments)) if segments and images else picture)
        sheet = pictures.checkered(drawn) if checker else pictures.side_by_side(drawn)
        Image.fromarray(sheet).save(scratch, "PNG", compress_level=3)


def _filters(path: Path, name: str, size: int) -> np.ndarray:
    """Return a picture of the dictionary in a model file."""
    from matcli.io.models import read_model
    from matcli.photo.model import load_model
    from matcli.report.filters import filter_sheet

    encoder = load_model(read_model(path, name)).encoder
    if not (encoder and encoder.spec.coding and encoder.weights):
        raise InputError(f"{name}: has no dictionary to draw; give a model such as s3c or ms4c")
    return filter_sheet(encoder.spec.arch, encoder.spec.coding, encoder.weights, size)


class _View:
    """A window of a raster, reduced or enlarged by a whole factor to fit `size`."""

    def __init__(self, raster: Raster, crop: Crop | None, size: int) -> None:
        self.raster = raster
        whole = Window(0, 0, *raster.grid.shape)
        left, top, width, height = crop or (0, 0, whole.width, whole.height)
        self.window = Window(top, left, height, width).overlap(whole)
        if not self.window.area:
            raise InputError(f"{raster.name}: --window lies outside its {whole.width} x {whole.height} pixels; move it")
        self.step = math.ceil(max(self.window.shape) / size)
        self.zoom = max(size // max(self.window.shape), 1)

    def _gathered(self, reduce: Callable[[Window], np.ndarray]) -> np.ndarray:
        """Return the whole view, enlarged by `zoom`. `reduce` reads a tile of the raster and reduces it by `step`."""

        def read(tile: Window) -> np.ndarray:
            return reduce(tile._replace(top=self.window.top + tile.top, left=self.window.left + tile.left))

        side = self.step * max(TILE // self.step, 1)
        rows: dict[int, list[np.ndarray]] = {}
        for tile, part in map_tiles(read, self.window.shape, "drawing", (side, side)):
            rows.setdefault(tile.top, []).append(part)
        return np.block(list(rows.values())).repeat(self.zoom, -1).repeat(self.zoom, -2)

    def ids(self, raster: Raster) -> np.ndarray:
        """Return the height x width segment ids of a raster on the same grid, one for each pixel of the picture."""
        return self._gathered(lambda tile: read_ids(raster, tile)[:: self.step, :: self.step].copy())

    def picture(self, legend: Legend) -> np.ndarray:
        """Return the view as a picture of superpixels, of classes or of imagery, whichever the raster holds."""
        raster = self.raster
        if raster.meta.get("kind") == "superpixels":
            return pictures.coloured_segments(self.ids(raster))
        if _holds_classes(raster, legend):
            mask = mask_of_raster(raster, legend, is_map=True)
            ids = self._gathered(lambda tile: mask.read(tile)[0, :: self.step, :: self.step].copy())
            return pictures.coloured_classes(ids, {number: _class_colour(mask, number) for number in range(UNLABELLED)})
        bands = pictures.display_bands(carried_over(raster)[0])

        def block_means(tile: Window) -> np.ndarray:
            values = raster.read_float(tile, bands)
            valid = np.isfinite(values)
            sums = np.array([np.where(valid, values, 0), valid], np.float32)
            for axis in (2, 3):
                sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], self.step), axis)
            total, count = sums
            return np.where(count > 0, total / np.maximum(count, 1), np.nan)

        return pictures.stretched(self._gathered(block_means), raster.dtype == np.uint8 and len(bands) == 3)


def _holds_classes(raster: Raster, legend: Legend) -> bool:
    """Return whether a raster lists its classes, or is one band of whole numbers that have colours."""
    has_colours = raster.palette is not None or any(entry.colour for entry in legend.values())
    return "classes" in raster.meta or (len(raster.bands) == 1 and raster.dtype.kind in "iu" and has_colours)


def _class_colour(mask: Mask, number: int) -> str:
    """Return a class's colour: the legend's, or else that of the file's own palette, or else the default one."""
    entry = mask.legend.get(number, _UNNAMED)
    return colour_of(number, entry._replace(colour=entry.colour or mask.palette.get(number)))


def _draw_histograms(
    path: Path, file: HistogramFile, segments: Raster | None, classes: Raster | None, legend: Legend
) -> None:
    """Plot the histograms of the observed superpixels: by class if there are labels, and otherwise all together."""
    from matcli.report.histograms import Group, plot_histograms

    is_observed = file.count > 0
    if not (segments and classes):
        plot_histograms(path, file, [Group("all", _ALL_CLASSES_COLOUR, np.flatnonzero(is_observed))])
        return
    mask = on_grid_of(segments, mask_of_raster(classes, legend))
    majority = _majority_classes(file, segments, mask)
    groups = []
    for number in np.unique(majority[is_observed & (majority != UNLABELLED)]).tolist():
        name = class_title(number, mask.legend.get(number, _UNNAMED))
        groups.append(Group(name, _class_colour(mask, number), np.flatnonzero(is_observed & (majority == number))))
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
