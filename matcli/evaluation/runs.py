"""Turning the inputs of `evaluate` into runs. A run is one model's answers for one test set, such as one fold's."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from matcli.datasets.sources import Source
from matcli.errors import InputError, UsageError
from matcli.io.kinds import Kind
from matcli.io.locations import Location, display_name, is_plain_file
from matcli.tables.csv_tables import Row
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, read_manifest, split_name
from matcli.tables.selection import no_rows_error, select_split
from matcli.tables.shards import join_shards, whole_runs


class MapPair(NamedTuple):
    """The file of a map, and that of the labels to score it against."""

    map: Location
    truth: Location


class RunOfMaps(NamedTuple):
    """The maps that are scored together as one run, and what messages and metrics call that run."""

    name: str
    pairs: list[MapPair]
    is_one_file: bool = False  # Whether `name` is that of its only map, and not that of a table.


def read_run_tables(sources: Sequence[Source]) -> list[Manifest]:
    """Return one table for each run: of predictions for photos, or of maps. The shards of a run are merged."""
    tables = [_read_table(*source) for source in sources]
    return [join_shards([tables[index] for index in run]) for run in whole_runs(tables)]


def _read_table(location: Location, path: Path, kind: Kind) -> Manifest:
    """Read a table of maps (`path` and `mask`), or else one of predictions (`label` and `pred`)."""
    if kind != "table":
        raise InputError(
            f"{display_name(location)}: is not a table; give the output of `matcli predict`, or for a map --truth"
        )
    with suppress(InputError):
        table = read_manifest(path, location, required=("path", "mask"))
        if lists_maps(table):
            return table
    return read_manifest(path, location, required=("label", "pred"))


def lists_maps(table: Manifest) -> bool:
    """Return whether a table from `read_run_tables` lists maps, and not predictions for photos."""
    return "pred" not in table.columns


def held_out_rows(table: Manifest, split: str | None) -> list[Row]:
    """Return the rows to score: those of `split`, by default `test`, or all if they have no split or are all `val`.

    Raises InputError if there are none, or if a sample has rows both there and in the training split.
    """
    present = {row.get("split") for row in table} - {None, ""}
    default = "val" if present == {"val"} else "test" if present else None
    split = split_name(split) if split else default
    if split and split != "train":
        refuse_leaks(table, split)
    rows = list(select_split(table, split))
    if not rows and "val" in present:
        raise InputError(f"{table.name}: has no rows whose split is '{split}'; to score its val rows, pass --split val")
    if not rows:
        raise no_rows_error(table.name, split)
    return rows


def run_of_table(table: Manifest, split: str | None) -> RunOfMaps:
    """Return the held-out maps of a table, each with the labels in its `mask` column."""
    pairs = [MapPair(row["path"], row["mask"]) for row in held_out_rows(table, split) if row["mask"]]
    if not pairs:
        raise InputError(f"{table.name}: its mask column is empty; predict on labelled scenes to evaluate")
    return RunOfMaps(table.name, pairs)


def runs_of_files(maps: Sequence[Source], truths: Sequence[Source]) -> list[RunOfMaps]:
    """Return a run for each map. There is one truth for all of them, or one for each."""
    if len(truths) == 1:
        truths = [truths[0]] * len(maps)
    if len(truths) != len(maps):
        raise UsageError(f"give --truth once, or once for each of the {len(maps)} maps")
    return [
        RunOfMaps(display_name(source[0]), [MapPair(_reopenable(source), _reopenable(truth))], is_one_file=True)
        for source, truth in zip(maps, truths, strict=True)
    ]


def _reopenable(source: Source) -> Location:
    """Return where an input can be read any number of times. For a pipe, that is its temporary copy."""
    location, path, _ = source
    return location if is_plain_file(location) else path
