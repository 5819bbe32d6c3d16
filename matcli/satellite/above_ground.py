"""Heights above the ground, from a surface model alone, on the grid of a scene."""

import math
from functools import lru_cache

import cv2
import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.grids import cell_metres, to_lonlat
from matcli.geo.rasters import Grid, Raster
from matcli.geo.regridding import source_pixels, window_in
from matcli.satellite.surface import Surface, heights_from_blocks
from matcli.tiles import TILE, Window, tile_side

# In metres. The ground is what remains when everything narrower than this is taken away. The narrow opening follows
# hilly terrain, and the wide one removes large roofs and woods.
OPENING_WIDTHS = (30, 90)

_GROUND_CELL = 2.0  # In metres. The ground is smooth, so it is found on cells of about this size.
_FILLED_VOIDS = 8  # In cells of the surface model.
_MAX_CACHED_BLOCKS = 32


class HeightsAboveGround:
    """A surface model in any CRS and at any resolution, read by window on the grid of a view.

    The result does not depend on the windows that are asked for. `dsm` must stay open while this is used.
    """

    def __init__(self, dsm: Raster, view: Raster) -> None:
        grid = view.grid
        if not grid.crs:
            raise InputError(f"{view.name}: is on no map, so {dsm.name} cannot be laid on it; orthorectify it first")
        if len(dsm.bands) != 1:
            raise InputError(f"{dsm.name}: has {len(dsm.bands)} bands; give a surface model, with one band of heights")
        height, width = grid.shape
        surface = Surface(dsm, to_lonlat(grid, width / 2, height / 2), _FILLED_VOIDS, _MAX_CACHED_BLOCKS)
        if not surface.has_heights(window_in(dsm.grid, grid)):
            raise InputError(f"{dsm.name}: has no heights under {view.name}; give the surface model of that ground")
        self._step = max(round(_GROUND_CELL / cell_metres(grid)), 1)
        coarse_shape = (math.ceil(height / self._step), math.ceil(width / self._step))
        coarse_grid = Grid(coarse_shape, grid.transform @ Affine.scale(self._step), grid.crs)
        self._fine = _ResampledSurface(surface, grid)
        self._coarse = _ResampledSurface(surface, coarse_grid)
        self._opening_sides = [max(round(metres / cell_metres(coarse_grid)) | 1, 3) for metres in OPENING_WIDTHS]

    def read(self, window: Window) -> np.ndarray:
        """Return 3 x height x width float32 metres, with NaN for voids.

        The first plane is the surface, and the others are its height above the ground for each of `OPENING_WIDTHS`.
        """
        step = self._step
        cells = Window.around(window.top / step, window.left / step, window.bottom / step, window.right / step).grown(1)
        surroundings = cells.grown(max(self._opening_sides))
        coarse = self._coarse.read(surroundings)
        surface = self._fine.read(window)
        planes = [surface]
        for side in self._opening_sides:
            ground = _opening(coarse, side)[cells.slices(surroundings)]
            ground = cv2.resize(ground, None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
            planes.append(np.maximum(surface - ground[window.slices(cells.scaled(step))], 0))
        return np.stack(planes)


def _opening(heights: np.ndarray, side: int) -> np.ndarray:
    """Return the morphological opening of rows x columns heights by a square. Voids take no part."""
    square = np.ones((side, side), np.uint8)
    eroded = cv2.erode(np.nan_to_num(heights, nan=np.inf), square)
    # A square that is centred on a void could rest on the edge of a roof, which would then pass for ground.
    opened = cv2.dilate(np.where(np.isnan(heights), -np.inf, eroded), square)
    return np.where(np.isinf(opened), np.nan, opened)


class _ResampledSurface:
    """A surface model, interpolated bilinearly onto a grid and beyond its edges, one cached block at a time."""

    def __init__(self, surface: Surface, grid: Grid) -> None:
        self._surface = surface
        self._grid = grid
        self._side = tile_side(cell_metres(grid) / cell_metres(surface.raster.grid))
        self._block = lru_cache(_MAX_CACHED_BLOCKS * (TILE // self._side) ** 2)(self._resample)

    def read(self, window: Window) -> np.ndarray:
        """Return the heights in a window as float32 rows x columns, with NaN for voids."""
        return heights_from_blocks(window, self._block, self._side)

    def _resample(self, block: Window) -> np.ndarray:
        source_grid = self._surface.raster.grid
        pixels = source_pixels(block, self._grid, source_grid)
        limits = np.array(source_grid.shape[::-1])[:, None, None] - 1
        # The outer half of the model's border cells has no neighbour to interpolate with.
        pixels = np.where((pixels >= -0.5) & (pixels <= limits + 0.5), pixels.clip(0, limits - 1 / 16), np.nan)
        source = self._surface.window_around(pixels.reshape(2, -1))
        if not source.area:
            return np.full(block.shape, np.nan, np.float32)
        columns, rows = np.nan_to_num(pixels - np.array([source.left, source.top])[:, None, None], nan=-2)
        heights = self._surface.heights(source)
        positions = columns.astype(np.float32), rows.astype(np.float32)
        return cv2.remap(heights, *positions, cv2.INTER_LINEAR, borderValue=math.nan)
