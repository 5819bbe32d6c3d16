"""Comparing two models' predictions for the same photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import compress

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.evaluation.metric_types import ComparisonMetrics, PairedFigures
from matcli.evaluation.model_column import model_names
from matcli.evaluation.pairing import pair_rows, was_trained_on
from matcli.evaluation.predictions import ScoredRows
from matcli.evaluation.significance import (
    MIN_GROUPS,
    SIGNIFICANCE_LEVEL,
    difference_interval,
    holm_adjusted,
    sign_flip_p_value,
)
from matcli.progress import log
from matcli.tables.csv_tables import Row
from matcli.tables.groups import group_names
from matcli.tables.labels import class_key
from matcli.tables.manifests import Manifest, join_manifests

_DISAGREEMENT_COLUMNS = ("against_pred", "against_prob", "change")


class Change(IntEnum):
    """How the answer for a photo differs from that of the other model. The last two are not compared."""

    BROKEN = 0
    FIXED = 1
    STILL_WRONG = 2  # Both answers are wrong, and they differ.
    SAME_MISTAKE = 3
    BOTH_RIGHT = 4
    TRAINED_ON = 5
    UNPAIRED = 6


DISAGREEMENTS = (Change.BROKEN, Change.FIXED, Change.STILL_WRONG)
COMPARED = (*DISAGREEMENTS, Change.SAME_MISTAKE, Change.BOTH_RIGHT)


@dataclass(frozen=True)
class Comparison:
    """The comparison of scored rows with another model's predictions.

    Attributes:
        name: What messages call the other model's tables.
        metrics: The figures.
        partners: For each scored row, the other model's row for the same photo, or None.
        changes: Each scored row's `Change`.
    """

    name: str
    metrics: ComparisonMetrics
    partners: list[Row | None]
    changes: np.ndarray


def compare_runs(tables: Sequence[Manifest], scored: ScoredRows, against: Sequence[Manifest]) -> Comparison:
    """Compare the `scored` rows of each run in `tables` with the run at the same place in `against`, and pool them."""
    if len(against) != len(tables):
        raise UsageError(f"give --against once for each run, in the same order: {len(tables)}, not {len(against)}")
    name = join_manifests(against).name
    pairings = [
        pair_rows(table, list(compress(scored.rows, scored.runs == number)), other)
        for number, (table, other) in enumerate(zip(tables, against, strict=True))
    ]
    partners = [partner for pairing in pairings for partner in pairing.partners]
    changes = np.array([_change(row, partner) for row, partner in zip(scored.rows, partners, strict=True)])
    is_compared = np.isin(changes, COMPARED)
    if not is_compared.any():
        raise InputError(
            f"{name}: every photo that both models answered for was among this one's training photos; "
            "hold the same photos out from both models, and predict on one manifest"
        )
    pairs = [
        (scored.rows[number], partner) for number, partner in enumerate(partners) if partner and is_compared[number]
    ]
    outcomes = _Outcomes(_group_numbers(pairs), scored.is_right[is_compared], changes[is_compared])
    figures = outcomes.figures()
    surplus = [row for pairing in pairings for row in pairing.surplus]
    metrics: ComparisonMetrics = {
        "against_models": model_names(partner for _, partner in pairs),
        **figures,
        "interval": outcomes.interval(figures["significant"]),
        "disagreements": int(np.isin(changes, DISAGREEMENTS).sum()),
        "trained_on": int((changes == Change.TRAINED_ON).sum()) + sum(pairing.learned for pairing in pairings),
        "unpaired": int((changes == Change.UNPAIRED).sum()),
        "against_unpaired": len(surplus),
        "relabelled": sum(class_key(partner["label"]) not in ("", class_key(row["label"])) for row, partner in pairs),
        "per_class": _class_figures(outcomes, scored.truth[is_compared], scored.classes),
    }
    _log_left_out(name, metrics, list(compress(scored.rows, changes == Change.UNPAIRED)), surplus)
    _log_summary(name, metrics)
    return Comparison(name, metrics, partners, changes)


def _change(row: Row, partner: Row | None) -> Change:
    """Return how a row's answer differs from its partner's. Both are judged by the row's label."""
    if partner is None:
        return Change.UNPAIRED
    if was_trained_on(partner, row):
        return Change.TRAINED_ON
    label, answer, other_answer = map(class_key, (row["label"], row["pred"], partner["pred"]))
    if answer == other_answer:
        return Change.BOTH_RIGHT if answer == label else Change.SAME_MISTAKE
    return {answer: Change.FIXED, other_answer: Change.BROKEN}.get(label, Change.STILL_WRONG)


def _group_numbers(pairs: Sequence[tuple[Row, Row]]) -> np.ndarray:
    """Return the number of each pair's group. A sample or a capture counts if either table names it."""
    rows = [partner | {column: cell for column, cell in row.items() if cell} for row, partner in pairs]
    return np.unique(np.array(group_names(rows), object), return_inverse=True)[1]


