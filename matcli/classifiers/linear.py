"""The linear classifier: regularised least squares, with its penalty and its probabilities set by cross-validation.

One eigendecomposition per fold gives the solution for every penalty, and the rows are only ever read in blocks.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

# In units of the rows' mean squared length, which standardising makes 1.
PENALTIES = np.geomspace(1e-3, 100, 16)
_SHARPNESSES = np.geomspace(0.1, 3000, 160)
# Least squares under-scores rare classes, so their scores are raised by a power of their rarity.
_BOOST_POWERS = (0, 0.25, 0.5, 0.75)
_BLOCK = 2048
# Cross-validation keeps a score for each setting, row and class. Past this many rows x classes, it scores a sample.
_MAX_SCORES = 2_000_000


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
    rows: np.ndarray | None = None  # Those that were scored, and their calibrated logits while they were held out.
    logits: np.ndarray | None = None


@dataclass(frozen=True)
class Fold:
    """The rows that are held out together, and those of them that are scored."""

    held: np.ndarray
    scored: np.ndarray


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
    solver = _DualRidge(rows, labels) if len(vectors) <= vectors.shape[1] else _PrimalRidge(rows, labels)
    validated = validation_folds(folds, labels)
    scored, scores = scored_rows(validated), cross_validated_scores(solver.held_out_scores, validated, labels)
    best, sharpness, accuracy = choose(scores, labels, scored)
    penalty = float(PENALTIES[best]) if validated else 1.0
    logits = scores[best] * sharpness if validated else np.zeros((0, len(sharpness)))
    del scores
    weight, bias = solver.solve(penalty)
    return rows.classifier(weight.T, bias, sharpness), Validation({"penalty": penalty}, accuracy, scored, logits)


def validation_folds(folds: np.ndarray, labels: np.ndarray) -> list[Fold]:
    """Return the folds that can be held out. `folds` has each row's fold, or -1 for a row that never is."""
    most = _MAX_SCORES // (labels.max() + 1)
    chosen = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(folds >= 0))[:most])
    result = [Fold(np.flatnonzero(folds == fold), chosen[folds[chosen] == fold]) for fold in np.unique(folds[chosen])]
    return [fold for fold in result if len(fold.held) < len(folds)]


def scored_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return the rows that the folds score, in the folds' order."""
    return np.concatenate([np.zeros(0, int), *(fold.scored for fold in folds)])


def cross_validated_scores(
    scores_of: Callable[[Fold], Iterable[np.ndarray]], folds: Sequence[Fold], labels: np.ndarray
) -> list[np.ndarray]:
    """Return scored rows x classes for each of the PENALTIES. `scores_of` gives those of one fold."""
    scores = np.empty((len(PENALTIES), len(scored_rows(folds)), labels.max() + 1), np.float32)
    start = 0
    for fold in folds:
        for penalty, own in enumerate(scores_of(fold)):
            scores[penalty, start : start + len(own)] = own
        start += len(fold.scored)
    return list(scores) if folds else []


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return rows x classes, with a 1 at each row's class."""
    targets = np.zeros((len(labels), classes))
    targets[np.arange(len(labels)), labels] = 1
    return targets


def choose(
    scores: Sequence[np.ndarray], labels: np.ndarray, validated: np.ndarray, boosted: bool = True
) -> tuple[int, np.ndarray, float | None]:
    """Of several settings' scores on the `validated` rows: the best one, each class's sharpness, and the accuracy."""
    counts = np.bincount(labels)
    if not scores:  # One photo a class leaves nothing to validate on.
        return 0, np.full(len(counts), 4.0), None
    boosts = np.unique([(counts.max() / counts) ** (power * boosted) for power in _BOOST_POWERS], axis=0)
    truth = labels[validated]
    fits = {(p, b): calibrate(scores[p] * boosts[b], truth) for p, b in np.ndindex(len(scores), len(boosts))}
    best = min(fits, key=fits.__getitem__)
    sharpness = fits[best][1] * boosts[best[1]]
    return best[0], sharpness, float(np.mean((scores[best[0]] * sharpness).argmax(1) == truth))


