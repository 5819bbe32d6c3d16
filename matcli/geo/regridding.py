"""Looking up, for each pixel of one grid, the pixel of another that lies at the same place."""

from collections.abc import Callable

import numpy as np

from matcli.geo.geodesy import reproject, wrap_longitudes
from matcli.geo.grids import Bounds, outline, to_lonlat, to_map, to_pixels
from matcli.geo.rasters import Grid
from matcli.tiles import TILE, Window

_NODE_SPACING = 16  # Pixels between the points that are reprojected exactly.
_OUTSIDE = -9  # A row or column that lies outside any raster.


def pixels_in_source(columns: np.ndarray, rows: np.ndarray, grid: Grid, source: Grid) -> np.ndarray:
    """Return the columns and rows (2 x ...) in `source` of pixels of `grid`. A grid with no CRS shares the other's."""
    points = to_map(grid, columns, rows)
    if grid.crs and source.crs:
        points = reproject(points, grid.crs, source.crs)
        if source.crs.is_geographic:  # Its longitudes may run past 180 degrees.
            points[0] = wrap_longitudes(points[0], to_map(source, source.shape[1] / 2, 0)[0])
    return to_pixels(source, points)


def window_in(source: Grid, grid: Grid) -> Window:
    """Return the part of `source` that `grid` covers. It is empty if they show different ground."""
    columns, rows = outline(Window(0, 0, *grid.shape))
    pixels = pixels_in_source(columns, rows, grid, source)
    columns, rows = pixels[:, np.isfinite(pixels).all(0)]
    if not columns.size:
        return Window(0, 0, 0, 0)
    slack = 0.49  # The outline runs along the pixels' outer edges, and a neighbour's pixel is not covered.
    top, left = (int(np.ceil(values.min() - slack)) for values in (rows, columns))
    bottom, right = (int(np.floor(values.max() + slack)) + 1 for values in (rows, columns))
    return Window(top, left, bottom - top, right - left).clipped(source.shape)


def source_pixels(window: Window, grid: Grid, source: Grid) -> np.ndarray:
    """Return the column and row in `source` under each pixel of a window of `grid`, as 2 x height x width floats."""
    return _interpolated(_nodes(window, grid, source), window)


def source_positions(window: Window, grid: Grid, source: Grid) -> tuple[np.ndarray, tuple[int, int]]:
    """Return `source_pixels` as float32, counted from a column and a row near them, and that column and row."""
    nodes = _nodes(window, grid, source)
    origin = np.nan_to_num(nodes[:, 0, 0]).clip(0, source.shape[::-1]).astype(int)
    positions = _interpolated((nodes - origin[:, None, None]).astype(np.float32), window)
    return positions, (int(origin[0]), int(origin[1]))


def _nodes(window: Window, grid: Grid, source: Grid) -> np.ndarray:
    """Return the exact columns and rows in `source` (2 x rows x columns) of a lattice that spans a window."""
    rows, columns = (_NODE_SPACING * np.arange((side - 1) // _NODE_SPACING + 2) for side in window.shape)
    return pixels_in_source(window.left + columns[None], window.top + rows[:, None], grid, source)


def _interpolated(nodes: np.ndarray, window: Window) -> np.ndarray:
    """Return the values of `_nodes` at every pixel of the window, by bilinear interpolation and in their own type."""
    before, steps = np.divmod(np.arange(window.width), _NODE_SPACING)
    share = (steps / _NODE_SPACING).astype(nodes.dtype)
    lines = nodes.take(before, 2) * (1 - share) + nodes.take(before + 1, 2) * share
    shares = (np.arange(_NODE_SPACING) / _NODE_SPACING).astype(nodes.dtype)[:, None]
    pixels = np.diff(lines, axis=1)[:, :, None] * shares
    pixels += lines[:, :-1, None]
    return np.ascontiguousarray(pixels.reshape(2, -1, window.width)[:, : window.height])


def nearest_pixels(window: Window, grid: Grid, source: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column in `source` under each pixel of a window of `grid`.

    Each is an array of integers with the window's shape. They may lie outside `source`.
    """
    pixels = source_pixels(window, grid, source)
    # The small addition settles a centre that falls on an edge the same way whatever the rounding.
    nearest = np.floor(np.nan_to_num(pixels, nan=_OUTSIDE).clip(_OUTSIDE, 2**30) + 0.500001).astype(np.int64)
    return nearest[1], nearest[0]


def regridded(
    read: Callable[[Window], np.ndarray], source: Grid, grid: Grid, fill: np.ndarray
) -> Callable[[Window], np.ndarray]:
    """Return a reader for windows of `grid`, which takes the nearest pixel from a reader for windows of `source`.

    Both give bands x height x width. `fill` has each band's value, in its type, for ground that `source` lacks.
    """
    if grid.matches(source):
        return read
    tiles_across = source.shape[1] // TILE + 1

    def read_regridded(window: Window) -> np.ndarray:
        rows, columns = (axis.ravel() for axis in nearest_pixels(window, grid, source))
        result = np.repeat(fill[:, None], window.area, axis=1)
        inside = np.flatnonzero((rows >= 0) & (rows < source.shape[0]) & (columns >= 0) & (columns < source.shape[1]))
        if not inside.size:
            return result.reshape(len(fill), *window.shape)
        # Read one tile of the source at a time, since all that a much finer source has there may not fit in memory.
        tile_numbers = rows[inside] // TILE * tiles_across + columns[inside] // TILE
        order = np.argsort(tile_numbers, kind="stable")
        tile_starts = np.flatnonzero(np.diff(tile_numbers[order])) + 1
        for places in np.split(inside[order], tile_starts):
            tile_rows, tile_columns = rows[places], columns[places]
            top, left = int(tile_rows.min()), int(tile_columns.min())
            part = read(Window(top, left, int(tile_rows.max()) + 1 - top, int(tile_columns.max()) + 1 - left))
            result[:, places] = part[:, tile_rows - top, tile_columns - left]
        return result.reshape(len(fill), *window.shape)

    return read_regridded


def geographic_bounds(grid: Grid) -> Bounds:
    """Return the west, south, east and north of a map grid, in degrees."""
    longitudes, latitudes = to_lonlat(grid, *outline(Window(0, 0, *grid.shape)))
    longitudes = wrap_longitudes(longitudes, longitudes[0])
    return float(longitudes.min()), float(latitudes.min()), float(longitudes.max()), float(latitudes.max())


def may_overlap(bounds: Bounds, others: np.ndarray) -> np.ndarray:
    """Return which of `others` (n x 4 geographic bounds) are not plainly apart from `bounds`."""
    west, south, east, north = np.reshape(others, (-1, 4)).T
    left, bottom, right, top = bounds
    shift = wrap_longitudes(west, left) - west  # Whole turns, for bounds on either side of the antimeridian.
    return ~((west + shift > right) | (east + shift < left) | (south > top) | (north < bottom))
