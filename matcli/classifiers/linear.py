"""The linear classifier: ridge regression, with its penalty and its probabilities set by cross-validation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matcli.classifiers.calibration import UsualSetting, choose_setting
from matcli.classifiers.cross_validation import Validation, cross_validated_scores, scored_rows, validation_folds
from matcli.classifiers.ridge import PENALTIES, DualRidge, PrimalRidge, one_hot, target_heights
from matcli.classifiers.standardisation import Standardised

_USUAL_PENALTY = 1.0
_USUAL_SETTING = UsualSetting(int(np.abs(PENALTIES - _USUAL_PENALTY).argmin()))
_USUAL_LANGUAGE_MODEL_SETTING = _USUAL_SETTING._replace(inverse_temperature=15.0)
PHOTOS_WORTH_A_SURFACE = 7  # Further photos of one surface repeat these, so the penalty grows with their number.
_LOG_PENALTY_STD = 0.5


@dataclass(frozen=True)
class Linear:
    """A classifier whose logits are `vectors @ weight.T + bias`. `weight` is classes x features."""

    kind: ClassVar[str] = "linear"
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def from_standardised(
        cls, rows: Standardised, weight: np.ndarray, bias: np.ndarray, inverse_temperatures: np.ndarray
    ) -> Linear:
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

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        """Return the calibrated logit of each class for one vector, or rows x classes for rows x features."""
        return vectors @ self.weight.T + self.bias


def fit_linear(
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    emphasis: np.ndarray | None = None,
    prior: np.ndarray | None = None,
    surfaces: int | None = None,
) -> tuple[Linear, Validation]:
    """Fit a linear classifier, and return it with what cross-validation found.

    Args:
        vectors: Rows x features. They are only ever read in blocks.
        labels: Each row's class, as a number from 0.
        folds: Each row's validation fold, or -1 for a row that is never held out.
        emphasis: The weight of each feature after it is standardised. None weights them equally, and all zeros keeps
            the features' own relative scales.
        prior: Weights that are known before any row is seen, as classes x some leading features. The regression then
            fits only what their scores leave of the one-hot labels.
        surfaces: How many different surfaces the rows show, if the features are those of the language-image model,
            whose usual settings are known. The penalty then stays near its usual value unless there are enough
            surfaces for cross-validation to show that another is better.
    """
    rows = Standardised(vectors, emphasis)
    classes = labels.max() + 1
    prior = np.zeros((classes, 0)) if prior is None else prior
    leading = slice(prior.shape[1])
    held_out = validation_folds(folds, labels)
    scored = scored_rows(held_out)
    heights = target_heights(labels, scored)

    def prior_scores(indices: np.ndarray) -> np.ndarray:
        return vectors[indices, leading] @ prior.T

    def targets(indices: np.ndarray) -> np.ndarray:
        return one_hot(labels[indices], classes) * heights - prior_scores(indices)

    solver = DualRidge(rows, targets) if rows.count <= rows.width else PrimalRidge(rows, targets)
    scores = cross_validated_scores(solver.held_out_scores, held_out, len(PENALTIES), classes)
    from_prior = prior_scores(scored)
    for penalty_scores in scores:
        penalty_scores += from_prior
    handicaps = _penalty_handicaps(rows.count, surfaces) if surfaces else None
    usual = _USUAL_LANGUAGE_MODEL_SETTING if surfaces else _USUAL_SETTING
    best, inverse_temperatures, accuracy = choose_setting(scores, labels, scored, usual, handicaps=handicaps)
    penalty = float(PENALTIES[best])
    validation = Validation.of({"penalty": penalty}, accuracy, scored, scores[best:], inverse_temperatures)
    del scores  # The final solution needs the memory.
    weight, bias = solver.solve(penalty)
    classifier = Linear.from_standardised(rows, weight.T, bias, inverse_temperatures)
    classifier.weight[:, leading] += inverse_temperatures[:, None] * prior
    return classifier, validation


def _penalty_handicaps(row_count: int, surfaces: int) -> np.ndarray:
    """Return a log-normal prior on the penalty, as an addition to the mean log loss of so many surfaces."""
    usual = _USUAL_PENALTY * max(row_count / surfaces / PHOTOS_WORTH_A_SURFACE, 1)
    return np.square(np.log(PENALTIES / usual) / _LOG_PENALTY_STD) / (2 * surfaces)
