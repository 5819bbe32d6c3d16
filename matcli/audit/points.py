"""Feature vectors as points whose distances can be compared."""

from collections.abc import Iterable

import numpy as np

from matcli.classifiers.cell_search import CellSearch
from matcli.classifiers.standardisation import Standardised

NEIGHBOURS = 10

# Wider vectors are projected at random. At 512 dimensions, that changes distances by about 3%.
_MAX_DIMENSIONS = 2048
_MAX_SEARCHED_DIMENSIONS = 512
_MAX_POINTS_SEARCHED_WHOLE = 5000


def standardised_points(vectors: np.ndarray, emphasis: np.ndarray | None, numbers: np.ndarray) -> np.ndarray:
    """Return the rows at `numbers` as float32 points with a mean of 0, and a mean squared length of about 1."""
    blocks = (block for _, block in Standardised(vectors, emphasis, numbers).blocks(numbers))
    return _projected(blocks, (len(numbers), vectors.shape[1]), _MAX_DIMENSIONS)


def nearest_neighbours(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `NEIGHBOURS` nearest points outside each point's group, as `CellSearch.nearest` does."""
    if len(points) > _MAX_POINTS_SEARCHED_WHOLE:
        points = _projected([points], points.shape, _MAX_SEARCHED_DIMENSIONS)
    return CellSearch(points).nearest(np.arange(len(points)), groups, NEIGHBOURS)


def _projected(blocks: Iterable[np.ndarray], shape: tuple[int, ...], dimensions: int) -> np.ndarray:
    """Return blocks of rows, which together have this `shape`, as float32 rows of at most `dimensions`."""
    count, width = shape
    directions = None
    if width > dimensions:
        directions = np.random.default_rng(0).standard_normal((width, dimensions), np.float32) / dimensions**0.5
    points = np.empty((count, min(width, dimensions)), np.float32)
    start = 0
    for block in blocks:
        rows = block.astype(np.float32, copy=False)
        points[start : start + len(rows)] = rows if directions is None else rows @ directions
        start += len(rows)
    return points
