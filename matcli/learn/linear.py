"""The linear classifier: regularised least squares, with its penalty and its probabilities set by cross-validation.

One eigendecomposition per fold gives the solution for every penalty, and the rows are only ever read in blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# In units of the rows' mean squared length, which standardising makes 1.
_PENALTIES = np.geomspace(1e-3, 100, 16)
_SHARPNESSES = np.geomspace(0.1, 3000, 160)
# Least squares under-scores rare classes, so their scores are raised by a power of their rarity.
_BOOST_POWERS = (0, 0.25, 0.5, 0.75)
_BLOCK = 2048


@dataclass(frozen=True)
class Linear:
    """Logits are `vectors @ weight.T + bias`."""

    weight: np.ndarray
    bias: np.ndarray

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax((vectors @ self.weight.T + self.bias).astype(np.float64)))


@dataclass(frozen=True)
class Validation:
    penalty: float
    accuracy: float | None


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def fit_linear(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None = None
) -> tuple[Linear, Validation]:
    """Fit to `labels` (0, 1, ...). `folds` holds each row's validation fold, or -1 for a row never held out.

    Each feature is standardised and then weighted by `emphasis`; all-zero emphasis keeps the features' own scales.
    """
    rows = _Standardised(vectors, emphasis)
    targets = np.eye(labels.max() + 1)[labels]
    solver = _DualRidge(rows, targets) if len(vectors) <= vectors.shape[1] else _PrimalRidge(rows, targets)
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    held = [indices for indices in held if len(indices) < len(labels)]
    counts = np.bincount(labels)
    boosts = np.unique([(counts.max() / counts) ** power for power in _BOOST_POWERS], axis=0)
    if held:
        scores = np.concatenate([solver.held_out_scores(indices) for indices in held], axis=1)
        truth = labels[np.concatenate(held)]
        fits = {(p, b): _calibrate(scores[p] * boosts[b], truth) for p, b in np.ndindex(len(scores), len(boosts))}
        best = min(fits, key=fits.__getitem__)
        sharpness = fits[best][1] * boosts[best[1]]
        accuracy = np.mean((scores[best[0]] * sharpness).argmax(1) == truth)
        validation = Validation(float(_PENALTIES[best[0]]), float(accuracy))
    else:  # One photo a class leaves nothing to validate on.
        sharpness, validation = np.full(len(counts), 4.0), Validation(1.0, None)
    weight, bias = solver.solve(validation.penalty)
    weight = weight.T * rows.scale
    weight, bias = sharpness[:, None] * weight, sharpness * (bias - weight @ rows.mean)
    return Linear(weight.astype(np.float32), bias.astype(np.float32)), validation


def _calibrate(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The least log loss of softmax(sharpness x scores), and that sharpness.

    As in Platt's method the targets stop short of 1, so that a validation without errors does not claim certainty.
    """
    count, classes = scores.shape
    doubt = 1 / (count + 2)
    own = scores[np.arange(count), truth]
    expected = np.mean((1 - doubt) * own + doubt * (scores.sum(1) - own) / (classes - 1))
    top = scores.max(1, keepdims=True)

    def loss(step: int) -> float:
        sharpness = _SHARPNESSES[step]
        return float(np.log(np.exp(sharpness * (scores - top)).sum(1)).mean() + sharpness * (top.mean() - expected))

    low, high = 0, len(_SHARPNESSES) - 1
    while low < high:  # The loss is convex in the sharpness.
        middle = (low + high) // 2
        low, high = (low, middle) if loss(middle) <= loss(middle + 1) else (middle + 1, high)
    return loss(low), float(_SHARPNESSES[low])


class _Standardised:
    def __init__(self, vectors: np.ndarray, emphasis: np.ndarray | None) -> None:
        self.vectors, (self.count, self.width) = vectors, vectors.shape
        self.mean = vectors.mean(0, dtype=np.float64)
        self.scale = np.ones(self.width)
        variance = sum((block * block).sum(0) for _, block in self.blocks()) / self.count
        if emphasis is None or emphasis.any():
            # The floor keeps a feature that is constant but for rounding from being blown up into noise.
            self.scale = (1 if emphasis is None else emphasis) / np.sqrt(variance + 1e-8 * self.mean**2 + 1e-24)
        self.scale /= np.sqrt(max(np.sum(variance * self.scale**2), 1e-12))

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        indices = np.arange(self.count) if indices is None else indices
        step = max(1, min(_BLOCK, _BLOCK * 8192 // self.width))
        for start in range(0, len(indices), step):
            some = indices[start : start + step]
            yield some, (self.vectors[some] - self.mean) * self.scale


class _DualRidge:
    """For fewer rows than features: works on the rows' Gram matrix."""

    def __init__(self, rows: _Standardised, targets: np.ndarray) -> None:
        self.rows, self.targets = rows, targets
        self.gram = np.zeros((rows.count, rows.count))
        for start in range(0, rows.width, _BLOCK):
            some = slice(start, start + _BLOCK)
            block = (rows.vectors[:, some] - rows.mean[some]) * rows.scale[some]
            self.gram += block @ block.T

    def held_out_scores(self, held: np.ndarray) -> np.ndarray:
        kept = np.setdiff1d(np.arange(self.rows.count), held)
        gram, across = self.gram[np.ix_(kept, kept)], self.gram[np.ix_(held, kept)]
        gram, across = (part - gram.mean(0) for part in (gram, across))
        gram, across = (part - part.mean(1, keepdims=True) for part in (gram, across))
        prior = self.targets[kept].mean(0)
        values, basis = np.linalg.eigh(gram)
        return prior + (across @ basis) @ _shrunk(basis.T @ (self.targets[kept] - prior), values)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        prior = self.targets.mean(0)
        dual = np.linalg.solve(self.gram + penalty * np.eye(self.rows.count), self.targets - prior)
        return np.sum([block.T @ dual[some] for some, block in self.rows.blocks()], axis=0), prior


class _PrimalRidge:
    """For more rows than features: works on the features' scatter matrix, less the held-out rows' share."""

    def __init__(self, rows: _Standardised, targets: np.ndarray) -> None:
        self.rows, self.targets = rows, targets
        self.scatter, self.cross = self._moments(None)

    def _moments(self, indices: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        scatter, cross = np.zeros((self.rows.width,) * 2), np.zeros((self.rows.width, self.targets.shape[1]))
        for some, block in self.rows.blocks(indices):
            scatter += block.T @ block
            cross += block.T @ self.targets[some]
        return scatter, cross

    def held_out_scores(self, held: np.ndarray) -> np.ndarray:
        scatter, cross = self._moments(held)
        scatter, cross, kept = self.scatter - scatter, self.cross - cross, self.rows.count - len(held)
        mean = cross.sum(1) / kept  # One-hot targets: the columns of `cross` add up to the sum of the rows.
        prior = (self.targets.sum(0) - self.targets[held].sum(0)) / kept
        values, basis = np.linalg.eigh(scatter - kept * np.outer(mean, mean))
        weights = basis @ _shrunk(basis.T @ (cross - kept * np.outer(mean, prior)), values)
        return prior + np.concatenate([(block - mean) @ weights for _, block in self.rows.blocks(held)], axis=1)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.solve(self.scatter + penalty * np.eye(self.rows.width), self.cross), self.targets.mean(0)


def _shrunk(projected: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Penalties x components x classes."""
    return projected / (values + _PENALTIES[:, None])[..., None]
