"""Exact Euclidean nearest neighbours, by matrix products."""

import numpy as np

_MAX_DISTANCES = 4_000_000  # In one block of rows.


class NeighbourIndex:
    """Searches a fixed set of points, given as points x features."""

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        self._squared_lengths = np.linalg.vecdot(points, points)

    def squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return rows x points squared distances."""
        return _with_row_lengths(self._ranks(rows), rows)

    def nearest(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of each row's nearest points and their distances, as rows x `count`, nearest first."""
        count = min(count, len(self._points))
        numbers = np.zeros((len(rows), count), np.int64)
        distances = np.zeros((len(rows), count), np.float32)
        step = max(_MAX_DISTANCES // len(self._points), 1)
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            ranks = self._ranks(rows[block])
            chosen = ranks.argmin(1, keepdims=True) if count == 1 else ranks.argpartition(count - 1)[:, :count]
            ranks = np.take_along_axis(ranks, chosen, 1)
            order = np.lexsort((chosen, ranks))
            numbers[block] = np.take_along_axis(chosen, order, 1)
            distances[block] = np.sqrt(_with_row_lengths(np.take_along_axis(ranks, order, 1), rows[block]))
        return numbers, distances

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        """Return the squared distances less each row's squared length, which could swamp them in float32."""
        ranks = (-2 * rows) @ self._points.T
        ranks += self._squared_lengths
        return ranks


def _with_row_lengths(ranks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Turn the result of `_ranks` into squared distances, in place."""
    ranks += np.linalg.vecdot(rows, rows)[:, None]
    return np.maximum(ranks, 0, out=ranks)
