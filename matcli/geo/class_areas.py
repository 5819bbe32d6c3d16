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
class TileRuns:
    """A tile of a map as runs, in reading order. A run is a stretch of one id within a row.

    Attributes:
        starts: The flat index in the tile of each run's first pixel.
        ids: Each run's class id, or UNLABELLED.
        extents: Each run's extents, as 2 x runs.
    """

    starts: np.ndarray
    ids: np.ndarray
    extents: np.ndarray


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

    def read(self, tile: Window) -> TileRuns:
        """Read a tile as runs, which are far fewer than its pixels."""
        ids = self.mask.read(tile)[0]
        starts = _run_starts(ids)
        lengths = np.diff(starts, append=ids.size)
        extents = np.array([lengths, self.pixel_areas.of_runs(tile, starts, lengths)])
        return TileRuns(starts, ids.ravel()[starts], extents)

    def map_tiles[Result](self, function: Callable[[Window], Result], label: str) -> Iterator[tuple[Window, Result]]:
        """Do what `tiles.map_tiles` does, with the tiles that are quickest to read."""
        return map_tiles(function, self.raster.grid.shape, label, reading_size([self.raster]))

    def extents(self) -> np.ndarray:
        """Return the extents of the whole map, as 2 x ID_COUNT."""
        by_tile = self.map_tiles(lambda tile: _summed_by_id(self.read(tile)), "measuring")
        return sum((extents for _, extents in by_tile), np.zeros((2, ID_COUNT)))


@contextmanager
def open_map(source: Location, legend: Legend) -> Iterator[ClassMap]:
    """Open a map, to be read once from top to bottom. `legend` names the classes that the file itself does not."""
    with open_raster(source, as_classes=True) as raster, single_pass_settings([raster]):
        opened = ClassMap(raster, mask_of_raster(raster, legend, is_map=True), PixelAreas(raster.grid))
        if not opened.pixel_areas.are_known:
            log.warning(f"{raster.name}: has no CRS that places it on the Earth, so its areas are unknown")
        yield opened


def _run_starts(ids: np.ndarray) -> np.ndarray:
    """Return the flat index at which each run of `ids`, which is height x width, begins."""
    is_start = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=is_start[:, 1:])
    return np.flatnonzero(is_start)


def class_extents(ids: np.ndarray, areas: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the extents of each id as 2 x ID_COUNT, from pixels' ids, areas and weights, all height x width."""
    starts = _run_starts(ids)  # Maps have long runs, so adding those up first is faster.
    pixels = np.diff(starts, append=ids.size) if weights is None else np.add.reduceat(weights.ravel(), starts)
    run_areas = np.add.reduceat((areas if weights is None else areas * weights).ravel(), starts)
    return _summed_by_id(TileRuns(starts, ids.ravel()[starts], np.array([pixels, run_areas])))


def _summed_by_id(runs: TileRuns) -> np.ndarray:
    return np.array([np.bincount(runs.ids, values, ID_COUNT) for values in runs.extents])


def shares_of(extents: np.ndarray) -> np.ndarray:
    """Return each class's share of 2 x classes x ... extents: by area, or else by pixels. It is NaN without pixels."""
    pixels, areas = extents
    sizes = pixels if np.isnan(areas).any() else areas
    with np.errstate(invalid="ignore"):
        return sizes / sizes.sum(0)
