"""Approximate nearest neighbours among many points, in time close to linear.

k-means divides the points into cells, and a query searches only the cells with the nearest centres. With up to
`_CELL_SIZE * _PROBES` points that is all of them, and the result is exact.
"""

import math

import numpy as np

from matcli.classifiers.neighbour_index import NeighbourIndex

_CELL_SIZE = 512  # On average.
_PROBES = 12
_KMEANS_ROUNDS = 4
_KMEANS_POINTS_PER_CELL = 64
_MAX_DISTANCES = 1_000_000  # In one block of queries.


class CellSearch:
    """Finds the neighbours of points among the other points, which are given as float32 points x features."""

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        cell_count = math.ceil(len(points) / _CELL_SIZE)
        if cell_count <= _PROBES:
            self._probed = np.zeros((len(points), 1), np.int64)
        else:
            self._probed, _ = NeighbourIndex(_cell_centres(points, cell_count)).nearest(points, _PROBES)

    def nearest(self, queries: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the nearest points outside each query's group and their distances, nearest first.

        `queries` are indices of points, and `groups` has a number for every point. Both results are queries x `count`.
        Where there are too few neighbours, the distance is infinite.
        """
        indices = np.zeros((len(queries), count), np.int64)
        squared = np.full((len(queries), count), np.inf, np.float32)
        askers_by_cell = _rows_by_value(self._probed[queries])
        for cell, members in _rows_by_value(self._probed[:, :1]).items():
            index = NeighbourIndex(self._points[members])
            askers = askers_by_cell.get(cell, members[:0])
            step = max(_MAX_DISTANCES // len(members), 1)
            for start in range(0, len(askers), step):
                block = askers[start : start + step]
                distances = index.squared_distances(self._points[queries[block]])
                distances[groups[queries[block], None] == groups[members]] = np.inf
                columns, smallest = _take_smallest(distances, count)
                known = np.hstack([indices[block], members[columns]])
                best, squared[block] = _take_smallest(np.hstack([squared[block], smallest]), count)
                indices[block] = np.take_along_axis(known, best, 1)
        return indices, np.sqrt(squared)


def _cell_centres(points: np.ndarray, count: int) -> np.ndarray:
    """Return the centres that a few rounds of k-means find on a random part of the points."""
    chosen = points[np.random.default_rng(0).permutation(len(points))[: count * _KMEANS_POINTS_PER_CELL]]
    centres = chosen[:count].copy()
    for _ in range(_KMEANS_ROUNDS):
        cells, _ = NeighbourIndex(centres).nearest(chosen, 1)
        for cell, members in _rows_by_value(cells).items():
            centres[cell] = chosen[members].mean(0)
    return centres


def _rows_by_value(table: np.ndarray) -> dict[int, np.ndarray]:
    """Return, for each value in a table of whole numbers, the indices of the rows that hold it."""
    order = np.argsort(table, axis=None, kind="stable")
    values, starts = np.unique(table.ravel()[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order // table.shape[1], starts[1:]), strict=False))


def _take_smallest(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values of each row's smallest entries, in order, and overwrite those entries.

    For a few of them, repeated minima are several times as quick as `argpartition`.
    """
    rows = np.arange(len(table))
    columns = np.empty((len(table), count), np.int64)
    values = np.empty((len(table), count), table.dtype)
    for rank in range(count):
        columns[:, rank] = table.argmin(1)
        values[:, rank] = table[rows, columns[:, rank]]
        table[rows, columns[:, rank]] = np.inf
    return columns, values
