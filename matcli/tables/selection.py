"""Choosing a manifest's rows: by `--split`, by `--where`, and for training."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from matcli.errors import InputError
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_key
from matcli.tables.manifests import SPLITS, Manifest, split_name
from matcli.tables.shards import shard_of


def in_split(manifest: Manifest, split: str | None) -> Callable[[Row], bool]:
    """Return a function that tells whether a row is in `split`. With None, every row is.

    That function raises InputError for a misspelt split, and for a blank one in a labelled row.
    """
    if split is None:
        return lambda row: True
    if "split" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no split column; add one with `matcli split`, or leave out --split")
    wanted = split_name(split)

    def is_wanted(row: Row) -> bool:
        side = row.get("split")
        is_missing = side == "" and bool(row.get("label") or row.get("mask"))
        is_misspelt = side not in (None, "", wanted, *SPLITS)
        if is_missing or is_misspelt:
            raise unknown_split_error(manifest.name, row)
        return side == wanted

    return is_wanted


def select_split(manifest: Manifest, split: str | None) -> Manifest:
    """Return the manifest with only the rows of `split`, or with all of them if it is None."""
    is_wanted = in_split(manifest, split)

    def rows() -> Iterator[Row]:
        return filter(is_wanted, manifest)

    return Manifest(manifest.name, manifest.columns, rows)


def chosen_rows(manifest: Manifest, split: str | None) -> Manifest:
    """Return what `select_split` does, but raise InputError if no row is left. Only a shard may be empty."""
    chosen = select_split(manifest, split)
    if next(iter(chosen), None) is None and not shard_of(manifest.columns):
        raise no_rows_error(manifest.name, split)
    return chosen


def matches(row: Row, where: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a row has one of the given values, in any letter case, in each of the given columns."""
    return all(class_key(row[column]) in map(class_key, values) for column, values in where.items())


def select_where(manifest: Manifest, where: Mapping[str, Sequence[str]]) -> Manifest:
    """Return the manifest with only the rows that `--where` chooses. See `matches`."""
    if missing := [column for column in where if column not in manifest.columns]:
        raise InputError(f"{manifest.name}: has no column '{missing[0]}'; correct --where")
    return Manifest(manifest.name, manifest.columns, lambda: (row for row in manifest if matches(row, where)))


def is_for_training(row: Row) -> bool:
    """Return whether a row is in the train split. A row with no `split` column is."""
    return row.get("split", "train") == "train"


def training_rows(manifest: Manifest, labelled: bool) -> list[Row]:
    """Return the rows to train on. With `labelled`, each of them must have a label.

    A split that is blank or misspelt is refused, since it could be meant as either side.
    """
    if labelled and "label" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no labels; give a folder with a subfolder per class, or a label column")
    rows = []
    for number, row in enumerate(manifest, 1):
        row_name = row.get("path", f"row {number}")
        if row.get("split", "train") not in SPLITS:
            raise unknown_split_error(manifest.name, row)
        if is_for_training(row):
            if labelled and not row.get("label"):
                raise InputError(f"{manifest.name}: {row_name} has no label; put it in a class, or leave it out")
            rows.append(row)
    if not rows:
        raise no_rows_error(manifest.name, "train" if "split" in manifest.columns else None)
    return rows


def unknown_split_error(name: str, row: Row) -> InputError:
    """Return the error for a split that is blank or misspelt, and so could be meant as either side."""
    return InputError(f"{name}: {row.get('path', 'a row')} has the split '{row['split']}'; use train, val or test")


def no_rows_error(name: str, split: str | None) -> InputError:
    """Return the error for a manifest that has no rows in `split`, or none at all."""
    if split is None:
        return InputError(f"{name}: has no rows; list at least one photo")
    return InputError(f"{name}: has no rows whose split is '{split}'; check its split column")
