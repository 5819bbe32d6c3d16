"""Stratified splits that keep every physical sample on one side."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from matcli.tables.csv_tables import Row


def sample_of(row: Row, number: int) -> str:
    """Return the name of a row's sample. A photo with no `sample` is a sample of its own.

    A row of a feature file may lack `path` too, and is then named by its `number`.
    """
    return row.get("sample") or row.get("path") or f"row {number:09}"


def samples_by_class(samples: Sequence[str], labels: Sequence[str], seed: int) -> dict[str, list[str]]:
    """Return each class's samples, shuffled in a way that does not depend on the order of the rows.

    `samples` and `labels` have an entry for each row. A sample with mixed labels goes to its commonest class.
    """
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for sample, label in zip(samples, labels, strict=True):
        votes[sample][label] += 1
    classes = defaultdict(list)
    for sample in sorted(votes):
        commonest = max(sorted(votes[sample]), key=votes[sample].__getitem__)
        classes[commonest].append(sample)
    generator = random.Random(seed)
    return {label: generator.sample(members, len(members)) for label, members in sorted(classes.items())}


def held_out_samples(classes: dict[str, list[str]], fraction: float, sizes: Mapping[str, int]) -> set[str]:
    """Return about `fraction` of each class's samples, leaving at least one on either side.

    `sizes` says how many each stands for, since samples that are tied together come as one. A class with a single
    sample keeps it for training.
    """
    held_out: set[str] = set()
    for members in classes.values():
        if len(members) > 1:
            missing = round(fraction * sum(sizes[member] for member in members))
            chosen: list[str] = []
            for member in members:
                brings_closer = sizes[member] < 2 * missing
                if brings_closer and len(chosen) < len(members) - 1:
                    chosen.append(member)
                    missing -= sizes[member]
            held_out.update(chosen or [min(members, key=sizes.__getitem__)])
    return held_out


def deal_folds(classes: dict[str, list[str]], folds: int) -> dict[str, int]:
    """Return each sample's fold, from 0. A class's only sample gets -1, so that it is always trained on."""
    dealt = [sample for members in classes.values() if len(members) > 1 for sample in members]
    lone = [members[0] for members in classes.values() if len(members) == 1]
    return {sample: turn % folds for turn, sample in enumerate(dealt)} | dict.fromkeys(lone, -1)
