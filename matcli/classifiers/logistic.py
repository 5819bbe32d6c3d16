"""Logistic regression by scikit-learn, with its penalty set by cross-validation."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from matcli.classifiers.linear import Linear, Standardised, Validation, choose, scored_rows, validation_folds

_PENALTIES = np.geomspace(1, 1e-3, 5)
_UNSEEN = -10.0  # The score of a class that a fold's training rows lack.


def fit_logistic(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None
) -> tuple[Linear, Validation]:
    rows, held, classes = Standardised(vectors, emphasis), validation_folds(folds, labels), labels.max() + 1
    inputs, basis = np.concatenate([block for _, block in rows.blocks()]), None
    if rows.count < rows.width:  # The solution lies in the rows' span, which is smaller.
        basis, triangle = np.linalg.qr(inputs.T)
        inputs = triangle.T

    def path(kept: np.ndarray, penalties: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        model, fits = LogisticRegression(warm_start=True, max_iter=200, tol=1e-4), []
        for penalty in penalties:
            weight, bias = np.zeros((classes, inputs.shape[1])), np.full(classes, _UNSEEN)
            bias[seen := np.unique(labels[kept])] = 0
            if len(seen) > 1:
                with warnings.catch_warnings(action="ignore"):
                    model.set_params(C=1 / penalty).fit(inputs[kept], labels[kept])
                scored = seen[-len(model.coef_) :]  # Of two classes, only the second has a score.
                weight[scored], bias[scored] = model.coef_, model.intercept_
            fits.append((weight, bias))
        return fits

    every = np.arange(rows.count)
    by_fold = [
        [inputs[fold.scored] @ w.T + b for w, b in path(np.setdiff1d(every, fold.held), _PENALTIES)] for fold in held
    ]
    scores = [np.concatenate(parts) for parts in zip(*by_fold, strict=True)]
    best, sharpness, accuracy = choose(scores, labels, scored_rows(held), boosted=False)
    weight, bias = path(every, _PENALTIES[: best + 1])[-1]
    weight = weight if basis is None else weight @ basis.T
    return rows.classifier(weight, bias, sharpness), Validation({"penalty": float(_PENALTIES[best])}, accuracy)
