"""Finding the near-duplicates among many photos, from their signatures."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from matcli.classifiers.cell_search import CellSearch
from matcli.imaging.signature_matching import layouts_of, similarities
from matcli.progress import track
from matcli.tables.disjoint_sets import DisjointSets
from matcli.threads import map_blocks

# A split loses little by keeping two merely similar photos together, but a finding costs someone's time.
MIN_SIMILARITY_TO_GROUP = 0.48
MIN_SIMILARITY_TO_REPORT = 0.65

_CANDIDATES = 4  # Each photo is compared with this many of like layout in a round.
_MAX_LAYOUT_DISTANCE = 0.95
_PHOTOS_AT_ONCE = 256
_PAIRS_AT_ONCE = 48  # So few stay in the CPU's cache.


class Match(NamedTuple):
    """Two photos, by their indices, and their similarity."""

    photo: int
    other: int
    similarity: float


class NearDuplicateSearch:
    """Matches photos, given as photos x signature, whose similarity is at least `minimum`.

    A photo is compared with those whose layouts are nearest. It is also compared with the photos just before and after
    it, since the frames of a video may have moved too far for their layouts to be alike.
    """

    def __init__(self, signatures: np.ndarray, minimum: float) -> None:
        self._signatures = signatures
        self._minimum = minimum
        layouts = map_blocks(lambda block: layouts_of(signatures[block]), len(signatures), _PHOTOS_AT_ONCE)
        self._search = CellSearch(np.concatenate(list(layouts)))
        self._compared: dict[tuple[int, int], float] = {}

    def links(self, groups: DisjointSets) -> list[Match]:
        """Join the groups of all photos that match, and return the matches that joined two groups.

        A photo's candidates may all be near-duplicates of it, as in a video that stands still. Such a photo is searched
        again without its own group, until no group grows.
        """
        links = []
        roots = np.array(groups.roots())
        queries = np.arange(len(roots))
        while len(queries):
            candidates, is_wanted = self._candidates(queries, roots)
            found = self._matches(queries, candidates, is_wanted)
            links += [match for match in found if groups.join(match.photo, match.other)]
            roots = np.array(groups.roots())
            joined = is_wanted & (roots[candidates] == roots[queries, None])
            queries = queries[joined[:, :_CANDIDATES].sum(1) >= _CANDIDATES // 2]
        return links

    def across(self, is_query: np.ndarray, is_other: np.ndarray) -> list[Match]:
        """Return the matches between two sets of photos, the most similar first. Each `photo` is of the first set."""
        queries = np.flatnonzero(is_query)
        return self._matches(queries, *self._candidates(queries, is_other))

    def _candidates(self, queries: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's nearest layouts and then its adjacent photos, and whether to compare it with each.

        It is never compared with a photo of its own group.
        """
        nearest, distances = self._search.nearest(queries, groups, _CANDIDATES)
        adjacent = np.clip(queries[:, None] + [-1, 1], 0, len(groups) - 1)
        is_wanted = [distances <= _MAX_LAYOUT_DISTANCE, groups[adjacent] != groups[queries, None]]
        return np.hstack([nearest, adjacent]), np.hstack(is_wanted)

    def _matches(self, queries: np.ndarray, candidates: np.ndarray, is_wanted: np.ndarray) -> list[Match]:
        """Compare the queries with their wanted candidates, and return the matches, the most similar first."""
        pairs = list(zip(np.repeat(queries, is_wanted.sum(1)).tolist(), candidates[is_wanted].tolist(), strict=True))
        new = sorted({_unordered(*pair) for pair in pairs} - self._compared.keys())
        scores = map_blocks(lambda block: self._similarities(new[block]), len(new), _PAIRS_AT_ONCE)
        self._compared.update(zip(new, track(chain.from_iterable(scores), "comparing photos", len(new)), strict=True))
        matches = (Match(*pair, self._compared[_unordered(*pair)]) for pair in pairs)
        return sorted((match for match in matches if match.similarity >= self._minimum), key=_most_similar_first)

    def _similarities(self, pairs: list[tuple[int, int]]) -> list[float]:
        firsts, seconds = self._signatures[np.transpose(pairs)]
        return similarities(firsts, seconds, self._minimum).tolist()


def _unordered(first: int, second: int) -> tuple[int, int]:
    return min(first, second), max(first, second)


def _most_similar_first(match: Match) -> float:
    return -match.similarity
