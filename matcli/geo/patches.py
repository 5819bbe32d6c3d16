"""Finding the patches of a map, and merging the small ones into their neighbours.

A *patch* is a connected set of pixels of one class, which join along their sides and not at their corners. The map is
held as *runs*, which are stretches of one class within a row, so memory grows with its detail and not with its pixels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from matcli.geo.class_areas import ClassMap
from matcli.geo.legends import UNLABELLED
from matcli.kernels import kernel
from matcli.tiles import Window

_RUNS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Runs:
    """Runs in reading order, which cover whole rows of a map.

    Attributes:
        width: The map's width in pixels.
        starts: The flat index in the map of each run's first pixel. A run ends where the next begins.
        ids: Each run's class id, or UNLABELLED.
        areas: Each run's area in square metres.
    """

    width: int
    starts: np.ndarray
    ids: np.ndarray
    areas: np.ndarray

    def joined(self) -> Runs:
        """Return the same pixels, with the runs of one class that follow each other in a row made one."""
        is_start = self.starts % self.width == 0
        is_start[1:] |= self.ids[1:] != self.ids[:-1]
        kept = np.flatnonzero(is_start)
        return Runs(self.width, self.starts[kept], self.ids[kept], np.add.reduceat(self.areas, kept))

    def neighbours(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, in batches, the indices of all the pairs of runs that share a side. A pair may come twice.

        Where two runs lie above each other, one of them begins within the other's columns. So it is enough to look
        above, below and to the left of each run's first pixel.
        """
        last_row_start = self.starts[-1] // self.width * self.width
        for first in range(0, len(self.starts), _RUNS_AT_ONCE):
            starts = self.starts[first : first + _RUNS_AT_ONCE]
            for step, is_inside in [(-self.width, starts >= self.width), (self.width, starts < last_row_start)]:
                inside = np.flatnonzero(is_inside)
                yield first + inside, np.searchsorted(self.starts, starts[inside] + step, "right") - 1
            inside = first + np.flatnonzero(starts % self.width)
            yield inside, inside - 1


@dataclass(frozen=True)
class Patches:
    """The patches of a map, numbered in the order of their first pixels. Nodata forms patches too.

    Attributes:
        runs: The map's runs.
        of_run: The number of each run's patch.
        ids: Each patch's class id, or UNLABELLED.
        areas: Each patch's area in square metres.
    """

    runs: Runs
    of_run: np.ndarray
    ids: np.ndarray
    areas: np.ndarray

    @classmethod
    def of(cls, runs: Runs) -> Patches:
        """Join the runs of one class that share a side into patches, and add up each patch's area."""
        parents = np.arange(len(runs.starts))
        for first, second in runs.neighbours():
            _join_sets(parents, first, second, runs.ids)
        count = _number_sets(parents)
        ids = np.empty(count, runs.ids.dtype)
        ids[parents] = runs.ids
        return cls(runs, parents, ids, np.bincount(parents, runs.areas, count))


def read_runs(mapped: ClassMap) -> Runs:
    """Read a whole map as run lengths: each stretch of one class within a row, with its area, in reading order."""
    width = mapped.raster.grid.shape[1]

    def runs_in(tile: Window) -> Runs:
        runs = mapped.read(tile)
        rows, columns = np.divmod(runs.starts, tile.width)
        in_map = (rows + tile.top) * width + columns + tile.left
        return Runs(width, in_map, runs.ids, runs.extents[1])

    strips = []
    for _, tiles_in_row in groupby(mapped.map_tiles(runs_in, "reading"), lambda item: item[0].top):
        strip = _concatenated([runs for _, runs in tiles_in_row])
        order = np.argsort(strip.starts, kind="stable")
        strips.append(Runs(width, strip.starts[order], strip.ids[order], strip.areas[order]).joined())
    return _concatenated(strips)


def _concatenated(parts: list[Runs]) -> Runs:
    arrays = zip(*((part.starts, part.ids, part.areas) for part in parts), strict=True)
    return Runs(parts[0].width, *map(np.concatenate, arrays))


def without_small(patches: Patches, min_area: float) -> Patches:
    """Give each patch that is smaller than `min_area` the class of its largest neighbour, until no more can merge.

    Nodata neither grows nor shrinks, so a small patch remains only where nothing but nodata surrounds it.
    """
    while ((ids := _ids_after_merging(patches, min_area)) != patches.ids).any():
        runs = patches.runs
        patches = Patches.of(Runs(runs.width, runs.starts, ids[patches.of_run], runs.areas).joined())
    return patches


def _ids_after_merging(patches: Patches, min_area: float) -> np.ndarray:
    """Return each patch's class after one round, in which every small patch follows its largest neighbour."""
    has_class = patches.ids != UNLABELLED
    is_small = has_class & (patches.areas < min_area)
    by_size = np.argsort(patches.areas, kind="stable")
    ranks = np.empty_like(by_size)
    ranks[by_size] = np.arange(len(ranks))
    best_ranks = np.full(len(ranks), -1)
    for first_runs, second_runs in patches.runs.neighbours():
        first, second = patches.of_run[first_runs], patches.of_run[second_runs]
        for patch, other in [(first, second), (second, first)]:
            may_follow = is_small[patch] & has_class[other] & (patch != other)
            np.maximum.at(best_ranks, patch[may_follow], ranks[other[may_follow]])
    own = np.arange(len(ranks))
    leaders = np.where(best_ranks >= 0, by_size[best_ranks], own)
    # Of two patches that would follow each other, the larger one stays. No longer circle can arise.
    leaders = np.where((leaders[leaders] == own) & (ranks > ranks[leaders]), own, leaders)
    while ((further := leaders[leaders]) != leaders).any():
        leaders = further
    return patches.ids[leaders]


@kernel
def _join_sets(parents: np.ndarray, first: np.ndarray, second: np.ndarray, ids: np.ndarray) -> None:
    """Unite the sets of each pair of runs that have the same id (union-find). A parent never follows its child."""
    for pair in range(len(first)):
        one = first[pair]
        other = second[pair]
        if ids[one] == ids[other]:
            while parents[one] != one:
                parents[one] = parents[parents[one]]
                one = parents[one]
            while parents[other] != other:
                parents[other] = parents[parents[other]]
                other = parents[other]
            parents[max(one, other)] = min(one, other)


@kernel
def _number_sets(parents: np.ndarray) -> int:
    """Replace each run's parent by the number of its set, and return the number of sets."""
    count = 0
    for run in range(len(parents)):
        if parents[run] == run:
            parents[run] = count
            count += 1
        else:
            parents[run] = parents[parents[run]]
    return count
