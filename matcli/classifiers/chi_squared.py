"""The exp-chi2 classifier: kernel ridge regression with k = exp(-gamma sum (x - y)^2 / (x + y))."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matcli.classifiers.calibration import UsualSetting, choose_setting
from matcli.classifiers.cross_validation import Validation, cross_validated_scores, scored_rows, validation_folds
from matcli.classifiers.ridge import PENALTIES, KernelRidge, one_hot, target_heights
from matcli.errors import InputError
from matcli.kernels import summing_kernel
from matcli.threads import ordered_map

MAX_ROWS = 20_000  # The Gram matrix of this many rows takes 3.2 GB.
_MAX_VALIDATED_ROWS = 2000
_RELATIVE_GAMMAS = (0.1, 0.3, 1.0)  # Gamma, times the mean distance between training rows.
_ROWS_PER_TASK = 16
_USUAL_SETTING = UsualSetting(len(_RELATIVE_GAMMAS) * len(PENALTIES) // 2)  # The middle gamma and penalty.


@dataclass(frozen=True)
class ChiSquared:
    """A classifier whose logits are `weight @ kernel(vector, anchors) + bias`.

    Attributes:
        anchors: The training rows, as float32 rows x features.
        gamma: The kernel's factor on the distance, as an array of no dimensions.
        weight: Classes x anchors.
        bias: A value for each class.
    """

    kind: ClassVar[str] = "exp-chi2"
    anchors: np.ndarray
    gamma: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @property
    def width(self) -> int:
        """The number of features that it takes."""
        return self.anchors.shape[1]

    def logits(self, vector: np.ndarray) -> np.ndarray:
        """Return the calibrated logit of each class for one vector of features."""
        [distances] = _distances(_non_negative(vector[None]), self.anchors)
        similarities = np.exp(-self.gamma * distances)
        return self.weight @ similarities + self.bias


def _non_negative(vectors: np.ndarray) -> np.ndarray:
    """Return a float32 copy of the vectors, or raise InputError if a feature is negative."""
    if vectors.min() < 0:
        raise InputError("exp-chi2 takes only features that are never negative, and these are; use --classifier linear")
    return np.array(vectors, np.float32)


@summing_kernel
def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the chi-squared distances of rows x others."""
    result = np.empty((len(rows), len(others)))
    for j in range(len(others)):
        for i in range(len(rows)):
            x, y = rows[i], others[j]
            total = np.float32(0)
            for k in range(len(x)):
                total += (x[k] - y[k]) * (x[k] - y[k]) / (x[k] + y[k] + np.float32(1e-20))
            result[i, j] = total
    return result


def fit_chi_squared(vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> tuple[ChiSquared, Validation]:
    """Fit the classifier, and return it with what cross-validation found. The arguments are as in `fit_linear`."""
    if len(vectors) > MAX_ROWS:
        raise InputError(f"exp-chi2 takes up to {MAX_ROWS:,} rows, not {len(vectors):,}; use --classifier linear")
    anchors = _non_negative(vectors)
    classes = labels.max() + 1
    blocks = np.array_split(anchors, math.ceil(len(anchors) / _ROWS_PER_TASK))
    distances = np.concatenate(list(ordered_map(lambda block: _distances(block, anchors), blocks)))
    gammas = np.array(_RELATIVE_GAMMAS) / max(distances.mean(), 1e-20)

    # Gamma and the penalty are chosen on a subset of the rows.
    subset = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MAX_VALIDATED_ROWS])
    subset_distances = distances[np.ix_(subset, subset)]
    held_out = validation_folds(folds[subset], labels)
    scored = subset[scored_rows(held_out)]
    targets = one_hot(labels, classes) * target_heights(labels, scored)
    scores = []
    variances = []
    for gamma in gammas:
        similarities = np.exp(-gamma * subset_distances)
        # The kernel is scaled so that the rows have a variance of 1 in its feature space, as PENALTIES assume.
        variance = max(1 - similarities.mean(), 1e-9)
        variances.append(variance)
        solver = KernelRidge(similarities / variance, targets[subset])
        scores += cross_validated_scores(solver.held_out_scores, held_out, len(PENALTIES), classes)
    best, inverse_temperatures, accuracy = choose_setting(scores, labels, scored, _USUAL_SETTING)
    gamma_index, penalty_index = divmod(best, len(PENALTIES))
    gamma = gammas[gamma_index]
    variance = variances[gamma_index]
    penalty = PENALTIES[penalty_index]

    # The distances become the Gram matrix in place, to save memory.
    distances *= -gamma
    gram = np.exp(distances, out=distances)
    gram /= variance
    dual, bias = KernelRidge(gram, targets).solve_dual(penalty)
    weight = (dual * inverse_temperatures).T / variance
    classifier = ChiSquared(anchors, np.array(gamma), weight, bias * inverse_temperatures)
    chosen = {"penalty": float(penalty), "gamma": float(gamma)}
    return classifier, Validation.of(chosen, accuracy, scored, scores[best:], inverse_temperatures)
