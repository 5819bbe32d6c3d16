"""Reading a window of a raster, tile by tile, as a picture of a given size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matcli.errors import InputError
from matcli.geo.legends import UNLABELLED, Legend, LegendEntry, class_title, colour_of
from matcli.geo.masks import Mask
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster
from matcli.geo.segments import read_ids
from matcli.report import pictures
from matcli.report.legend_pictures import Swatch
from matcli.satellite.descriptions import carried_over
from matcli.tiles import TILE, Window, map_tiles

_UNNAMED = LegendEntry("", None)

Crop = tuple[int, int, int, int]  # Left, top, width and height, in pixels.


class Panel(NamedTuple):
    """A picture, and the classes that it shows."""

    picture: np.ndarray
    swatches: list[Swatch]


class RasterView:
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

    def panel(self, legend: Legend) -> Panel:
        """Return the view as a picture of superpixels, of classes or of imagery, whichever the raster holds."""
        if self.raster.meta.get("kind") == "superpixels":
            return Panel(pictures.coloured_segments(self.ids(self.raster)), [])
        if holds_classes(self.raster, legend):
            return self.classes(mask_of_raster(self.raster, legend, is_map=True))
        return Panel(self.imagery(), [])

    def classes(self, mask: Mask, background: np.ndarray | None = None, opacity: float = 1) -> Panel:
        """Return the classes of a mask on the same grid, alone or blended with a `background` picture of this view."""
        ids = self._gathered(lambda tile: mask.read(tile)[0, :: self.step, :: self.step].copy())
        swatches = {number: swatch_of(mask, number) for number in np.unique(ids).tolist() if number != UNLABELLED}
        picture = pictures.coloured_classes(ids, {number: swatch.colour for number, swatch in swatches.items()})
        if background is not None:
            picture = pictures.blended(background, picture, ids != UNLABELLED, opacity)
        return Panel(picture, list(swatches.values()))

    def imagery(self) -> np.ndarray:
        """Return the raster's colours, with each pixel of the picture the mean of the valid ones that it covers."""
        raster = self.raster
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


def holds_classes(raster: Raster, legend: Legend) -> bool:
    """Return whether a raster lists its classes, or is one band of whole numbers that a palette or a legend explains.

    A legend without colours explains only 8-bit numbers, so that a panchromatic image beside a map stays an image.
    """
    has_colours = raster.palette is not None or any(entry.colour for entry in legend.values())
    is_explained = has_colours or (bool(legend) and raster.dtype == np.uint8)
    return "classes" in raster.meta or (len(raster.bands) == 1 and raster.dtype.kind in "iu" and is_explained)


def swatch_of(mask: Mask, number: int) -> Swatch:
    """Return a class's name and colour. The colour is the legend's, or else the file's palette's, or the default."""
    entry = mask.legend.get(number, _UNNAMED)
    colour = colour_of(number, entry._replace(colour=entry.colour or mask.palette.get(number)))
    return Swatch(class_title(number, entry), colour)
