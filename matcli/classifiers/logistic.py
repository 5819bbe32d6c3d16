"""Logistic regression by scikit-learn, with its penalty set by cross-validation."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from matcli.classifiers.calibration import UsualSetting, choose_setting
from matcli.classifiers.cross_validation import Validation, scored_rows, unvalidated_classes, validation_folds
from matcli.classifiers.linear import Linear
from matcli.classifiers.standardisation import Standardised

_PENALTIES = np.geomspace(1, 1e-3, 5)  # The strongest comes first, since each fit starts from the one before.
_UNSEEN_CLASS_SCORE = -10.0  # For a class that a fold's training rows lack.


def fit_logistic(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None
) -> tuple[Linear, Validation]:
    """Fit logistic regression, and return it with what cross-validation found. The arguments are as in `fit_linear`."""
    rows = Standardised(vectors, emphasis)
    classes = labels.max() + 1
    inputs = np.concatenate([block for _, block in rows.blocks()])
    basis = None
    if rows.count < rows.width:  # The solution lies in the rows' span, which has fewer dimensions.
        basis, triangle = np.linalg.qr(inputs.T)
        inputs = triangle.T
    held_out = validation_folds(folds, labels)
    scored = scored_rows(held_out)
    # Cross-validation cannot see a class that it never holds out being drowned, so its low prior is cancelled.
    counts = np.bincount(labels)
    head_starts = np.where(unvalidated_classes(labels, scored), np.log(counts.max() / counts), 0)

    def regularisation_path(training: np.ndarray, penalties: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return a weight of classes x inputs and a bias for each penalty, fitted to the `training` rows."""
        model = LogisticRegression(warm_start=True, max_iter=200, tol=1e-4)
        seen = np.unique(labels[training])
        fits = []
        for penalty in penalties:
            weight = np.zeros((classes, inputs.shape[1]))
            bias = np.full(classes, _UNSEEN_CLASS_SCORE)
            bias[seen] = 0
            if len(seen) > 1:
                with warnings.catch_warnings(action="ignore"):
                    model.set_params(C=1 / penalty).fit(inputs[training], labels[training])
                fitted_classes = seen[-len(model.coef_) :]  # Of two classes, only the second has coefficients.
                weight[fitted_classes] = model.coef_
                bias[fitted_classes] = model.intercept_
            fits.append((weight, bias + head_starts))
        return fits

    scores_by_fold = []
    for fold in held_out:
        path = regularisation_path(fold.training_rows(rows.count), _PENALTIES)
        scores_by_fold.append([inputs[fold.scored] @ weight.T + bias for weight, bias in path])
    scores = [np.concatenate(parts) for parts in zip(*scores_by_fold, strict=True)]
    best, inverse_temperatures, accuracy = choose_setting(
        scores, labels, scored, UsualSetting(0), boost_rare_classes=False
    )
    weight, bias = regularisation_path(np.arange(rows.count), _PENALTIES[: best + 1])[-1]
    if basis is not None:
        weight = weight @ basis.T
    classifier = Linear.from_standardised(rows, weight, bias, inverse_temperatures)
    chosen = {"penalty": float(_PENALTIES[best])}
    return classifier, Validation.of(chosen, accuracy, scored, scores[best:], inverse_temperatures)
