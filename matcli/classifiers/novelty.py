"""Telling a photo that resembles none of the classes.

Two signs are added: the best class's logit is low, and the features lie far from every class's centre. The first
finds materials that are like the known ones, and the second finds what is like none. The threshold is what 5% of the
training photos exceed while they are held out.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matcli.classifiers.cross_validation import Validation
from matcli.classifiers.standardisation import Standardised

NOVEL_ABOVE = 0.5

_FALSE_ALARM_RATE = 0.05
_NORMAL_QUANTILE = 1.645  # The same rate, in standard deviations.
_MIN_ROWS = 4
_MIN_ROWS_FOR_QUANTILE = 40  # With fewer, the scores are taken to be normally distributed.
_DISTANCE_WEIGHT = 0.4  # Beside the logit's 1, once both are standardised.
_CEILING_QUANTILE = 0.75
_MAX_ROWS = 2000  # At most this many rows set the threshold.
_MIN_RELATIVE_STD = 0.05  # Rows that all score alike, as copies do, must not make every other photo novel.
UNVALIDATED_CEILING = 0.499


@dataclass(frozen=True)
class Novelty:
    """The score `sigmoid(distance - logit_weight * best logit - threshold)`, which is above a half for a novel photo.

    Attributes:
        logit_weight: An array of no dimensions.
        logit_ceiling: Likewise. A higher logit counts as this, since a photo far from all others may get any logit.
        threshold: Likewise.
        scale: The factor on each of the leading features. It is empty if the distance does not count.
        centres: The classes' mean features times `scale`, as classes x features. The distance is the squared one from
            the scaled features to the nearest of them.
    """

    logit_weight: np.ndarray
    logit_ceiling: np.ndarray
    threshold: np.ndarray
    scale: np.ndarray
    centres: np.ndarray

    @classmethod
    def of_logits(cls, logit_weight: float, threshold: float) -> Novelty:
        """Return a score in which the distance does not count."""
        parts = (logit_weight, np.inf, threshold, np.zeros(0), np.zeros((1, 0)))
        return cls(*(np.array(part, np.float32) for part in parts))

    @staticmethod
    def unvalidated(probabilities: np.ndarray) -> float:
        """Return the novelty for a model without a threshold. It still ranks photos, but calls none novel."""
        return UNVALIDATED_CEILING * float(1 - probabilities.max())

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """The squared norm of each row of `centres`, which the distance to every photo needs."""
        return np.square(self.centres, dtype=np.float64).sum(1)

    def __call__(self, vector: np.ndarray, logits: np.ndarray) -> float:
        """Return how unlike every class a photo is, from 0 to 1, given its features and the classifier's logits."""
        scaled = vector[: len(self.scale)] * self.scale.astype(np.float64)
        distance = (self.squared_lengths - 2 * (self.centres @ scaled)).min() + scaled @ scaled
        best = np.minimum(logits.max(), self.logit_ceiling)
        return 0.5 + 0.5 * math.tanh((distance - self.logit_weight * best - self.threshold) / 2)


def novelty_from_logits(held_out_logits: np.ndarray) -> Novelty | None:
    """Return a score of the best logit alone, from held-out rows x classes. With too few rows, there is none."""
    if len(held_out_logits) < _MIN_ROWS:
        return None
    best = held_out_logits.max(1)
    weight = 1 / _spread(best)
    return Novelty.of_logits(weight, _threshold(-weight * best))


def fit_novelty(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None, validation: Validation
) -> Novelty | None:
    """Return the score for a classifier that has been cross-validated. The other arguments are as in `fit_linear`."""
    if len(validation.rows) < _MIN_ROWS:
        return None
    chosen = np.random.default_rng(0).permutation(len(validation.rows))[:_MAX_ROWS]
    rows = validation.rows[chosen]
    best = validation.logits[chosen].max(1)
    distances = np.zeros(len(rows))
    for fold in np.unique(folds[rows]):
        in_fold = folds[rows] == fold
        scale, centres = _class_centres(vectors, labels, emphasis, np.flatnonzero(folds != fold))
        scaled = vectors[rows[in_fold]] * scale
        squared = np.square(scaled).sum(1, keepdims=True) - 2 * scaled @ centres.T + np.square(centres).sum(1)
        distances[in_fold] = squared.min(1)
    logit_weight = 1 / _spread(best)
    distance_weight = _DISTANCE_WEIGHT / _spread(distances)
    ceiling = np.quantile(best, _CEILING_QUANTILE)
    threshold = _threshold(distance_weight * distances - logit_weight * np.minimum(best, ceiling))
    scale, centres = _class_centres(vectors, labels, emphasis, np.arange(len(labels)))
    root = math.sqrt(distance_weight)
    parts = (logit_weight, ceiling, threshold, root * scale, root * centres)
    return Novelty(*(np.array(part, np.float32) for part in parts))


def _class_centres(
    vectors: np.ndarray, labels: np.ndarray, emphasis: np.ndarray | None, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Novelty.scale` and `Novelty.centres` for some rows. A class without any has no centre."""
    rows = Standardised(vectors, emphasis, indices)
    sums = np.zeros((labels.max() + 1, rows.width))
    for block_indices, block in rows.blocks(indices):
        for label in np.unique(labels[block_indices]):
            sums[label] += block[labels[block_indices] == label].sum(0)
    counts = np.bincount(labels[indices], minlength=len(sums))
    return rows.scale, sums[counts > 0] / counts[counts > 0, None] + rows.mean * rows.scale


def _spread(scores: np.ndarray) -> float:
    return max(float(scores.std()), _MIN_RELATIVE_STD * float(np.abs(scores).mean()), 1e-6)


def _threshold(scores: np.ndarray) -> float:
    """Return the score that a new photo of a known class exceeds at the false alarm rate."""
    count = len(scores)
    if count >= _MIN_ROWS_FOR_QUANTILE:
        return float(np.quantile(scores, 1 - _FALSE_ALARM_RATE, method="weibull")) + 1e-3
    # The last factor stands for Student's t, and for the error of the mean.
    return float(scores.mean()) + _NORMAL_QUANTILE * max(float(scores.std(ddof=1)), 1) * (1 + 2 / count)
