"""The exp-chi2 classifier: kernel ridge regression with k = exp(-gamma sum (x - y)^2 / (x + y))."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matcli.classifiers.linear import (
    PENALTIES,
    KernelRidge,
    Validation,
    choose,
    cross_validated_scores,
    log_softmax,
    scored_rows,
    validation_folds,
)
from matcli.errors import InputError
from matcli.kernels import summing_kernel
from matcli.threads import ordered_map

MAX_ROWS = 20_000
_VALIDATED_ROWS = 2000
_WIDTHS = (0.1, 0.3, 1.0)  # Gamma, times the mean distance between training rows.
_BLOCK = 16


@dataclass(frozen=True)
class ChiSquared:
    """Logits are `kernel(vector, anchors) @ weight.T + bias`."""

    kind: ClassVar[str] = "exp-chi2"
    anchors: np.ndarray
    gamma: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @property
    def width(self) -> int:
        return self.anchors.shape[1]

    def probabilities(self, vector: np.ndarray) -> np.ndarray:
        similarities = np.exp(-self.gamma * _distances(_checked(vector[None]), self.anchors)[0])
        return np.exp(log_softmax(self.weight @ similarities + self.bias))


def _checked(vectors: np.ndarray) -> np.ndarray:
    if vectors.min() < 0:
        raise InputError("exp-chi2 takes only features that are never negative, and these are; use --classifier linear")
    return np.array(vectors, np.float32)


@summing_kernel
def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    result = np.empty((len(rows), len(others)))
    for j in range(len(others)):
        for i in range(len(rows)):
            x, y, total = rows[i], others[j], np.float32(0)
            for k in range(len(x)):
                total += (x[k] - y[k]) * (x[k] - y[k]) / (x[k] + y[k] + np.float32(1e-20))
            result[i, j] = total
    return result


def fit_chi_squared(vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> tuple[ChiSquared, Validation]:
    if len(vectors) > MAX_ROWS:
        raise InputError(f"exp-chi2 takes up to {MAX_ROWS:,} rows, not {len(vectors):,}; use --classifier linear")
    anchors, classes = _checked(vectors), labels.max() + 1
    blocks = np.array_split(anchors, -(-len(anchors) // _BLOCK))
    distances = np.concatenate(list(ordered_map(lambda block: _distances(block, anchors), blocks)))
    gammas = np.array(_WIDTHS) / max(distances.mean(), 1e-20)
    some = np.sort(np.random.default_rng(0).permutation(len(labels))[:_VALIDATED_ROWS])
    among_some, held, scores, spreads = distances[np.ix_(some, some)], validation_folds(folds[some], labels), [], []
    for gamma in gammas:
        similarities = np.exp(-gamma * among_some)
        # Each kernel is scaled to the rows' spread under it, as the linear classifier's is.
        spreads.append(max(1 - similarities.mean(), 1e-9))
        solver = KernelRidge(similarities / spreads[-1], labels[some], classes)
        scores += cross_validated_scores(solver.held_out_scores, held, labels)
    best, sharpness, accuracy = choose(scores, labels, some[scored_rows(held)])
    width, step = divmod(best, len(PENALTIES)) if held else (1, len(PENALTIES) // 2)
    gram = np.exp(np.multiply(distances, -gammas[width], out=distances), out=distances)
    gram /= spreads[width]
    dual, bias = KernelRidge(gram, labels, classes).dual(PENALTIES[step])
    classifier = ChiSquared(anchors, np.array(gammas[width]), (dual * sharpness).T / spreads[width], bias * sharpness)
    return classifier, Validation({"penalty": float(PENALTIES[step]), "gamma": float(gammas[width])}, accuracy)
