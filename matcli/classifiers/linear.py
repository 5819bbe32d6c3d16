"""The linear classifier: ridge regression, with its penalty and its probabilities set by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from matcli.classifiers.cross_validation import Validation, cross_validated_scores, scored_rows, validation_folds
from matcli.classifiers.ridge import PENALTIES, DualRidge, PrimalRidge
from matcli.classifiers.standardisation import Standardised

_UNVALIDATED_PENALTY = 1.0
_INVERSE_TEMPERATURES = np.geomspace(0.1, 3000, 160)  # The values that are searched.
_UNVALIDATED_INVERSE_TEMPERATURE = 4.0
# Least squares under-scores rare classes, so their scores are multiplied by their rarity to one of these powers.
_BOOST_POWERS = (0, 0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Linear:
    """A classifier whose logits are `vectors @ weight.T + bias`. `weight` is classes x features."""

    kind: ClassVar[str] = "linear"
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def from_standardised(
        cls, rows: Standardised, weight: np.ndarray, bias: np.ndarray, inverse_temperatures: np.ndarray
    ) -> "Linear":
        """Return a calibrated classifier of the original vectors, from a `weight` and `bias` fitted to the `rows`."""
        weight = weight * rows.scale
        bias = bias - weight @ rows.mean
        return cls(
            (inverse_temperatures[:, None] * weight).astype(np.float32),
            (inverse_temperatures * bias).astype(np.float32),
        )

    @property
    def width(self) -> int:
        """The number of features that it takes."""
        return self.weight.shape[1]

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """Return the float64 probability of each class for one vector, or rows x classes for rows x features."""
        logits = vectors @ self.weight.T + self.bias
        return np.exp(log_softmax(logits.astype(np.float64)))


def fit_linear(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None = None
) -> tuple[Linear, Validation]:
    """Fit a linear classifier, and return it with what cross-validation found.

    Args:
        vectors: Rows x features. They are only ever read in blocks.
        labels: Each row's class, as a number from 0.
        folds: Each row's validation fold, or -1 for a row that is never held out.
        emphasis: The weight of each feature after it is standardised. None weights them equally, and all zeros keeps
            the features' own relative scales.
    """
    rows = Standardised(vectors, emphasis)
    classes = labels.max() + 1
    solver = DualRidge(rows, labels) if rows.count <= rows.width else PrimalRidge(rows, labels)
    held_out = validation_folds(folds, labels)
    scored = scored_rows(held_out)
    scores = cross_validated_scores(solver.held_out_scores, held_out, len(PENALTIES), classes)
    best, inverse_temperatures, accuracy = choose_setting(scores, labels, scored)
    penalty = float(PENALTIES[best]) if held_out else _UNVALIDATED_PENALTY
    logits = scores[best] * inverse_temperatures if held_out else np.zeros((0, classes))
    del scores  # The final solution needs the memory.
    weight, bias = solver.solve(penalty)
    classifier = Linear.from_standardised(rows, weight.T, bias, inverse_temperatures)
    return classifier, Validation({"penalty": penalty}, accuracy, scored, logits)


class Calibration(NamedTuple):
    """The least log loss that some scores can reach, and the factor on them that reaches it."""

    log_loss: float
    inverse_temperature: float


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log probabilities of logits whose last axis is the classes."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def calibrate(scores: np.ndarray, truth: np.ndarray) -> Calibration:
    """Find the inverse temperature that gives softmax(inverse_temperature * scores) the least log loss.

    `scores` are rows x classes, and `truth` has each row's class. As in Platt's method the labels are smoothed, so that
    a validation without errors does not claim certainty.
    """
    count, classes = scores.shape
    scores = scores.astype(float, copy=False)
    label_smoothing = 1 / (count + 2)
    true_scores = scores[np.arange(count), truth]
    other_scores = scores.sum(1) - true_scores
    mean_target_score = np.mean((1 - label_smoothing) * true_scores + label_smoothing * other_scores / (classes - 1))
    highest = scores.max(1, keepdims=True)

    def log_loss(index: int) -> float:
        inverse_temperature = _INVERSE_TEMPERATURES[index]
        log_sums = np.log(np.exp(inverse_temperature * (scores - highest)).sum(1))
        return float(log_sums.mean() + inverse_temperature * (highest.mean() - mean_target_score))

    low, high = 0, len(_INVERSE_TEMPERATURES) - 1
    while low < high:  # Bisection works because the loss is convex in the inverse temperature.
        middle = (low + high) // 2
        if log_loss(middle) <= log_loss(middle + 1):
            high = middle
        else:
            low = middle + 1
    return Calibration(log_loss(low), float(_INVERSE_TEMPERATURES[low]))


def choose_setting(
    scores: Sequence[np.ndarray], labels: np.ndarray, scored: np.ndarray, boost_rare_classes: bool = True
) -> tuple[int, np.ndarray, float | None]:
    """Choose the setting, such as a penalty, whose held-out scores have the least log loss once they are calibrated.

    Args:
        scores: For each setting, the scored rows x classes. It is empty if no row could be held out.
        labels: The class of every row, scored or not.
        scored: The indices of the scored rows.
        boost_rare_classes: Whether to try raising the scores of rare classes as well.

    Returns:
        The index of the best setting, the inverse temperature of each class (its boost included), and the accuracy.
        Without scores these are 0, a fixed inverse temperature, and None.
    """
    counts = np.bincount(labels)
    if not scores:  # One photo a class leaves nothing to validate on.
        return 0, np.full(len(counts), _UNVALIDATED_INVERSE_TEMPERATURE), None
    rarity = counts.max() / counts
    powers = _BOOST_POWERS if boost_rare_classes else (0,)
    boosts = np.unique([rarity**power for power in powers], axis=0)
    truth = labels[scored]
    calibrations = {
        (setting, boost): calibrate(scores[setting] * boosts[boost], truth)
        for setting, boost in np.ndindex(len(scores), len(boosts))
    }
    setting, boost = min(calibrations, key=lambda pair: calibrations[pair])
    inverse_temperatures = calibrations[setting, boost].inverse_temperature * boosts[boost]
    predicted = (scores[setting] * inverse_temperatures).argmax(1)
    return setting, inverse_temperatures, float(np.mean(predicted == truth))
