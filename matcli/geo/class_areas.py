"""Opening a map to measure it, and adding up the pixels and the area of each of its classes.

An array of *extents* has two rows: numbers of pixels, and their areas on the ground in square metres. The areas are
NaN for a map that is on no map grid.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from matcli.geo.legends import ID_COUNT, Legend
from matcli.geo.masks import Mask
from matcli.geo.pixel_areas import PixelAreas
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.geo.view_sets import reading_size, single_pass_settings
from matcli.io.locations import Location
from matcli.progress import log
from matcli.tiles import Window, map_tiles


@dataclass(frozen=True)
class ClassMap:
    """An open map or label raster, from matcli or from another program.

    Attributes:
        raster: Its file.
        mask: Its classes.
        pixel_areas: The areas of its pixels.
    """

    raster: Raster
    mask: Mask
    pixel_areas: PixelAreas

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's class id or UNLABELLED, and each pixel's area, both as height x width."""
        return self.mask.read(window)[0], self.pixel_areas.read(window)

    def map_tiles[Result](self, function: Callable[[Window], Result], label: str) -> Iterator[tuple[Window, Result]]:
        """Do what `tiles.map_tiles` does, with the tiles that are quickest to read."""
        return map_tiles(function, self.raster.grid.shape, label, reading_size([self.raster]))

    def extents(self) -> np.ndarray:
        """Return the extents of the whole map, as 2 x ID_COUNT."""
        by_tile = self.map_tiles(lambda tile: class_extents(*self.read(tile)), "measuring")
        return sum((extents for _, extents in by_tile), np.zeros((2, ID_COUNT)))


@contextmanager
def open_map(source: Location, legend: Legend) -> Iterator[ClassMap]:
    """Open a map, to be read once from top to bottom. `legend` names the classes that the file itself does not."""
    with open_raster(source, as_classes=True) as raster, single_pass_settings([raster]):
        opened = ClassMap(raster, mask_of_raster(raster, legend, is_map=True), PixelAreas(raster.grid))
        if not opened.pixel_areas.are_known:
            log.warning(f"{raster.name}: has no CRS that places it on the Earth, so its areas are unknown")
        yield opened


def run_starts(ids: np.ndarray) -> np.ndarray:
    """Return the flat index at which each run begins. A run is a stretch of one id within a row of `ids`."""
    is_start = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=is_start[:, 1:])
    return np.flatnonzero(is_start)


def class_extents(ids: np.ndarray, areas: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the extents of each id as 2 x ID_COUNT, from pixels' ids, areas and weights, all height x width."""
    starts = run_starts(ids)  # Maps have long runs, so adding those up first is faster.
    pixels = np.diff(starts, append=ids.size) if weights is None else np.add.reduceat(weights.ravel(), starts)
    run_areas = np.add.reduceat((areas if weights is None else areas * weights).ravel(), starts)
    run_ids = ids.ravel()[starts]
    return np.array([np.bincount(run_ids, values, ID_COUNT) for values in (pixels, run_areas)])


def shares_of(extents: np.ndarray) -> np.ndarray:
    """Return each class's share of 2 x classes x ... extents: by area, or else by pixels. It is NaN without pixels."""
    pixels, areas = extents
    sizes = pixels if np.isnan(areas).any() else areas
    with np.errstate(invalid="ignore"):
        return sizes / sizes.sum(0)