@dataclass(frozen=True)
class _Outcomes:
    """For each compared photo: its group's number, whether the first model is right, and its `Change`."""

    groups: np.ndarray
    is_right: np.ndarray
    changes: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> _Outcomes:
        return _Outcomes(self.groups[chosen], self.is_right[chosen], self.changes[chosen])

    def group_totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's fixed photos minus its broken ones, and its number of photos."""
        _, members, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        fixed = np.bincount(members, self.changes == Change.FIXED)
        broken = np.bincount(members, self.changes == Change.BROKEN)
        return (fixed - broken).astype(int), sizes

    def figures(self) -> PairedFigures:
        """Return the two accuracies, and the test of their difference."""
        gains, sizes = self.group_totals()
        count = len(self.groups)
        p_value = sign_flip_p_value(gains)
        return {
            "n": count,
            "groups": len(sizes),
            "accuracy": float(self.is_right.mean()),
            "against_accuracy": float((self.is_right.sum() - gains.sum()) / count),
            "difference": float(gains.sum() / count),
            "fixed": int((self.changes == Change.FIXED).sum()),
            "broken": int((self.changes == Change.BROKEN).sum()),
            "p_value": p_value,
            "significant": p_value < SIGNIFICANCE_LEVEL,
        }

    def interval(self, is_significant: bool) -> list[float]:
        """Return the interval of the difference. It is approximate, so it yields to the exact test in reaching 0."""
        low, high = difference_interval(*self.group_totals())
        return [low, high] if is_significant else [min(low, 0.0), max(high, 0.0)]


def _class_figures(outcomes: _Outcomes, truth: np.ndarray, classes: Sequence[str]) -> dict[str, PairedFigures]:
    """Return the figures of each class that has compared photos. Their p-values allow for the number of classes."""
    per_class = {classes[number]: outcomes[truth == number].figures() for number in np.unique(truth)}
    adjusted = holm_adjusted(np.array([figures["p_value"] for figures in per_class.values()]))
    for figures, p_value in zip(per_class.values(), adjusted.tolist(), strict=True):
        figures["p_value"] = p_value
        figures["significant"] = p_value < SIGNIFICANCE_LEVEL
    return per_class


def disagreement_table(
    tables: Sequence[Manifest], scored: ScoredRows, comparison: Comparison
) -> tuple[list[str], list[Row]]:
    """Return the columns and the rows on which the models disagree, each with the other's answer and the change."""
    rows = []
    for row, partner, change in zip(scored.rows, comparison.partners, comparison.changes, strict=True):
        if partner and change in DISAGREEMENTS:
            cells = partner["pred"], partner.get("prob", ""), Change(change).name.lower().replace("_", "-")
            rows.append(row | dict(zip(_DISAGREEMENT_COLUMNS, cells, strict=True)))
    return list(dict.fromkeys([*join_manifests(tables).columns, *_DISAGREEMENT_COLUMNS])), rows


def verdict(figures: PairedFigures) -> str:
    """Return whether a difference is beyond chance, as a phrase."""
    if figures["groups"] < MIN_GROUPS:
        return f"cannot be told from chance with fewer than {MIN_GROUPS} independent samples"
    phrase = "is beyond chance" if figures["significant"] else "may be chance"
    return f"{phrase} ({p_value_text(figures['p_value'])})"


def p_value_text(p_value: float) -> str:
    """Return a p-value as it is usually written, such as `p = 0.031`."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def points(difference: float) -> str:
    """Return a difference between two fractions in percentage points, with its sign."""
    return f"{difference * 100:+.1f}" if difference else "0.0"


def _log_left_out(name: str, metrics: ComparisonMetrics, unpaired: Sequence[Row], surplus: Sequence[Row]) -> None:
    if unpaired:
        log.warning(f"{name}: lacks {len(unpaired)} of the scored photos, such as {unpaired[0]['path']}; not compared")
    if surplus:
        log.warning(f"{name}: has {len(surplus)} photos of its own, such as {surplus[0]['path']}; not compared")
    if count := metrics["trained_on"]:
        log.warning(f"{name}: left {count} photos out of the comparison, because one of the models was trained on them")
    if count := metrics["relabelled"]:
        log.warning(f"{name}: has another label for {count} photos; its labels are not used")


def _log_summary(name: str, metrics: ComparisonMetrics) -> None:
    low, high = map(points, metrics["interval"])
    groups = f" in {metrics['groups']} groups" if metrics["groups"] < metrics["n"] else ""
    log.info(
        f"{metrics['accuracy']:.1%} against {metrics['against_accuracy']:.1%} for {name}, on {metrics['n']} rows"
        f"{groups}: {points(metrics['difference'])} points (95% interval {low} to {high}), which {verdict(metrics)}; "
        f"{metrics['fixed']} fixed, {metrics['broken']} broken"
    )
