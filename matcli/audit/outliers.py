"""Finding photos whose features lie far from those of all the others."""

from collections.abc import Iterator

import numpy as np

from matcli.audit.findings import OUTLIER, Finding
from matcli.audit.points import nearest_neighbours

MIN_PHOTOS = 20  # Fewer do not show what is usual.

_MIN_DEVIATIONS = 2.5
_MIN_RELATIVE_STD = 0.05  # Photos that are all about as far apart must not make outliers of the farthest.
_STD_PER_MAD = 1.4826  # For a normal distribution.


def outliers(points: np.ndarray, groups: np.ndarray, numbers: np.ndarray) -> Iterator[Finding]:
    """Yield a finding for each photo that is unusually far from its nearest neighbours.

    Args:
        points: The photos' standardised features.
        groups: A number for each photo, which it shares with its copies. Those are no neighbours of it.
        numbers: The numbers of the photos among the audit's rows.
    """
    neighbours, distances = nearest_neighbours(points, groups)
    isolation = distances[:, -1]  # To the last neighbour, so that a few strays of one sort do not hide each other.
    measured = np.flatnonzero(np.isfinite(isolation))
    if len(np.unique(groups[measured])) < MIN_PHOTOS:
        return
    usual = np.median(isolation[measured])
    spread = max(_STD_PER_MAD * np.median(np.abs(isolation[measured] - usual)), _MIN_RELATIVE_STD * usual, 1e-9)
    for index in measured:
        deviations = float((isolation[index] - usual) / spread)
        if deviations >= _MIN_DEVIATIONS:
            reason = f"{deviations:.1f} deviations further from its neighbours than photos usually are"
            score = 1 - _MIN_DEVIATIONS / (2 * deviations)
            yield Finding(OUTLIER, int(numbers[index]), score, reason, int(numbers[neighbours[index, 0]]))
