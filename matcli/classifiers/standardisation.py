"""Standardising feature vectors block by block, so that a large or memory-mapped array is never copied whole."""

from collections.abc import Iterator

import numpy as np

_BLOCK = 2048  # The most rows, or features, in a block.
_FULL_BLOCK_WIDTH = 8192  # Wider vectors come in blocks of fewer rows.
_MIN_ROWS_FOR_VARIANCE = 16
_MIN_WIDTH_TO_POOL = 100  # Narrower vectors may be measurements in different units, and not an embedding.
_POOLED_FEATURES = 33


class Standardised:
    """The rows `(vectors - mean) * scale`, which have a mean of 0 and a mean squared length of 1.

    Args:
        vectors: Rows x features.
        emphasis: The weight of each feature after it is standardised. None weights them equally, and all zeros keeps
            the features' own relative scales.
        fitted_on: The indices of the rows whose mean and length count, if not all do.

    Attributes:
        count: The number of rows.
        width: The number of features.
        mean: The mean of each feature, in float64.
        scale: The factor on each feature, in float64.
    """

    def __init__(self, vectors: np.ndarray, emphasis: np.ndarray | None, fitted_on: np.ndarray | None = None) -> None:
        self._vectors = vectors
        self.count, self.width = vectors.shape
        fitted_count = self.count if fitted_on is None else len(fitted_on)
        self.mean = np.zeros(self.width)
        self.scale = np.ones(self.width)
        self.mean += sum(block.sum(0) for _, block in self.blocks(fitted_on)) / fitted_count
        squares = ((block * block).sum(0) for _, block in self.blocks(fitted_on))
        variance = sum(squares, np.zeros(self.width)) / fitted_count
        if emphasis is None or emphasis.any():
            is_pooled = fitted_count < _MIN_ROWS_FOR_VARIANCE and self.width >= _MIN_WIDTH_TO_POOL
            # The floor keeps a feature that is constant but for rounding from being blown up into noise.
            std = np.sqrt((_pooled(variance) if is_pooled else variance) + 1e-8 * self.mean**2 + 1e-24)
            self.scale = (1 if emphasis is None else emphasis) / std
        self.scale /= np.sqrt(max(np.sum(variance * self.scale**2), 1e-12))

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of all the rows, or of those at `indices`, each as its indices and float64 rows x features."""
        indices = np.arange(self.count) if indices is None else indices
        step = max(1, min(_BLOCK, _BLOCK * _FULL_BLOCK_WIDTH // self.width))
        for start in range(0, len(indices), step):
            block_indices = indices[start : start + step]
            yield block_indices, (self._vectors[block_indices] - self.mean) * self.scale

    def column_blocks(self) -> Iterator[np.ndarray]:
        """Yield float64 blocks of all the rows x some of the features."""
        for start in range(0, self.width, _BLOCK):
            columns = slice(start, start + _BLOCK)
            yield (self._vectors[:, columns] - self.mean[columns]) * self.scale[columns]


def _pooled(variance: np.ndarray) -> np.ndarray:
    """Return each feature's variance as the mean over the features around it, which come from the same layer.

    A few rows nearly agree in some features by chance. Scaled by their own variance, those would drown all the others.
    """
    window = np.ones(_POOLED_FEATURES)
    return np.convolve(variance, window, "same") / np.convolve(np.ones(len(variance)), window, "same")
