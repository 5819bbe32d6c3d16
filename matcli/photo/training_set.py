"""The rows that `train` may learn from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from matcli.datasets.sources import no_rows, unknown_split
from matcli.errors import InputError
from matcli.tables.csv_tables import Row
from matcli.tables.groups import group_names
from matcli.tables.labels import class_key, class_names, class_numbers
from matcli.tables.manifests import SPLITS, Manifest
from matcli.tables.splits import deal_folds, samples_by_class

_FOLDS = 5


def is_for_training(row: Row) -> bool:
    return row.get("split", "train") == "train"


def matches(row: Row, where: Mapping[str, Sequence[str]]) -> bool:
    return all(class_key(row[column]) in map(class_key, values) for column, values in where.items())


def matching(manifest: Manifest, where: Mapping[str, Sequence[str]]) -> Manifest:
    """The rows that have one of the given values in each of the given columns."""
    if missing := [column for column in where if column not in manifest.columns]:
        raise InputError(f"{manifest.name}: has no column '{missing[0]}'; correct --where")
    return Manifest(manifest.name, manifest.columns, lambda: (row for row in manifest if matches(row, where)))


def training_rows(manifest: Manifest, labelled: bool) -> list[Row]:
    """A split that is blank or misspelt is refused: it could be meant as either side."""
    if labelled and "label" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no labels; give a folder with a subfolder per class, or a label column")
    rows = []
    for number, row in enumerate(manifest, 1):
        where = row.get("path", f"row {number}")
        if row.get("split", "train") not in SPLITS:
            raise unknown_split(manifest.name, row)
        if is_for_training(row):
            if labelled and not row.get("label"):
                raise InputError(f"{manifest.name}: {where} has no label; put it in a class, or leave it out")
            rows.append(row)
    if not rows:
        raise no_rows(manifest.name, "train" if "split" in manifest.columns else None)
    return rows


class TrainingSet:
    """Labelled rows with their class numbers, and validation folds that keep each group of related rows whole."""

    def __init__(self, rows: Sequence[Row], name: str, seed: int) -> None:
        self.rows, self.name = rows, name
        self.classes = class_names((row["label"] for row in rows), name)
        if len(self.classes) < 2:
            raise InputError(f"{name}: has only the class '{self.classes[0]}' to train on; give at least two")
        numbers = class_numbers((row["label"] for row in rows), self.classes)
        self.labels = np.array(numbers)
        labels = [self.classes[number] for number in numbers]
        samples = group_names(rows)
        self.sample_count = len(set(samples))
        groups = samples_by_class(samples, labels, seed)
        self.validates_by_photo = all(len(members) == 1 for members in groups.values())
        if self.validates_by_photo:
            samples = group_names(rows, by_surface=False)
            groups = samples_by_class(samples, labels, seed)
        folds = deal_folds(groups, min(_FOLDS, max(map(len, groups.values()))))
        self.folds = np.array([folds[sample] for sample in samples])
        self.groups = np.unique(samples, return_inverse=True)[1]

    def summary(self) -> dict[str, Any]:
        return {"photos": len(self.rows), "samples": self.sample_count}
