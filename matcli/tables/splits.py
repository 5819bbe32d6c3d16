"""Stratified splits that keep every physical sample on one side."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from matcli.tables.csv_tables import Row


def sample_of(row: Row, number: int) -> str:
    """A photo with no `sample` is a sample of its own. Only a feature file can lack `path` too."""
    return row.get("sample") or row.get("path") or f"row {number:09}"


def samples_by_class(samples: Sequence[str], labels: Sequence[str], seed: int) -> dict[str, list[str]]:
    """Each class's samples, shuffled alike whatever the rows' order. A mixed sample follows its majority."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for sample, label in zip(samples, labels, strict=True):
        votes[sample][label] += 1
    classes = defaultdict(list)
    for sample in sorted(votes):
        classes[max(sorted(votes[sample]), key=votes[sample].__getitem__)].append(sample)
    generator = random.Random(seed)
    return {label: generator.sample(members, len(members)) for label, members in sorted(classes.items())}


def held_out_samples(classes: dict[str, list[str]], fraction: float) -> set[str]:
    """About `fraction` of each class, leaving at least one sample on either side; a lone sample is for training."""
    held_out: set[str] = set()
    for members in classes.values():
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        held_out.update(members[:count])
    return held_out


def deal_folds(classes: dict[str, list[str]], folds: int) -> dict[str, int]:
    """Each sample's fold, from 0. A class's lone sample gets -1: without it nothing would teach that class."""
    dealt = [sample for members in classes.values() if len(members) > 1 for sample in members]
    lone = [members[0] for members in classes.values() if len(members) == 1]
    return {sample: turn % folds for turn, sample in enumerate(dealt)} | dict.fromkeys(lone, -1)
