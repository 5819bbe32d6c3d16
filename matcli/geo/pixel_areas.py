"""The true area on the ground of each pixel of a map grid, whatever its projection and its units."""

import math

import numpy as np

from matcli.geo.geodesy import geocentric
from matcli.geo.grids import cell_metres, to_lonlat
from matcli.geo.rasters import Grid
from matcli.tiles import Window

_NODE_SPACING = 10_000  # In metres. Interpolating over this distance is wrong by less than a millionth.
_MAX_NODES = 129  # Along one side.


class PixelAreas:
    """The areas of a grid's pixels on the WGS 84 ellipsoid, in square metres.

    They change smoothly, so they are measured on a coarse lattice of pixels, and interpolated in between.

    Attributes:
        are_known: Whether the grid lies on the Earth. If it does not, every area is NaN.
    """

    def __init__(self, grid: Grid) -> None:
        spacing = _NODE_SPACING / cell_metres(grid) if grid.crs else math.inf
        self._rows, self._columns = (_nodes(length, spacing) for length in grid.shape)
        areas = _measured(grid, self._columns, self._rows[:, None]) if grid.crs else np.full((2, 2), np.nan)
        is_measured = np.isfinite(areas)
        self.are_known = bool(is_measured.any())
        # The corners of a world map may lie beyond the edge of its projection.
        self._areas = np.where(is_measured, areas, np.median(areas[is_measured])) if self.are_known else areas

    def read(self, window: Window) -> np.ndarray:
        """Return the areas of a window's pixels, as height x width float64."""
        along_nodes, above, down = self._rows_of_nodes(window)
        areas = np.diff(along_nodes, axis=0)[above]
        areas *= down[:, None]
        areas += along_nodes[above]
        return areas

    def of_runs(self, window: Window, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return the areas of stretches of pixels that each lie in one row. `starts` are flat indices in `window`."""
        along_nodes, above, down = self._rows_of_nodes(window)
        running_totals = np.cumulative_sum(along_nodes, axis=1, include_initial=True)
        rows, columns = np.divmod(starts, window.width)
        firsts = above[rows] * (window.width + 1) + columns  # Flat indices into `running_totals`.
        # Each stretch's area if it lay on the lattice's row above it, and on the row below it.
        upper, lower = (
            part.take(firsts + lengths) - part.take(firsts) for part in (running_totals, running_totals[1:])
        )
        return upper + (lower - upper) * down[rows]

    def _rows_of_nodes(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the areas in a window's columns, on the rows of the lattice around it.

        The other two results say where each row of the window lies among those, as `_between` does.
        """
        above, down = _between(self._rows, np.arange(window.top, window.bottom))
        before, across = _between(self._columns, np.arange(window.left, window.right))
        near = self._areas[above[0] : above[-1] + 2]
        return near[:, before] * (1 - across) + near[:, before + 1] * across, above - above[0], down


def _nodes(length: int, spacing: float) -> np.ndarray:
    """Return at least two evenly spread positions along one side. `spacing` is in pixels, and NaN if it is unknown."""
    count = _MAX_NODES if math.isnan(spacing) else min(int(length / spacing) + 2, _MAX_NODES)
    return np.linspace(0, max(length - 1, 1), count)


def _between(nodes: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the node before each position, and how far the position lies towards the next, 0 to 1."""
    steps = positions / nodes[1]
    before = np.minimum(steps.astype(int), len(nodes) - 2)
    return before, steps - before


def _measured(grid: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the areas of some pixels, from the vectors in space between the middles of their opposite sides."""

    def in_space(right: float, down: float) -> np.ndarray:
        return geocentric(to_lonlat(grid, columns + right, rows + down))

    across = in_space(0.5, 0) - in_space(-0.5, 0)
    down = in_space(0, 0.5) - in_space(0, -0.5)
    return np.linalg.norm(np.cross(across, down, axis=0), axis=0)
