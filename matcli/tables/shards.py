"""Recognising the shards of a table or a feature file, and joining them.

A shard has one extra column. Its name says which shard of which run this is, and its cells number the rows.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from matcli.errors import InputError, UsageError, listing
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest

MAX_SHARDS = 1000
_COLUMN = re.compile(r"shard_(\d{1,4})_of_(\d{1,4})_([0-9a-f]{16})", re.IGNORECASE)


class Shard(NamedTuple):
    """Part `number`, from 0, of a run that is cut into `total` parts. `run` is a hash of the inputs and settings."""

    number: int
    total: int
    run: str = ""

    @property
    def column(self) -> str:
        """Return the name of the column that marks this shard."""
        return f"shard_{self.number}_of_{self.total}_{self.run}"


def parse_shard(text: str) -> Shard:
    """Return the shard that `--shard I/N` names."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"--shard takes I/N, with I from 0 to N - 1 and N up to {MAX_SHARDS}, such as 0/4")
    return Shard(int(found[1]), int(found[2]))


def shard_column(columns: Iterable[str]) -> str | None:
    """Return the column that marks a table as a shard, or None if there is none."""
    return next(filter(_COLUMN.fullmatch, columns), None)


def shard_of(columns: Iterable[str]) -> Shard | None:
    """Return the shard that a table with these columns is, or None if it is whole."""
    found = _COLUMN.fullmatch(shard_column(columns) or "")
    return Shard(int(found[1]), int(found[2]), found[3].lower()) if found else None


def whole_runs(parts: Sequence[Manifest]) -> list[list[int]]:
    """Return the indices of the parts that make up each run, in order. A part that is no shard is a run by itself.

    Raises InputError if a shard of a run is missing or is given twice.
    """
    runs: dict[object, list[int]] = {}
    shards = [shard_of(part.columns) for part in parts]
    for index, shard in enumerate(shards):
        runs.setdefault((shard.total, shard.run) if shard else index, []).append(index)
    for members in runs.values():
        if run_shards := [shard for index in members if (shard := shards[index])]:
            _check_complete(run_shards, parts[members[0]].name)
    return list(runs.values())


def _check_complete(shards: Sequence[Shard], name: str) -> None:
    total = shards[0].total
    if missing := sorted(set(range(total)) - {shard.number for shard in shards}):
        raise InputError(
            f"{name}: shard {listing(missing)} of its {total} is missing, or was made from other inputs "
            "or settings; give all the shards of one run together"
        )
    if len(shards) > total:
        raise InputError(f"{name}: a shard of its run is given twice; give each once")


def merged_rows(run: Sequence[Manifest]) -> Iterator[tuple[int, int, Row]]:
    """Yield a run's rows in the order in which one process would have written them.

    Each comes as (index of its part, position in that part, row), without the shard's column.
    """

    def numbered(index: int) -> Iterator[tuple[int, int, int, Row]]:
        column = shard_column(run[index].columns)
        for place, row in enumerate(run[index]):
            number = row.pop(column) if column else "0"
            if not number.isdecimal() or len(number) > 18:
                raise InputError(f"{run[index].name}: mixes several shards; give them as separate files")
            yield int(number), index, place, row

    return (entry[1:] for entry in heapq.merge(*map(numbered, range(len(run)))))


def join_shards(run: Sequence[Manifest]) -> Manifest:
    """Return the shards of one run as a whole manifest."""
    if not (column := shard_column(run[0].columns)):
        return run[0]
    columns = [name for name in run[0].columns if name != column]
    return Manifest(listing((part.name for part in run), 2), columns, lambda: (row for _, _, row in merged_rows(run)))
