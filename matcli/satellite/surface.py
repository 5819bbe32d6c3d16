"""A surface model, read block by block and only where it is needed."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from matcli.errors import InputError
from matcli.geo.geodesy import near
from matcli.geo.grids import WGS84, reproject, to_pixels
from matcli.geo.rasters import Raster
from matcli.satellite.geoid import metres_per_unit
from matcli.tiles import TILE, Window

# No ground lies outside these, so -999 and the like are voids even where the file does not say so.
LOWEST, HIGHEST = -900.0, 9000.0
_BLOCKS_KEPT = 128


class Surface:
    """Heights in metres above the model's own datum, with NaN for voids. `fill` bridges voids up to that many cells."""

    def __init__(self, raster: Raster, centre: np.ndarray, fill: int = 0) -> None:
        if not raster.grid.crs:
            raise InputError(f"{raster.name}: is not georeferenced; give a surface model with a CRS")
        self.name, self.raster, self.fill = raster.name, raster, fill
        self.crs = raster.grid.crs
        self._metres_per_unit = np.float32(metres_per_unit(raster))
        height, width = raster.grid.shape
        self._longitude = float(near(centre[0], (raster.grid.transform @ (width / 2, height / 2))[0]))
        is_global = self.crs.is_geographic and abs(width * raster.grid.transform.a) >= 360 - 1e-6
        self._turn = round(360 / abs(raster.grid.transform.a)) if is_global else 0
        self._extent = Window(0, -self._turn, height, width + 2 * self._turn)
        self._block = lru_cache(_BLOCKS_KEPT)(self._read_block)
        self._limits = lru_cache(None)(self._block_limits)

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """The columns and rows of longitudes and latitudes."""
        x, y = reproject(points, WGS84, self.crs)
        return to_pixels(self.raster.grid, np.array([near(x, self._longitude) if self.crs.is_geographic else x, y]))

    def window_around(self, pixels: np.ndarray) -> Window:
        """The part of the model that holds these columns and rows; it may be empty."""
        columns, rows = pixels[:, np.isfinite(pixels).all(0)]
        if not columns.size:
            return Window(0, 0, 0, 0)
        return Window.around(rows.min(), columns.min(), rows.max(), columns.max()).grown(1).overlap(self._extent)

    def heights(self, window: Window) -> np.ndarray:
        heights = np.empty(window.shape, np.float32)
        for block in self._blocks(window):
            shared = block.overlap(window)
            heights[shared.slices(window)] = self._block(block)[shared.slices(block)]
        return heights

    def height_range(self, window: Window) -> tuple[float, float] | None:
        """Bounds on the heights in `window`, from the whole blocks that it touches; None if all are void."""
        limits = [limit for block in self._blocks(window) if (limit := self._limits(block))]
        return (min(low for low, _ in limits), max(high for _, high in limits)) if limits else None

    def has_heights(self, window: Window) -> bool:
        return any(map(self._limits, self._blocks(window)))

    def _blocks(self, window: Window) -> Iterator[Window]:
        for top in range(window.top // TILE * TILE, window.bottom, TILE) if window.area else ():
            for left in range(window.left // TILE * TILE, window.right, TILE):
                yield Window(top, left, TILE, TILE)

    def _block_limits(self, block: Window) -> tuple[float, float] | None:
        low, high = np.fmin.reduce(self._block(block), None), np.fmax.reduce(self._block(block), None)
        return None if np.isnan(low) else (float(low), float(high))

    def _read_block(self, block: Window) -> np.ndarray:
        window = block.grown(self.fill)
        heights = self.raster.read_float(window, [0])[0]
        for shift in (-self._turn, self._turn) if self._turn else ():
            heights = np.fmax(heights, self.raster.read_float(window._replace(left=window.left + shift), [0])[0])
        heights *= self._metres_per_unit
        np.copyto(heights, np.float32("nan"), where=(heights < LOWEST) | (heights > HIGHEST))
        if self.fill and (void := np.isnan(heights)).any():
            from rasterio.fill import fillnodata

            inside = window.overlap(self._extent).slices(window)
            heights[inside] = fillnodata(heights, (~void).astype(np.uint8), self.fill)[inside]
        return heights[block.slices(window)]
