"""Finding photos whose features lie far from those of all the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from matcli.audit.findings import OUTLIER, Finding
from matcli.classifiers.cell_search import CellSearch
from matcli.classifiers.standardisation import Standardised

MIN_PHOTOS = 20  # Fewer do not show what is usual.

_NEIGHBOURS = 10  # The distance to the last of these counts, so that a few strays of one sort do not hide each other.
_MAX_DIMENSIONS = 512  # Wider vectors are projected at random, which changes distances by about 3%.
_MIN_DEVIATIONS = 2.5
_MIN_RELATIVE_STD = 0.05  # Photos that are all about as far apart must not make outliers of the farthest.
_STD_PER_MAD = 1.4826  # For a normal distribution.


def outliers(
    vectors: np.ndarray, emphasis: np.ndarray | None, numbers: np.ndarray, groups: Sequence[int]
) -> Iterator[Finding]:
    """Yield a finding for each photo that is unusually far from its nearest neighbours.

    Args:
        vectors: Rows x features.
        emphasis: The weight of each feature, as in `Standardised`.
        numbers: The rows to consider.
        groups: A number for every row, which it shares with its copies. Those are no neighbours of it.
    """
    points = _projected(Standardised(vectors, emphasis, numbers), numbers)
    own_groups = np.asarray(groups)[numbers]
    neighbours, distances = CellSearch(points).nearest(np.arange(len(points)), own_groups, _NEIGHBOURS)
    isolation = distances[:, -1]
    measured = np.flatnonzero(np.isfinite(isolation))
    if len(np.unique(own_groups[measured])) < MIN_PHOTOS:
        return
    usual = np.median(isolation[measured])
    spread = max(_STD_PER_MAD * np.median(np.abs(isolation[measured] - usual)), _MIN_RELATIVE_STD * usual, 1e-9)
    for index in measured:
        deviations = float((isolation[index] - usual) / spread)
        if deviations >= _MIN_DEVIATIONS:
            reason = f"{deviations:.1f} deviations further from its neighbours than photos usually are"
            score = 1 - _MIN_DEVIATIONS / (2 * deviations)
            yield Finding(OUTLIER, int(numbers[index]), score, reason, int(numbers[neighbours[index, 0]]))


def _projected(rows: Standardised, numbers: np.ndarray) -> np.ndarray:
    """Return the rows at `numbers` as float32 points of at most `_MAX_DIMENSIONS`."""
    blocks = (block.astype(np.float32) for _, block in rows.blocks(numbers))
    if rows.width > _MAX_DIMENSIONS:
        directions = np.random.default_rng(0).standard_normal((rows.width, _MAX_DIMENSIONS), np.float32)
        blocks = (block @ directions for block in blocks)
    return np.concatenate(list(blocks))