def calibrate(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The least log loss of softmax(sharpness x scores), and that sharpness.

    As in Platt's method the targets stop short of 1, so that a validation without errors does not claim certainty.
    """
    count, classes = scores.shape
    scores = scores.astype(float, copy=False)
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

    def __init__(self, gram: np.ndarray, labels: np.ndarray, classes: int) -> None:
        self.gram, self.targets = gram, one_hot(labels, classes)

    def held_out_scores(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the fold's scored rows x classes for each penalty, from a fit to the other rows."""
        kept = np.setdiff1d(np.arange(len(self.gram)), fold.held)
        gram, across = self.gram[np.ix_(kept, kept)], self.gram[np.ix_(fold.scored, kept)]
        gram, across = (part - gram.mean(0) for part in (gram, across))
        gram, across = (part - part.mean(1, keepdims=True) for part in (gram, across))
        prior = self.targets[kept].mean(0)
        values, basis = np.linalg.eigh(gram)
        projected, fitted = across @ basis, basis.T @ (self.targets[kept] - prior)
        return (prior + (projected / (values + penalty)) @ fitted for penalty in PENALTIES)

    def dual(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight for each class, and the bias. It uses up the Gram matrix."""
        self.gram[np.diag_indices_from(self.gram)] += penalty
        solved = np.linalg.solve(self.gram, np.column_stack([self.targets, np.ones(len(self.gram))]))
        bias = solved[:, :-1].sum(0) / solved[:, -1].sum()
        return solved[:, :-1] - solved[:, -1:] * bias, bias


class _DualRidge(KernelRidge):
    """For fewer rows than features."""

    def __init__(self, rows: Standardised, labels: np.ndarray) -> None:
        super().__init__(np.zeros((rows.count, rows.count)), labels, labels.max() + 1)
        self.rows = rows
        for start in range(0, rows.width, _BLOCK):
            some = slice(start, start + _BLOCK)
            block = (rows.vectors[:, some] - rows.mean[some]) * rows.scale[some]
            self.gram += block @ block.T

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        dual, bias = self.dual(penalty)
        return sum((block.T @ dual[some] for some, block in self.rows.blocks()), np.zeros(1)), bias


class _PrimalRidge:
    """For more rows than features: works on the features' scatter matrix, less the held-out rows' share."""

    def __init__(self, rows: Standardised, labels: np.ndarray) -> None:
        self.rows, self.labels = rows, labels
        self.counts = np.bincount(labels)
        self.scatter, self.cross = self._moments(None)

    def _moments(self, indices: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' scatter matrix, and their sum for each class as features x classes."""
        scatter, cross = np.zeros((self.rows.width,) * 2), np.zeros((self.rows.width, len(self.counts)))
        for some, block in self.rows.blocks(indices):
            scatter += block.T @ block
            cross += block.T @ one_hot(self.labels[some], len(self.counts))
        return scatter, cross

    def held_out_scores(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the fold's scored rows x classes for each penalty, from a fit to the other rows."""
        scatter, cross = self._moments(fold.held)
        scatter, cross, kept = self.scatter - scatter, self.cross - cross, self.rows.count - len(fold.held)
        mean = cross.sum(1) / kept  # One-hot targets: the columns of `cross` add up to the sum of the rows.
        prior = (self.counts - np.bincount(self.labels[fold.held], minlength=len(self.counts))) / kept
        values, basis = np.linalg.eigh(scatter - kept * np.outer(mean, mean))
        fitted = basis.T @ (cross - kept * np.outer(mean, prior))
        at_once = max(_MAX_SCORES // fitted.size, 1)  # As many penalties as fit in memory share a pass over the rows.
        for start in range(0, len(PENALTIES), at_once):
            weights = basis @ (fitted / (values + PENALTIES[start : start + at_once, None])[..., None])
            parts = [(block - mean) @ weights for _, block in self.rows.blocks(fold.scored)]
            yield from prior + np.concatenate(parts, axis=1)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        weight = np.linalg.solve(self.scatter + penalty * np.eye(self.rows.width), self.cross)
        return weight, self.counts / self.rows.count
