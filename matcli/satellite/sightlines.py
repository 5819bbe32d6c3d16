"""The per-cell loops of orthorectification: each cell's height, whether the satellite sees it, and where."""

import math

import numpy as np

from matcli.kernels import kernel

# The planes of a lattice. The image's column and row are quadratics in the ellipsoidal height less `middle`.
DSM_COLUMN, DSM_ROW, GEOID, COLUMN, ROW, PLANES = 0, 1, 2, 3, 6, 9

# In cells along the line of sight. A ray that grazes a roof's edge is hidden, since that pixel shows the roof.
_GRAZING = 0.01
_FIRST_STEP = 0.02


@kernel
def ceiling(dsm: np.ndarray, forward: int, drift: float, rise: float) -> np.ndarray:
    """A height above which a line of sight, crossing a row between that column and the next, meets nothing more.

    Lines of sight go `forward` (+1 or -1) a row at a time, moving `drift` columns (at most 1) and `rise` metres.
    """
    height, width = dsm.shape
    bound = np.empty((height, width), np.float32)
    ahead = np.full(width + 2, -np.inf, np.float32)
    solid = np.full(width + 1, -np.inf, np.float32)
    side, drop = 2 if drift > 0 else 0, np.float32(rise)
    for step in range(height):
        row = height - 1 - step if forward > 0 else step
        source, target, straight, slanted = dsm[row], bound[row], ahead[1:], ahead[side:]
        for column in range(width):
            solid[column] = source[column] if source[column] == source[column] else np.float32(-np.inf)
        following = solid[1:]
        for column in range(width):
            target[column] = max(max(solid[column], following[column]), max(straight[column], slanted[column]) - drop)
        for column in range(width):
            straight[column] = target[column]
    return bound


@kernel
def _is_hidden(
    dsm: np.ndarray, bound: np.ndarray, x: float, y: float, z: float, forward: int, drift: float, rise: float
) -> bool:
    height, width = dsm.shape
    row = math.ceil(y + _FIRST_STEP) if forward > 0 else math.floor(y - _FIRST_STEP)
    steps = abs(row - y)
    x, z = x + steps * drift, z + (steps - _GRAZING) * rise
    while 0 <= row < height and -0.5 <= x <= width - 0.5:
        column = max(int(x), 0)
        if z >= bound[row, column]:
            return False
        near, far, share = dsm[row, column], dsm[row, min(column + 1, width - 1)], max(x - column, 0.0)
        surface = near + share * (far - near)
        if surface != surface:  # Beside a void, the nearer cell decides.
            surface = near if share < 0.5 else far
        if surface > z:
            return True
        row, x, z = row + forward, x + drift, z + rise
    return False


@kernel
def _height_near_void(dsm: np.ndarray, x: float, y: float) -> float:
    """Bilinear over the cells that have a height, if the nearest has."""
    height, width = dsm.shape
    if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5) or math.isnan(dsm[int(y + 0.5), int(x + 0.5)]):
        return math.nan
    total = weights = 0.0
    for row in range(max(math.floor(y), 0), min(math.floor(y) + 2, height)):
        for column in range(max(math.floor(x), 0), min(math.floor(x) + 2, width)):
            if not math.isnan(dsm[row, column]):
                weight = (1 - abs(x - column)) * (1 - abs(y - row))
                total, weights = total + weight * dsm[row, column], weights + weight
    return total / weights


@kernel
def trace(
    lattice: np.ndarray,
    spacing: int,
    middle: float,
    dsm: np.ndarray,
    bound: np.ndarray,
    sight: tuple[int, float, float],
    positions: np.ndarray,
) -> tuple[int, int]:
    """Fill `positions` (2 x height x width) with each cell's image column and row, or NaN if it is void or hidden.

    `lattice` (rows x columns x PLANES) has a node every `spacing` cells from the first. An empty `bound` turns
    occlusion off. Returns the numbers of void and of hidden cells.
    """
    _, height, width = positions.shape
    last_row, last_column = dsm.shape[0] - 1, dsm.shape[1] - 1
    forward, drift, rise = sight
    start, slope = np.empty(PLANES), np.empty(PLANES)
    xs, ys, zs = np.empty(spacing), np.empty(spacing), np.empty(spacing)
    voids = hidden = 0
    for row in range(height):
        above, below, down = lattice[row // spacing], lattice[row // spacing + 1], row % spacing / spacing
        for node in range((width + spacing - 1) // spacing):
            for plane in range(PLANES):
                start[plane] = above[node, plane] + down * (below[node, plane] - above[node, plane])
                end = above[node + 1, plane] + down * (below[node + 1, plane] - above[node + 1, plane])
                slope[plane] = (end - start[plane]) / spacing
            count = min(spacing, width - node * spacing)
            for step in range(count):
                xs[step] = start[DSM_COLUMN] + step * slope[DSM_COLUMN]
                ys[step] = start[DSM_ROW] + step * slope[DSM_ROW]
            for step in range(count):
                x, y, z = xs[step], ys[step], math.nan
                if 0 <= x < last_column and 0 <= y < last_row:
                    i, j = np.uint32(y), np.uint32(x)
                    k, m = np.uint32(i + 1), np.uint32(j + 1)
                    upper = dsm[i, j] + (x - j) * (dsm[i, m] - dsm[i, j])
                    z = upper + (y - i) * (dsm[k, j] + (x - j) * (dsm[k, m] - dsm[k, j]) - upper)
                if z != z:
                    z = _height_near_void(dsm, x, y)
                if z != z:
                    voids += 1
                elif bound.size and _is_hidden(dsm, bound, x, y, z, forward, drift, rise):
                    hidden += 1
                    z = math.nan
                zs[step] = z
            for axis, first in ((0, COLUMN), (1, ROW)):
                line = positions[axis, row, node * spacing :]
                a, b, c, level = start[first], start[first + 1], start[first + 2], start[GEOID] - middle
                da, db, dc, tilt = slope[first], slope[first + 1], slope[first + 2], slope[GEOID]
                for step in range(count):
                    h = zs[step] + level + step * tilt
                    line[step] = a + step * da + h * (b + step * db + h * (c + step * dc))
    return voids, hidden
