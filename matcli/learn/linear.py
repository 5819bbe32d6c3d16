"""The linear classifier: regularised least squares, with its penalty and its probabilities set by cross-validation.

One eigendecomposition per fold gives the solution for every penalty, and the rows are only ever read in blocks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

# In units of the rows' mean squared length, which standardising makes 1.
PENALTIES = np.geomspace(1e-3, 100, 16)
_SHARPNESSES = np.geomspace(0.1, 3000, 160)
# Least squares under-scores rare classes, so their scores are raised by a power of their rarity.
_BOOST_POWERS = (0, 0.25, 0.5, 0.75)
_BLOCK = 2048


@dataclass(frozen=True)
class Linear:
    """Logits are `vectors @ weight.T + bias`."""

    kind: ClassVar[str] = "linear"
    weight: np.ndarray
    bias: np.ndarray

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax((vectors @ self.weight.T + self.bias).astype(np.float64)))


@dataclass(frozen=True)
class Validation:
    chosen: dict[str, float]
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
    rows = Standardised(vectors, emphasis)
    targets = np.eye(labels.max() + 1)[labels]
    solver = _DualRidge(rows, targets) if len(vectors) <= vectors.shape[1] else _PrimalRidge(rows, targets)
    held = held_out_rows(folds)
    scores = list(np.concatenate([solver.held_out_scores(indices) for indices in held], axis=1)) if held else []
    best, sharpness, accuracy = choose(scores, labels, np.concatenate(held) if held else labels)
    penalty = float(PENALTIES[best]) if held else 1.0
    weight, bias = solver.solve(penalty)
    return rows.classifier(weight.T, bias, sharpness), Validation({"penalty": penalty}, accuracy)


def held_out_rows(folds: np.ndarray) -> list[np.ndarray]:
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    return [indices for indices in held if len(indices) < len(folds)]


def choose(
    scores: Sequence[np.ndarray], labels: np.ndarray, validated: np.ndarray, boosted: bool = True
) -> tuple[int, np.ndarray, float | None]:
    """Of several settings' scores on the `validated` rows: the best one, each class's sharpness, and the accuracy."""
    counts = np.bincount(labels)
    if not scores:  # One photo a class leaves nothing to validate on.
        return 0, np.full(len(counts), 4.0), None
    boosts = np.unique([(counts.max() / counts) ** (power * boosted) for power in _BOOST_POWERS], axis=0)
    truth = labels[validated]
    fits = {(p, b): _calibrate(scores[p] * boosts[b], truth) for p, b in np.ndindex(len(scores), len(boosts))}
    best = min(fits, key=fits.__getitem__)
    sharpness = fits[best][1] * boosts[best[1]]
    return best[0], sharpness, float(np.mean((scores[best[0]] * sharpness).argmax(1) == truth))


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


class Standardised:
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

    def classifier(self, weight: np.ndarray, bias: np.ndarray, sharpness: np.ndarray) -> Linear:
        """For the vectors as they were, from one for these rows."""
        weight = weight * self.scale
        weight, bias = sharpness[:, None] * weight, sharpness * (bias - weight @ self.mean)
        return Linear(weight.astype(np.float32), bias.astype(np.float32))


class KernelRidge:
    """Works on the rows' Gram matrix."""

    def __init__(self, gram: np.ndarray, targets: np.ndarray) -> None:
        self.gram, self.targets = gram, targets

    def held_out_scores(self, held: np.ndarray) -> np.ndarray:
        kept = np.setdiff1d(np.arange(len(self.gram)), held)
        gram, across = self.gram[np.ix_(kept, kept)], self.gram[np.ix_(held, kept)]
        gram, across = (part - gram.mean(0) for part in (gram, across))
        gram, across = (part - part.mean(1, keepdims=True) for part in (gram, across))
        prior = self.targets[kept].mean(0)
        values, basis = np.linalg.eigh(gram)
        return prior + (across @ basis) @ _shrunk(basis.T @ (self.targets[kept] - prior), values)

    def dual(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight for each class, and the bias. It uses up the Gram matrix."""
        self.gram[np.diag_indices_from(self.gram)] += penalty
        solved = np.linalg.solve(self.gram, np.column_stack([self.targets, np.ones(len(self.gram))]))
        bias = solved[:, :-1].sum(0) / solved[:, -1].sum()
        return solved[:, :-1] - solved[:, -1:] * bias, bias


class _DualRidge(KernelRidge):
    """For fewer rows than features."""

    def __init__(self, rows: Standardised, targets: np.ndarray) -> None:
        super().__init__(np.zeros((rows.count, rows.count)), targets)
        self.rows = rows
        for start in range(0, rows.width, _BLOCK):
            some = slice(start, start + _BLOCK)
            block = (rows.vectors[:, some] - rows.mean[some]) * rows.scale[some]
            self.gram += block @ block.T

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        dual, bias = self.dual(penalty)
        return np.sum([block.T @ dual[some] for some, block in self.rows.blocks()], axis=0), bias


class _PrimalRidge:
    """For more rows than features: works on the features' scatter matrix, less the held-out rows' share."""

    def __init__(self, rows: Standardised, targets: np.ndarray) -> None:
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
    return projected / (values + PENALTIES[:, None])[..., None]
