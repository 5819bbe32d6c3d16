"""The cross-validated logits of all rows, where the choice of settings scored only some."""

from collections.abc import Callable

import numpy as np

from matcli.classifiers.choice import Classifier
from matcli.classifiers.cross_validation import Validation

_UNSEEN_CLASS_LOGIT = -30.0  # For a class that a fold's training rows lack.


def held_out_logits(
    validation: Validation,
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    fit: Callable[[np.ndarray], Classifier],
) -> dict[int, np.ndarray]:
    """Return each row's logits from a classifier that did not learn from its fold, by the row's index.

    The rows that `validation` scored keep those logits. For any others, `fit` is called with the indices of the rows
    outside their fold, and returns a classifier of the classes among those. A row that cannot be held out is missing.
    The other arguments are as in `fit_linear`.
    """
    logits = dict(zip(validation.rows.tolist(), validation.logits, strict=True))
    is_left = folds >= 0
    is_left[validation.rows] = False
    for fold in np.unique(folds[is_left]):
        training = np.flatnonzero(folds != fold)
        seen = np.unique(labels[training])
        if len(seen) > 1:
            classifier = fit(training)
            for row in np.flatnonzero(is_left & (folds == fold)).tolist():
                logits[row] = np.full(labels.max() + 1, _UNSEEN_CLASS_LOGIT, np.float32)
                logits[row][seen] = classifier.logits(vectors[row])
    return logits
