"""The rows that `train` may learn from."""

from collections.abc import Sequence

import numpy as np

from matcli.errors import InputError
from matcli.tables.csv_tables import Row
from matcli.tables.groups import group_names
from matcli.tables.labels import class_names, class_numbers
from matcli.tables.splits import deal_folds, samples_by_class

_FOLDS = 5


class TrainingSet:
    """Labelled rows with their class numbers, and validation folds that keep each group of related rows whole.

    Attributes:
        rows: The rows.
        name: The name of their manifest, for messages.
        classes: The class names.
        labels: Each row's index into `classes`.
        sample_count: The number of groups of rows that show the same surface.
        validates_by_photo: Whether every class has only one sample, so that the folds have to split samples.
        folds: Each row's validation fold, as in `fit_linear`.
        groups: Each row's group number. No fold splits a group.
    """

    def __init__(self, rows: Sequence[Row], name: str, seed: int) -> None:
        self.rows = rows
        self.name = name
        self.classes = class_names((row["label"] for row in rows), name)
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
        largest_class = max(len(members) for members in groups.values())
        folds = deal_folds(groups, min(_FOLDS, largest_class))
        self.folds = np.array([folds[sample] for sample in samples])
        self.groups = np.unique(samples, return_inverse=True)[1]

    def summary(self) -> dict[str, int]:
        """Return the counts that a model file records."""
        return {"photos": len(self.rows), "samples": self.sample_count}


def require_two_classes(classes: Sequence[str], source: str) -> None:
    """Raise InputError if there is only one class to tell apart."""
    if len(classes) < 2:
        raise InputError(f"{source}: has only the class '{classes[0]}' to train on; give at least two")
