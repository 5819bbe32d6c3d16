"""Exact Euclidean nearest neighbours, by matrix products."""

import numpy as np

_MAX_DISTANCES = 4_000_000  # In one block of rows.


class NeighbourIndex:
    """Searches a fixed set of points, given as points x features."""

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        self._squared_lengths = np.linalg.vecdot(points, points)

    def squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the squared distances of rows x points, for `rows` given as rows x features."""
        return _add_row_lengths(self._partial_distances(rows), rows)

    def nearest(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of each row's nearest points and their float32 distances, nearest first.

        Both are rows x `count`, or rows x points if there are fewer points.
        """
        count = min(count, len(self._points))
        indices = np.zeros((len(rows), count), np.int64)
        distances = np.zeros((len(rows), count), np.float32)
        step = max(_MAX_DISTANCES // len(self._points), 1)
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            partial = self._partial_distances(rows[block])
            chosen = partial.argmin(1, keepdims=True) if count == 1 else partial.argpartition(count - 1)[:, :count]
            partial = np.take_along_axis(partial, chosen, 1)
            order = np.lexsort((chosen, partial))  # The lower index breaks a tie.
            indices[block] = np.take_along_axis(chosen, order, 1)
            distances[block] = np.sqrt(_add_row_lengths(np.take_along_axis(partial, order, 1), rows[block]))
        return indices, distances

    def _partial_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the squared distances less each row's squared length, which could swamp them in float32."""
        partial = (-2 * rows) @ self._points.T
        partial += self._squared_lengths
        return partial


def _add_row_lengths(partial: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Turn the result of `_partial_distances` into squared distances, in place."""
    partial += np.linalg.vecdot(rows, rows)[:, None]
    return np.maximum(partial, 0, out=partial)
