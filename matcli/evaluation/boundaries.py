"""Counting the class boundaries of a map and of its truth, for the boundary F-score.

A *boundary pixel* is a scored pixel whose neighbour in its row or its column is scored too, and has another class.
Dense labels often leave a thin seam between two classes unlabelled, so the pixels on either side of one are neighbours.
The same rule holds for the map and for the truth, so a map may put its edge anywhere in a seam.

A boundary pixel is *matched* if the other raster has a boundary pixel of the same class within TOLERANCE.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend
from matcli.tables.labels import class_key

TOLERANCE = 2  # In pixels, in a straight line.
MAX_SEAM = 2 * TOLERANCE  # In pixels. Any edge in such a seam is within the tolerance of the seam's middle.
MARGIN = TOLERANCE + MAX_SEAM + 1  # How far from a pixel anything can change how it is counted.

# A truth covers interiors only if at most this share of the outline of its regions lies against another class.
_MAX_BOUNDARY_SHARE_OF_INTERIORS = 0.2

_NO_BOUNDARY = -1
_NEARBY = [step for step in product(range(-TOLERANCE, TOLERANCE + 1), repeat=2) if math.hypot(*step) <= TOLERANCE]


@dataclass(frozen=True)
class BoundaryCounts:
    """The boundary pixels of a tile, a map or a run. Counts can be added.

    Attributes:
        true: The truth's boundary pixels, as 2 x classes: how many each class has, and how many of those are matched.
        mapped: The same for the map.
        open_outline: The number of other scored pixels that lie beside unlabelled ground wider than a seam.
    """

    true: np.ndarray
    mapped: np.ndarray
    open_outline: int

    @classmethod
    def zeros(cls, classes: int = ID_COUNT) -> BoundaryCounts:
        """Return the counts of no pixels at all."""
        return cls(np.zeros((2, classes), np.int64), np.zeros((2, classes), np.int64), 0)

    def __add__(self, other: BoundaryCounts) -> BoundaryCounts:
        return BoundaryCounts(
            self.true + other.true, self.mapped + other.mapped, self.open_outline + other.open_outline
        )

    def renumbered(self, truth_numbers: np.ndarray, map_numbers: np.ndarray, classes: int) -> BoundaryCounts:
        """Return the counts by class number, given the number (below `classes`) of each id of the truth and the map."""
        result = BoundaryCounts.zeros(classes)
        np.add.at(result.true.T, truth_numbers, self.true.T)
        np.add.at(result.mapped.T, map_numbers, self.mapped.T)
        return BoundaryCounts(result.true, result.mapped, self.open_outline)

    @property
    def interiors_only(self) -> bool:
        """Whether the truth's regions end at unlabelled ground nearly everywhere, and so test no edges.

        Where a region is cut by the edge of the map or by labels that are not scored, it does not count either way.
        A block that is held out of dense labels is therefore judged as the whole of them would be.
        """
        boundary = self.true[0].sum()
        return bool(boundary <= _MAX_BOUNDARY_SHARE_OF_INTERIORS * (boundary + self.open_outline))

    def f_scores(self) -> list[float | None]:
        """Return each class's boundary F-score.

        It is None if the truth covers interiors only, or if neither the map nor the truth has a boundary of the class.
        """
        if self.interiors_only:
            return [None] * self.true.shape[1]
        scores: list[float | None] = []
        for true, true_matched, mapped, mapped_matched in zip(*self.true.tolist(), *self.mapped.tolist(), strict=True):
            if true_matched and mapped_matched:
                recall = true_matched / true
                precision = mapped_matched / mapped
                scores.append(2 * precision * recall / (precision + recall))
            else:
                scores.append(0.0 if true or mapped else None)
        return scores


def common_codes(truth_legend: Legend, map_legend: Legend) -> np.ndarray:
    """Return a code for each id of a truth and of its map, as 2 x ID_COUNT. Ids of one class have the same code.

    Boundaries are matched while the pixels are read, which is before the classes that occur are known and can be
    merged. As in `merged_legends`, an id without a name takes the name that the other legend has for it.
    """
    code_of_key: dict[str, int] = {}
    codes = np.empty((2, ID_COUNT), np.int16)
    for row, legends in enumerate([(truth_legend, map_legend), (map_legend, truth_legend)]):
        for class_id in range(ID_COUNT):
            names = (legend[class_id].name for legend in legends if class_id in legend)
            key = class_key(next(filter(None, names), f"#{class_id}"))
            codes[row, class_id] = code_of_key.setdefault(key, len(code_of_key))
    return codes


def count_boundaries(
    ids: np.ndarray, is_unlabelled: np.ndarray, codes: np.ndarray, tile: tuple[slice, slice]
) -> BoundaryCounts:
    """Count the boundary pixels of one tile, by their ids. The sum over all tiles is the same for any tiling.

    Args:
        ids: The ids of the truth and of the map as 2 x height x width, for the tile and for as much of MARGIN around
            it as the map has. A pixel is not scored if either of its ids is UNLABELLED.
        is_unlabelled: Where no person has given a label, be it for scoring or for training, as height x width.
            Those pixels are not scored either.
        codes: The result of `common_codes`.
        tile: The tile's rows and columns in those arrays.
    """
    is_scored = (ids != UNLABELLED).all(0) & ~is_unlabelled
    if not is_scored[tile].any():
        return BoundaryCounts.zeros()
    is_in_tile = np.zeros_like(is_scored)
    is_in_tile[tile] = True
    row_length = ids.shape[2] + 2 * TOLERANCE
    ids, is_scored, is_unlabelled, is_in_tile = map(_flattened, (ids, is_scored, is_unlabelled, is_in_tile))
    classes = np.stack([table.take(plane) for table, plane in zip(codes, ids, strict=True)])
    is_boundary, is_open = _outlines(classes, is_scored, is_unlabelled, row_length)

    offsets = [down * row_length + across for down, across in _NEARBY]
    counts = []
    for own, other in ((0, 1), (1, 0)):
        places = np.flatnonzero(is_boundary[own] & is_in_tile)
        own_ids = ids[own].take(places)
        own_classes = classes[own].take(places)
        other_classes = np.where(is_boundary[other], classes[other], _NO_BOUNDARY)
        is_matched = np.any([other_classes.take(places + offset) == own_classes for offset in offsets], axis=0)
        counts.append(np.array([np.bincount(part, minlength=ID_COUNT) for part in (own_ids, own_ids[is_matched])]))
    true, mapped = counts
    return BoundaryCounts(true, mapped, int(np.count_nonzero(is_open & is_in_tile & ~is_boundary[0])))


def _flattened(planes: np.ndarray) -> np.ndarray:
    """Return ... x height x width as ... x pixels, where a step in any direction is a fixed offset, which is faster.

    A frame of zeros, TOLERANCE wide, keeps such a step from running over into the next row.
    """
    frame = [(0, 0)] * (planes.ndim - 2) + [(TOLERANCE, TOLERANCE)] * 2
    return np.pad(planes, frame).reshape(*planes.shape[:-2], -1)


def _outlines(
    classes: np.ndarray, is_scored: np.ndarray, is_unlabelled: np.ndarray, row_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Look along the row and the column of each scored pixel, and return two boolean arrays. All are `_flattened`.

    The first is 2 x pixels like `classes`, and marks the pixels that have a neighbour of another class. The second
    marks those that have more unlabelled ground beside them than a seam.
    """
    is_boundary = np.zeros_like(classes, bool)
    is_open = np.zeros_like(is_scored)
    for stride in (1, row_length):
        is_gap = np.ones_like(is_scored[stride:])  # Whether all is unlabelled between a pixel and that `offset` on.
        for seam in range(MAX_SEAM + 1):
            offset = (seam + 1) * stride
            are_neighbours = is_gap & is_scored[:-offset] & is_scored[offset:]
            differs = are_neighbours & (classes[:, :-offset] != classes[:, offset:])
            is_boundary[:, :-offset] |= differs
            is_boundary[:, offset:] |= differs
            if seam == MAX_SEAM:
                is_open[:-offset] |= is_scored[:-offset] & is_gap & is_unlabelled[offset:]
                is_open[offset:] |= is_scored[offset:] & is_gap & is_unlabelled[:-offset]
            is_gap = (is_gap & is_unlabelled[offset:])[:-stride]
            if not is_gap.any():
                break
    return is_boundary, is_open
