"""A surface model, read block by block and only where it is needed."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from matcli.errors import InputError
from matcli.geo.geodesy import reproject, wgs84, wrap_longitudes
from matcli.geo.grids import to_pixels
from matcli.geo.rasters import Raster
from matcli.satellite.geoid import metres_per_unit
from matcli.tiles import TILE, Window, blocks_touching

# In metres. No ground lies outside these, so -999 and the like are voids even where the file does not say so.
_MIN_HEIGHT = -900.0
_MAX_HEIGHT = 9000.0
_MAX_CACHED_BLOCKS = 128


def heights_from_blocks(window: Window, read_block: Callable[[Window], np.ndarray], side: int = TILE) -> np.ndarray:
    """Return a window's float32 heights, pieced together from the square blocks of this `side` that it touches."""
    heights = np.empty(window.shape, np.float32)
    for block in blocks_touching(window, (side, side)):
        shared = block.overlap(window)
        heights[shared.slices(window)] = read_block(block)[shared.slices(block)]
    return heights


class Surface:
    """A surface model's heights, in metres above its own datum and with NaN for voids.

    Args:
        raster: The surface model. It must stay open while this is used.
        centre: The longitude and latitude of the scene.
        fill: Voids are filled up to this many cells in from their edges.
        cached_blocks: How many blocks of heights to keep, at 1 MB each.
    """

    def __init__(
        self, raster: Raster, centre: np.ndarray, fill: int = 0, cached_blocks: int = _MAX_CACHED_BLOCKS
    ) -> None:
        if not raster.grid.crs:
            raise InputError(f"{raster.name}: is not georeferenced; give a surface model with a CRS")
        self.name = raster.name
        self.raster = raster
        self.fill = fill
        self.crs = raster.grid.crs
        self._metres_per_unit = np.float32(metres_per_unit(raster))
        height, width = raster.grid.shape
        centre_x = (raster.grid.transform @ (width / 2, height / 2))[0]
        self._longitude = float(wrap_longitudes(centre[0], centre_x))  # The scene's, as this raster numbers it.
        is_global = self.crs.is_geographic and abs(width * raster.grid.transform.a) >= 360 - 1e-6
        # A global model repeats after this many columns, so that a scene may lie across its edge.
        self._period = round(360 / abs(raster.grid.transform.a)) if is_global else 0
        self._extent = Window(0, -self._period, height, width + 2 * self._period)
        self._block = lru_cache(cached_blocks)(self._read_block)
        self._limits = lru_cache(None)(self._block_limits)

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Return the model's columns and rows (2 x ...) at longitudes and latitudes (2 x ...)."""
        x, y = reproject(points, wgs84(), self.crs)
        if self.crs.is_geographic:
            x = wrap_longitudes(x, self._longitude)
        return to_pixels(self.raster.grid, np.array([x, y]))

    def window_around(self, pixels: np.ndarray) -> Window:
        """Return the part of the model that holds these columns and rows (2 x ...). It may be empty."""
        columns, rows = pixels[:, np.isfinite(pixels).all(0)]
        if not columns.size:
            return Window(0, 0, 0, 0)
        return Window.around(rows.min(), columns.min(), rows.max(), columns.max()).grown(1).overlap(self._extent)

    def heights(self, window: Window) -> np.ndarray:
        """Return the heights in `window`, as float32 rows x columns."""
        return heights_from_blocks(window, self._block)

    def height_range(self, window: Window) -> tuple[float, float] | None:
        """Return the lowest and highest heights in the blocks that `window` touches, or None if all are void."""
        limits = [limit for block in blocks_touching(window) if (limit := self._limits(block))]
        return (min(low for low, _ in limits), max(high for _, high in limits)) if limits else None

    def has_heights(self, window: Window) -> bool:
        """Return whether any block that `window` touches has a height."""
        return any(map(self._limits, blocks_touching(window)))

    def _block_limits(self, block: Window) -> tuple[float, float] | None:
        """Return a block's lowest and highest heights, or None if it is all void."""
        heights = self._block(block)
        low, high = np.fmin.reduce(heights, None), np.fmax.reduce(heights, None)
        return None if np.isnan(low) else (float(low), float(high))

    def _read_block(self, block: Window) -> np.ndarray:
        """Read a block's heights in metres, with its voids filled as far as `fill` says."""
        window = block.grown(self.fill)
        heights = self.raster.read_float(window, [0])[0]
        if self._period:
            for shift in (-self._period, self._period):
                repeated = window._replace(left=window.left + shift)
                heights = np.fmax(heights, self.raster.read_float(repeated, [0])[0])
        heights *= self._metres_per_unit
        np.copyto(heights, np.float32("nan"), where=(heights < _MIN_HEIGHT) | (heights > _MAX_HEIGHT))
        if self.fill and (void := np.isnan(heights)).any():
            from rasterio.fill import fillnodata

            inside = window.overlap(self._extent).slices(window)
            heights[inside] = fillnodata(heights, (~void).astype(np.uint8), self.fill)[inside]
        return heights[block.slices(window)]
