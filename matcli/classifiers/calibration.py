"""Turning class scores into calibrated probabilities by temperature scaling, and choosing settings by log loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_INVERSE_TEMPERATURES = np.geomspace(0.1, 3000, 160)  # The values that are searched.
# Least squares under-scores rare classes, so their scores are multiplied by their rarity to one of these powers.
_BOOST_POWERS = (0, 0.25, 0.5, 0.75)


class Calibration(NamedTuple):
    """The least log loss that some scores can reach, and the factor on them that reaches it."""

    log_loss: float
    inverse_temperature: float


class UsualSetting(NamedTuple):
    """The index of the setting to take where nothing can be validated, and the factor on its scores."""

    number: int
    inverse_temperature: float = 4.0


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log probabilities of logits whose last axis is the classes."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the float64 probabilities of logits whose last axis is the classes."""
    return np.exp(log_softmax(logits.astype(np.float64)))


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
    scores: Sequence[np.ndarray],
    labels: np.ndarray,
    scored: np.ndarray,
    usual: UsualSetting,
    boost_rare_classes: bool = True,
    handicaps: np.ndarray | None = None,
) -> tuple[int, np.ndarray, float | None]:
    """Choose the setting, such as a penalty, whose held-out scores have the least log loss once they are calibrated.

    A class without scored rows is left out of the loss, which would otherwise reward never answering it.

    Args:
        scores: For each setting, the scored rows x classes. It is empty if no row could be held out.
        labels: The class of every row, scored or not.
        scored: The indices of the scored rows.
        usual: What to take if fewer than two classes have scored rows.
        boost_rare_classes: Whether to try raising the scores of rare classes as well.
        handicaps: What to add to the log loss of each setting, to favour some of them.

    Returns:
        The index of the best setting, the inverse temperature of each class (its boost included), and the accuracy,
        which is None for the usual setting.
    """
    counts = np.bincount(labels)
    validated, truth = np.unique(labels[scored], return_inverse=True)
    if len(validated) < 2:
        return usual.number, np.full(len(counts), usual.inverse_temperature), None
    rarity = np.ones(len(counts))
    rarity[validated] = counts.max() / counts[validated]
    powers = _BOOST_POWERS if boost_rare_classes else (0,)
    boosts = np.unique([rarity**power for power in powers], axis=0)
    columns = validated if len(validated) < len(counts) else slice(None)  # A slice spares a copy.
    calibrations = {
        (setting, boost): calibrate((scores[setting] * boosts[boost])[:, columns], truth)
        for setting, boost in np.ndindex(len(scores), len(boosts))
    }
    added = np.zeros(len(scores)) if handicaps is None else handicaps
    setting, boost = min(calibrations, key=lambda pair: calibrations[pair].log_loss + added[pair[0]])
    inverse_temperatures = calibrations[setting, boost].inverse_temperature * boosts[boost]
    predicted = (scores[setting] * inverse_temperatures).argmax(1)
    return setting, inverse_temperatures, float(np.mean(predicted == labels[scored]))
