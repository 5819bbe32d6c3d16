"""The pixels that lines pass through, and that points fall in.

GDAL's rasteriser clips a line to the window before it traces it, so its pixels depend on the tiling. Here every pixel
follows from the segment's own ends. Coordinates are in pixels, with (0, 0) at the raster's top left corner.
"""

import numpy as np
import shapely

from matcli.tiles import Window

_DECIMALS = 6  # Coordinates are rounded, so that the noise of a transformation moves nothing off a pixel's edge.


def segments_of(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the straight segments of single lines and points, and the index in `parts` that each comes from.

    The segments are n x (x0, y0, x1, y1) with x0 <= x1. A point is a segment of no length.
    """
    points, owners = shapely.get_coordinates(parts, return_index=True)
    points = points.round(_DECIMALS)
    line_starts = np.flatnonzero((owners[:-1] == owners[1:]) & (points[:-1] != points[1:]).any(1))
    lone_points = np.flatnonzero(shapely.get_dimensions(parts)[owners] == 0)
    starts = np.concatenate([line_starts, lone_points])
    ends = np.concatenate([line_starts + 1, lone_points])
    segments = np.hstack([points[starts], points[ends]])
    runs_left = segments[:, 0] > segments[:, 2]
    segments[runs_left] = segments[runs_left][:, [2, 3, 0, 1]]
    return segments, owners[starts]


def crossed_pixels(segments: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the segment's index, the row and the column for each pixel of a window that a segment passes through.

    Touching a pixel's corner, or ending on its edge, does not count. What lies on the edge between two pixels belongs
    to the one to the right or below. Rows and columns count from the window's corner.
    """
    x0, y0, x1, y1 = segments.T
    near = np.flatnonzero((np.maximum(y0, y1) >= window.top) & (np.minimum(y0, y1) < window.bottom))
    which, columns = _cells_between(x0[near], x1[near], window.left, window.right)
    indices = near[which]

    # Each segment is now cut into one piece for each column, and a piece covers the rows between its two ends.
    x0, y0, x1, y1 = segments[indices].T
    is_vertical = x0 == x1
    slope = (y1 - y0) / np.where(is_vertical, 1, x1 - x0)
    y_left = y0 + slope * (np.maximum(columns, x0) - x0)
    y_right = np.where(is_vertical, y1, y0 + slope * (np.minimum(columns + 1, x1) - x0))
    low, high = np.sort([y_left, y_right], axis=0).round(_DECIMALS)
    pieces, rows = _cells_between(low, high, window.top, window.bottom)
    return indices[pieces], rows - window.top, columns[pieces] - window.left


def _cells_between(low: np.ndarray, high: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval's index and the cell, for each unit cell from `start` to `stop` that an interval enters."""
    first = np.floor(low).clip(start, stop).astype(np.int64)
    beyond = np.maximum(np.ceil(high), np.floor(low) + 1).clip(start, stop).astype(np.int64)
    counts = beyond - first
    indices = np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(len(indices)) - (counts.cumsum() - counts)[indices]
    return indices, first[indices] + steps
