"""Finding duplicates and near-duplicates, and held-out photos that the training side has in some form."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from matcli.audit.findings import DUPLICATE, LEAK, NEAR_DUPLICATE, Finding
from matcli.evaluation.near_duplicates import MIN_SIMILARITY_TO_REPORT, Match
from matcli.io.content_hashes import PHOTO_HASHES
from matcli.photo.duplicates import RowMatcher
from matcli.tables.csv_tables import Row
from matcli.tables.disjoint_sets import DisjointSets
from matcli.tables.groups import group_names
from matcli.tables.labels import class_key

_MAX_NEAR_SCORE = 0.9999  # Only identical files are certain.


class Copies:
    """The copies among rows that have had `add_signatures`. Each search is done once, when it is first needed."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        # The two photos of a pair are meant to be alike, and neighbouring pairs often share one.
        self._identical = group_names([_without_pair(row) for row in rows], by_surface=False)

    @cached_property
    def _matcher(self) -> RowMatcher:
        return RowMatcher(self._rows, MIN_SIMILARITY_TO_REPORT)

    @cached_property
    def _links(self) -> list[Match]:
        return self._matcher.links(self._identical)

    def duplicates(self) -> Iterator[Finding]:
        """Yield a finding for each photo that is identical to an earlier one."""
        firsts: dict[str, int] = {}
        for number, name in enumerate(self._identical):
            first = firsts.setdefault(name, number)
            if first != number:
                is_same_file = self._rows[number].get("path", number) == self._rows[first].get("path", first)
                yield self._pair(DUPLICATE, Match(number, first, 1), "listed twice" if is_same_file else "identical")

    def near_duplicates(self) -> Iterator[Finding]:
        """Yield one finding fewer for each group of near-duplicates than it has different photos."""
        for first, second, similarity in self._links:
            match = Match(max(first, second), min(first, second), min(similarity, _MAX_NEAR_SCORE))
            yield self._pair(NEAR_DUPLICATE, match, "nearly identical")

    def leaks(self) -> Iterator[Finding]:
        """Yield a finding for each `val` or `test` photo that shows what a `train` photo shows."""
        rows = self._rows
        training = [number for number, row in enumerate(rows) if row.get("split") == "train"]
        held_out = [number for number, row in enumerate(rows) if row.get("split") in ("val", "test")]
        if not (training and held_out):
            return
        found: dict[int, Finding] = {}  # The first evidence for a photo is the strongest.

        def add_shared(names: Sequence[str], reason: str) -> None:
            trained = {names[number]: number for number in reversed(training)}
            for number in held_out:
                if names[number] in trained:
                    found.setdefault(number, self._pair(LEAK, Match(number, trained[names[number]], 1), reason))

        add_shared(self._identical, "identical to a training photo")
        add_shared(group_names(rows), "of one sample, capture or pair with a training photo")
        for photo, other, similarity in self._matcher.across(held_out, training):
            match = Match(photo, other, min(similarity, _MAX_NEAR_SCORE))
            found.setdefault(photo, self._pair(LEAK, match, "nearly identical to a training photo"))
        yield from found.values()

    def groups(self) -> list[int]:
        """Return a number for each row, which it shares with its duplicates and near-duplicates."""
        groups = DisjointSets(len(self._rows))
        for finding in (*self.duplicates(), *self.near_duplicates()):
            assert finding.other is not None
            groups.join(finding.photo, finding.other)
        return groups.roots()

    def _pair(self, kind: str, match: Match, reason: str) -> Finding:
        labels = {class_key(self._rows[number].get("label", "")) for number in (match.photo, match.other)}
        if len(labels - {""}) == 2:
            reason += ", with another label"
        return Finding(kind, match.photo, match.similarity, reason, match.other)


def _without_pair(row: Row) -> Row:
    """Return all that identifies a row's own photo. Its hash is the first of the row's."""
    photo = {"path": row.get("path", "")}
    if row.get(PHOTO_HASHES):
        photo[PHOTO_HASHES] = row[PHOTO_HASHES].split()[0]
    return photo
