"""The folds of cross-validation, and the scores that rows get while they are held out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# Cross-validation keeps a score for each setting, row and class. Past this many rows x classes, it scores a sample.
MAX_SCORES = 2_000_000


@dataclass(frozen=True)
class Fold:
    """One round of cross-validation.

    Attributes:
        held: The indices of the rows that are held out together.
        scored: Those of them that are scored, which is all of them unless there are too many.
    """

    held: np.ndarray
    scored: np.ndarray

    def training_rows(self, count: int) -> np.ndarray:
        """Return the indices of the rows, of `count` in all, that are not held out."""
        return np.setdiff1d(np.arange(count), self.held)


@dataclass(frozen=True)
class Validation:
    """What cross-validation found while a classifier was fitted.

    Attributes:
        chosen: The chosen hyperparameters, by name.
        accuracy: The accuracy on held-out rows, or None if no row could be held out.
        rows: The indices of the rows that were scored.
        logits: The calibrated logits that those rows got while they were held out, as rows x classes.
        inverse_temperatures: The factor on each class's score that calibrated it.
    """

    chosen: dict[str, float]
    accuracy: float | None
    rows: np.ndarray
    logits: np.ndarray
    inverse_temperatures: np.ndarray

    @classmethod
    def of(
        cls,
        chosen: dict[str, float],
        accuracy: float | None,
        rows: np.ndarray,
        scores: Sequence[np.ndarray],
        inverse_temperatures: np.ndarray,
    ) -> Validation:
        """Return the result whose held-out scores are the first of `scores`, which is empty if there are none."""
        logits = scores[0] * inverse_temperatures if scores else np.zeros((0, len(inverse_temperatures)))
        return cls(chosen, accuracy, rows, logits, inverse_temperatures)


def validation_folds(fold_numbers: np.ndarray, labels: np.ndarray) -> list[Fold]:
    """Return the folds that can be held out. `fold_numbers` has each row's fold, or -1 for a row that never is."""
    max_rows = MAX_SCORES // (labels.max() + 1)
    candidates = np.flatnonzero(fold_numbers >= 0)
    scored = np.sort(np.random.default_rng(0).permutation(candidates)[:max_rows])
    folds = [
        Fold(held=np.flatnonzero(fold_numbers == number), scored=scored[fold_numbers[scored] == number])
        for number in np.unique(fold_numbers[scored])
    ]
    return [fold for fold in folds if len(fold.held) < len(fold_numbers)]


def unvalidated_classes(labels: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return whether each class has none of the `scored` rows, as when it has only one sample."""
    return np.bincount(labels[scored], minlength=labels.max() + 1) == 0


def scored_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return the indices of the rows that the folds score, in the folds' order."""
    return np.concatenate([np.zeros(0, int), *(fold.scored for fold in folds)])


def cross_validated_scores(
    scores_of: Callable[[Fold], Iterable[np.ndarray]], folds: Sequence[Fold], settings: int, classes: int
) -> list[np.ndarray]:
    """Return float32 scores of `scored_rows(folds)` x classes for each setting, or nothing if there are no folds.

    `scores_of` gives one fold's scored rows x classes for each of the `settings`, such as the penalties.
    """
    if not folds:
        return []
    scores = np.empty((settings, len(scored_rows(folds)), classes), np.float32)
    start = 0
    for fold in folds:
        stop = start + len(fold.scored)
        for setting, fold_scores in enumerate(scores_of(fold)):
            scores[setting, start:stop] = fold_scores
        start = stop
    return list(scores)
