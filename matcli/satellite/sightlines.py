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
def _mask_hidden(dsm: np.ndarray, bound: np.ndarray, sight: tuple[int, float, float], cells: np.ndarray) -> int:
    """Follow the line of sight from each of `cells` (x, y and z as rows), and set z to NaN where it is blocked."""
    height, width = dsm.shape
    forward, drift, rise = sight
    hidden = 0
    for cell in range(cells.shape[1]):
        x, y, z = cells[0, cell], cells[1, cell], cells[2, cell]
        if z != z:
            continue
        row = math.ceil(y + _FIRST_STEP) if forward > 0 else math.floor(y - _FIRST_STEP)
        steps = abs(row - y)
        x, z = x + steps * drift, z + (steps - _GRAZING) * rise
        while 0 <= row < height and -0.5 <= x <= width - 0.5:
            i, column = np.uint64(row), int(x)
            if z >= bound[i, np.uint64(column)]:
                break
            near, far = dsm[i, np.uint64(column)], dsm[i, np.uint64(min(column + 1, width - 1))]
            surface = near + max(x - column, 0.0) * (far - near)
            if surface != surface:  # Beside a void, the nearer cell decides.
                surface = near if x - column < 0.5 else far
            if surface > z:
                cells[2, cell], hidden = math.nan, hidden + 1
                break
            row, x, z = row + forward, x + drift, z + rise
    return hidden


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
    nodes = -(-width // spacing)
    along, cells = np.empty((nodes + 1, PLANES)), np.empty((3, width))
    xs, ys, zs = cells[0], cells[1], cells[2]
    shares = np.arange(spacing) / spacing
    voids = hidden = 0
    for row in range(height):
        above, down = row // spacing, row % spacing / spacing
        for node in range(nodes + 1):
            for plane in range(PLANES):
                first = lattice[above, node, plane]
                along[node, plane] = first + down * (lattice[above + 1, node, plane] - first)
        for node in range(nodes):
            x, y, start = along[node, DSM_COLUMN], along[node, DSM_ROW], np.uint64(node * spacing)
            dx, dy = along[node + 1, DSM_COLUMN] - x, along[node + 1, DSM_ROW] - y
            for step in range(min(spacing, width - node * spacing)):
                xs[start + np.uint64(step)], ys[start + np.uint64(step)] = x + shares[step] * dx, y + shares[step] * dy
        for cell in range(width):
            x, y, z = xs[cell], ys[cell], math.nan
            if 0 <= x < last_column and 0 <= y < last_row:
                u, v = x - int(x), y - int(y)
                i, j, k, m = np.uint64(int(y)), np.uint64(int(x)), np.uint64(int(y) + 1), np.uint64(int(x) + 1)
                upper = dsm[i, j] + u * (dsm[i, m] - dsm[i, j])
                z = upper + v * (dsm[k, j] + u * (dsm[k, m] - dsm[k, j]) - upper)
            zs[cell] = z
        for cell in range(width):
            if zs[cell] != zs[cell]:
                zs[cell] = _height_near_void(dsm, xs[cell], ys[cell])
                voids += zs[cell] != zs[cell]
        if bound.size:
            hidden += _mask_hidden(dsm, bound, sight, cells)
        for axis in range(2):
            line, plane = positions[axis, row], ROW if axis else COLUMN
            for node in range(nodes):
                a, b, c, level = along[node, plane], along[node, plane + 1], along[node, plane + 2], along[node, GEOID]
                da, db = along[node + 1, plane] - a, along[node + 1, plane + 1] - b
                dc, tilt = along[node + 1, plane + 2] - c, along[node + 1, GEOID] - level
                start = np.uint64(node * spacing)
                for step in range(min(spacing, width - node * spacing)):
                    share = shares[step]
                    h = zs[start + np.uint64(step)] + level - middle + share * tilt
                    line[start + np.uint64(step)] = a + share * da + h * (b + share * db + h * (c + share * dc))
    return voids, hidden
