"""Searching a scene's aligned views for clouds: choosing the cells and bands to compare, and reading them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from matcli.geo.grids import cell_metres
from matcli.geo.hiding import Marks
from matcli.geo.rasters import Grid, Raster
from matcli.geo.view_sets import reading_size, require_same_grid
from matcli.imaging.clouds import CloudFinder, Scale
from matcli.io.bands import RGB, common_name
from matcli.io.locations import Location
from matcli.progress import track
from matcli.satellite.images import open_image
from matcli.threads import ordered_map, thread_count
from matcli.tiles import Window, tiles

_CELL_METRES = 2  # Unless the pixels are larger, or the scene is.
_MAX_SOFT_CELL_METRES = 6
_MIN_CLOUD_METRES = 30
_MIN_CLOUD_CELLS = 5
_CELLS_ACROSS_PHOTO = 256  # An image that is on no map has no metres to go by.
_MAX_CELLS = 2_000_000  # Of one view.
_MAX_CELLS_IN_ALL = 24_000_000
_MAX_WORKERS = 4  # Each takes up to 200 MB.


class Cover(NamedTuple):
    """The cells of one view that lie under clouds or in their shadows. A cell is `side` pixels wide."""

    cells: np.ndarray
    side: int

    def marks(self) -> Marks:
        """Return the same area in the view's pixels."""

        def read(window: Window) -> np.ndarray:
            rows, columns = (np.r_[span] // self.side for span in window.slices())
            return self.cells.take(rows, 0).take(columns, 1)

        return read


def find_covers(sources: Sequence[Location], with_shadows: bool = True) -> list[Cover]:
    """Return the clouds of each view, by comparing them. They must share a grid, but not their units or bands."""
    with open_image(sources[0]) as first:
        side = _cell_side(first.grid, len(sources))
        shape = [math.ceil(length / side) for length in first.grid.shape]
        planes = np.empty((2, len(sources), *shape), np.float32)
        units = set()
        for index, source in track(enumerate(sources), "comparing", len(sources)):
            with open_image(source) as view:
                require_same_grid(view, first)
                _read_cells(view, side, planes[:, index])
                units.add(view.units)
        metres = side * cell_metres(first.grid) if first.grid.crs else _CELL_METRES
    min_width = max(round(_MIN_CLOUD_METRES / metres), _MIN_CLOUD_CELLS) | 1
    scale = Scale(min_width, metres <= _MAX_SOFT_CELL_METRES, units == {"reflectance"})
    finder = CloudFinder(planes[0], planes[1], scale)
    workers = min(thread_count(), _MAX_WORKERS)
    covered = ordered_map(lambda index: finder.covered(index, with_shadows), range(len(sources)), workers)
    return [Cover(cells, side) for cells in covered]


def _cell_side(grid: Grid, view_count: int) -> int:
    """Return how many pixels wide a cell is. In a large scene it is wider, so that memory stays bounded."""
    wanted = _CELL_METRES / cell_metres(grid) if grid.crs else max(grid.shape) / _CELLS_ACROSS_PHOTO
    max_cells = min(_MAX_CELLS, _MAX_CELLS_IN_ALL / view_count)
    return max(round(wanted), math.ceil(math.sqrt(math.prod(grid.shape) / max_cells)))


def _read_cells(view: Raster, side: int, planes: np.ndarray) -> None:
    """Fill 2 x height x width cells with a view's darkest visible band and with its near infrared."""
    names = [common_name(name) for name in view.bands]
    # Nearly every sensor has visible bands first, and the near infrared fourth.
    visible = [band for band, name in enumerate(names) if name in RGB] or list(range(len(names)))[:3]
    is_fourth_unknown = len(names) > 3 and not set(names) & set(RGB)
    infrared = [names.index("nir")] if "nir" in names else [3] if is_fourth_unknown else []

    def read(cells: Window) -> None:
        pixels = view.read_float(cells.scaled(side), visible + infrared)
        means = _cell_means(pixels, cells)
        rows, columns = cells.slices()
        planes[0, rows, columns] = means[: len(visible)].min(0)
        planes[1, rows, columns] = means[-1] if infrared else means.mean(0)

    height, width = (math.ceil(length / side) for length in reading_size([view]))
    for _ in ordered_map(read, tiles(planes.shape[1:], (height, width))):
        pass


def _cell_means(pixels: np.ndarray, cells: Window) -> np.ndarray:
    """Return each band's mean in each cell, over the pixels that are valid in all bands. `pixels` is overwritten."""

    def reduced(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane, (cells.width, cells.height), interpolation=cv2.INTER_AREA)

    is_valid = np.isfinite(pixels).all(0)
    if is_valid.all():
        return np.array([reduced(band) for band in pixels])
    np.copyto(pixels, 0, where=~is_valid)
    shares = reduced(is_valid.astype(np.float32))
    return np.array([reduced(band) for band in pixels]) / np.where(shares > 0, shares, np.nan)
