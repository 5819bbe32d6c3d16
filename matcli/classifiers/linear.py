"""The linear classifier: ridge regression, with its penalty and its probabilities set by cross-validation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matcli.classifiers.calibration import choose_setting, log_softmax
from matcli.classifiers.cross_validation import Validation, cross_validated_scores, scored_rows, validation_folds
from matcli.classifiers.ridge import PENALTIES, DualRidge, PrimalRidge
from matcli.classifiers.standardisation import Standardised

_UNVALIDATED_PENALTY = 1.0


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
