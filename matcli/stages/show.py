"""The `show` stage."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from matcli.errors import InputError, UsageError
from matcli.geo.legends import Legend, read_legend
from matcli.geo.rasters import Raster, open_raster
from matcli.geo.segments import HistogramFile, read_histograms
from matcli.geo.view_sets import require_same_grid
from matcli.io import streams
from matcli.io.kinds import kind_of
from matcli.io.locations import Location, as_list, display_name, is_plain_file
from matcli.io.streams import seekable
from matcli.report import pictures
from matcli.report.legend_pictures import can_be_joined, joined, with_legend
from matcli.report.overlays import DEFAULT_OPACITY, OVERLAY_USAGE, open_overlay
from matcli.report.raster_views import Crop, Panel, RasterView, holds_classes
from matcli.stages import stage_function


@stage_function
def show(
    files: Location | Sequence[Location],
    output: Location | None = None,
    *,
    superpixels: Location | None = None,
    labels: Location | None = None,
    legend: Location | None = None,
    overlay: bool = False,
    opacity: float | None = None,
    checker: bool = False,
    bare: bool = False,
    window: Crop | None = None,
    size: int = 1024,
) -> None:
    """Draw rasters, a map on its image, superpixel outlines, angular histograms or a model's filters as a PNG.

    Args:
        files: Rasters, which are drawn side by side; or one file of histograms; or one model that has a dictionary.
            A raster of superpixels among other rasters is outlined on them.
        output: The PNG to write. None or `-` is standard output.
        superpixels: The superpixels to outline, or those that the histograms were counted on.
        labels: A raster of class ids. Histograms are then plotted by class; with images, it is drawn beside them.
            With `overlay` it is the map to blend, and may also be a colour mask or polygons.
        legend: A table with the id, name and color of each class.
        overlay: Blend a map with its image, on the image's grid. `files` has the two in either order.
        opacity: How strongly the map covers the image in an overlay, from 0 to 1. The default is 0.5.
        checker: Interleave rasters on one grid as a checkerboard, to judge their alignment.
        bare: Draw no legend under pictures of classes.
        window: Draw only these pixels, given as left, top, width and height. In an overlay, they are the image's.
        size: The longest side of each picture in pixels, without its legend.
    """
    if is_plain_file(output) and Path(str(output)).suffix.lower() != ".png":
        raise UsageError(f"{output}: `show` draws a PNG; name it .png")
    if overlay and checker:
        raise UsageError("give either --overlay or --checker")
    if opacity is not None and not overlay:
        raise UsageError("--opacity is for a map that is blended with its image; add --overlay")
    with ExitStack() as stack:
        entries = read_legend(legend)
        rasters: list[Raster] = []
        histograms: list[HistogramFile] = []
        for file in as_list(files):
            path = stack.enter_context(seekable(file))
            kind = kind_of(path)
            if overlay and kind in ("model", "arrays"):
                raise UsageError(OVERLAY_USAGE)
            if kind == "model":
                if len(as_list(files)) > 1:
                    raise UsageError("give a model alone, to draw its filters")
                with streams.output(output, binary=True) as scratch:
                    return Image.fromarray(_filters(path, display_name(file), size)).save(scratch, "PNG")
            if kind == "arrays":
                histograms.append(read_histograms(path, display_name(file)))
            else:
                raster = stack.enter_context(open_raster(file, path))
                has_class_palette = raster.palette is not None and (entries or histograms)
                if not overlay and (holds_classes(raster, entries) or has_class_palette):
                    raster = stack.enter_context(open_raster(file, path, as_classes=True))
                rasters.append(raster)
        images = [raster for raster in rasters if raster.meta.get("kind") != "superpixels"]
        segments = next((raster for raster in rasters if raster not in images), None)
        if superpixels:
            segments = stack.enter_context(open_raster(superpixels, as_classes=True))
        blend = None
        if overlay:
            blend = open_overlay(stack, images, labels, entries, DEFAULT_OPACITY if opacity is None else opacity)
            images = [blend.image]
        elif labels:
            images.append(stack.enter_context(open_raster(labels, as_classes=True)))
        scratch = stack.enter_context(streams.output(output, binary=True))
        if histograms:
            return _plot_histograms(scratch, histograms, segments, images, entries)
        panels = []
        for raster in images or rasters:
            if segments or checker:
                require_same_grid(raster, segments or images[0])
            view = RasterView(raster, window, size)
            picture, swatches = blend.panel(view) if blend else view.panel(entries)
            if segments and images:
                picture = pictures.outlined(picture, view.ids(segments))
            panels.append(Panel(picture, [] if bare else swatches))
        Image.fromarray(_sheet(panels, checker)).save(scratch, "PNG", compress_level=3)


def _sheet(panels: Sequence[Panel], checker: bool) -> np.ndarray:
    """Return the panels as one picture. They share one legend, unless their colours mean different things."""
    drawn = [panel.picture for panel in panels]
    legends = [panel.swatches for panel in panels]
    if checker:
        return with_legend(pictures.checkered(drawn), joined(legends))
    if can_be_joined(legends):
        return with_legend(pictures.side_by_side(drawn), joined(legends))
    return pictures.side_by_side([with_legend(*panel) for panel in panels])


def _plot_histograms(
    path: Path, files: Sequence[HistogramFile], segments: Raster | None, rasters: Sequence[Raster], legend: Legend
) -> None:
    """Plot the one file of histograms, by the classes of the one raster if there is one."""
    from matcli.report.histogram_groups import draw_histograms

    if len(files) > 1 or len(rasters) > 1 or (rasters and not segments):
        raise UsageError("give one histogram file: alone, or with its --superpixels and one raster of --labels")
    draw_histograms(path, files[0], segments, rasters[0] if rasters else None, legend)


def _filters(path: Path, name: str, size: int) -> np.ndarray:
    """Return a picture of the dictionary in a model file."""
    from matcli.io.models import read_model
    from matcli.photo.model import load_model
    from matcli.report.filters import filter_sheet

    encoder = load_model(read_model(path, name)).encoder
    if not (encoder and encoder.spec.coding and encoder.weights):
        raise InputError(f"{name}: has no dictionary to draw; give a model such as s3c or ms4c")
    return filter_sheet(encoder.spec.arch, encoder.spec.coding, encoder.weights, size)
