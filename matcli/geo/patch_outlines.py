"""Tracing the patches of a map as valid polygons, which follow the edges of its pixels.

A ring goes down the left sides of runs and up their right sides, and which side comes next depends only on the next
row. Where two pixels of a patch meet at a corner, the ring passes from one to the other. It thus never touches itself,
and what it would have pinched off becomes a hole, as the OGC's rules demand.
"""

from collections.abc import Iterator

import numpy as np
import shapely

from matcli.geo.grids import to_map
from matcli.geo.patches import Patches
from matcli.geo.rasters import Grid
from matcli.kernels import kernel
from matcli.progress import track
from matcli.threads import ordered_map

_RUNS_IN_BATCH = 1 << 17
_BATCHES_AHEAD = 4  # A fixed number, so that memory does not grow with the cores.


def traced_patches(patches: Patches, is_wanted: np.ndarray, grid: Grid) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the numbers of the wanted patches with their polygons in the grid's CRS as WKB, in one batch or more."""
    order = np.flatnonzero(is_wanted[patches.of_run])
    order = order[np.argsort(patches.of_run[order], kind="stable")]
    if not len(order):
        yield order, np.empty(0, object)
        return
    owners = patches.of_run[order]
    cuts = np.unique(np.searchsorted(owners, owners[::_RUNS_IN_BATCH]))  # Only between patches.
    del owners
    batches = np.split(order, cuts[1:])
    traced = ordered_map(lambda runs: _traced(patches, runs, grid), batches, ahead=_BATCHES_AHEAD)
    yield from track(traced, "tracing", len(batches))


def _traced(patches: Patches, runs: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and the polygons of whole patches, whose `runs` are sorted by patch and then by place."""
    height, width = grid.shape
    starts = patches.runs.starts
    rows, lefts = np.divmod(starts[runs], width)
    rights = np.where(runs + 1 < len(starts), starts.take(runs + 1, mode="clip"), height * width) - rows * width
    numbers, owners = np.unique(patches.of_run[runs], return_inverse=True)
    lines = owners * (height + 1) + rows  # Rows of different patches are never next to each other.

    # Side i is the left one of run i, and the right one of run i is counted from the end. Turned by half a circle, the
    # map has its right sides on the left, in just that order, so one rule serves for both.
    count = len(runs)
    going_down = _next_sides(lines, lefts, rights, width)
    going_up = _next_sides(-lines[::-1], width - rights[::-1], width - lefts[::-1], width)
    following = np.concatenate([going_down, (going_up + count) % (2 * count)])
    columns = np.concatenate([lefts, rights[::-1]])
    first_rows = np.concatenate([rows, rows[::-1] + 1])

    corners, ring_ends, first_sides = _rings(following, columns, first_rows)
    points = to_map(grid, *(corners.T - 0.5)).T.copy()  # It counts from the pixels' centres.
    # Every ring has a left side, and a patch's first one lies on its outer ring. So the rings come sorted by patch.
    first_rings = np.searchsorted(owners[first_sides], np.arange(len(numbers) + 1))
    offsets = np.concatenate([[0], ring_ends]), first_rings
    return numbers, shapely.to_wkb(shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets))


def _next_sides(lines: np.ndarray, lefts: np.ndarray, rights: np.ndarray, width: int) -> np.ndarray:
    """Return the side that a ring takes after going down the left side of each run."""
    count = len(lines)
    own = np.arange(count)
    # The first run in the line below that reaches this run's left side, and whether the two touch.
    line_starts = lines * (width + 1)
    below = np.searchsorted(line_starts + rights, line_starts + width + 1 + lefts).clip(max=count - 1)
    touches = (lines[below] == lines + 1) & (lefts[below] <= rights)
    # If that run reaches back to the run before this one, the ring goes up again through the gap between the two.
    is_bridged = (own > 0) & (lines[own - 1] == lines) & (rights[own - 1] >= lefts[below])
    right_sides = 2 * count - 1 - own
    return np.where(touches, np.where(is_bridged, right_sides + 1, below), right_sides)


@kernel
def _rings(
    following: np.ndarray, columns: np.ndarray, first_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow the sides round each ring. Each side lies at one of `columns`, and is entered at one of `first_rows`.

    Returns the corners of the closed rings as n x (column, row), where each ring ends among them, and its first side.
    """
    corners = np.empty((2 * len(following) + len(following) // 2, 2), np.int32)
    ring_ends = np.empty(len(following) // 2, np.int64)
    first_sides = np.empty_like(ring_ends)
    is_done = np.zeros(len(following), np.bool_)
    corner_count = 0
    ring_count = 0
    for first in range(len(following) // 2):
        if is_done[first]:
            continue
        ring_start = corner_count
        side = first
        while not is_done[side]:
            is_done[side] = True
            after = following[side]
            if columns[after] != columns[side]:
                for column in (columns[side], columns[after]):
                    corners[corner_count, 0] = column
                    corners[corner_count, 1] = first_rows[after]
                    corner_count += 1
            side = after
        corners[corner_count, 0] = corners[ring_start, 0]
        corners[corner_count, 1] = corners[ring_start, 1]
        corner_count += 1
        ring_ends[ring_count] = corner_count
        first_sides[ring_count] = first
        ring_count += 1
    return corners[:corner_count], ring_ends[:ring_count], first_sides[:ring_count]
