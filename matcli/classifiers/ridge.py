"""Solvers for ridge regression onto one-hot targets, with a bias that is not penalised.

One eigendecomposition for each fold gives the held-out scores of every penalty.
"""

from collections.abc import Iterator

import numpy as np

from matcli.classifiers.cross_validation import MAX_SCORES, Fold
from matcli.classifiers.standardisation import Standardised

# In units of the rows' mean squared length, which standardising makes 1.
PENALTIES = np.geomspace(1e-3, 100, 16)


def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return rows x classes, with a 1 at each row's class."""
    targets = np.zeros((len(labels), classes))
    targets[np.arange(len(labels)), labels] = 1
    return targets


class KernelRidge:
    """Kernel ridge regression, which works on the Gram matrix of rows x rows."""

    def __init__(self, gram: np.ndarray, labels: np.ndarray, classes: int) -> None:
        self.gram = gram
        self.targets = _one_hot(labels, classes)

    def held_out_scores(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the fold's scored rows x classes for each penalty, from a fit to the other rows."""
        training = fold.training_rows(len(self.gram))
        gram = self.gram[np.ix_(training, training)]
        cross_gram = self.gram[np.ix_(fold.scored, training)]
        # Centring the kernel on the training rows takes the bias out of the problem.
        column_means = gram.mean(0)
        for matrix in (gram, cross_gram):
            matrix -= column_means
            matrix -= matrix.mean(1, keepdims=True)
        prior = self.targets[training].mean(0)
        eigenvalues, basis = np.linalg.eigh(gram)
        projected_rows = cross_gram @ basis
        projected_targets = basis.T @ (self.targets[training] - prior)
        return (prior + (projected_rows / (eigenvalues + penalty)) @ projected_targets for penalty in PENALTIES)

    def solve_dual(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual coefficients as rows x classes, and each class's bias. This overwrites the Gram matrix."""
        self.gram[np.diag_indices_from(self.gram)] += penalty
        solved = np.linalg.solve(self.gram, np.column_stack([self.targets, np.ones(len(self.gram))]))
        for_targets, for_ones = solved[:, :-1], solved[:, -1]
        bias = for_targets.sum(0) / for_ones.sum()
        return for_targets - for_ones[:, None] * bias, bias


class DualRidge(KernelRidge):
    """Linear ridge regression through the Gram matrix, for fewer rows than features."""

    def __init__(self, rows: Standardised, labels: np.ndarray) -> None:
        super().__init__(np.zeros((rows.count, rows.count)), labels, labels.max() + 1)
        self.rows = rows
        for block in rows.column_blocks():
            self.gram += block @ block.T

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight as features x classes, and each class's bias. This overwrites the Gram matrix."""
        dual, bias = self.solve_dual(penalty)
        weight = np.zeros((self.rows.width, len(bias)))
        for indices, block in self.rows.blocks():
            weight += block.T @ dual[indices]
        return weight, bias


class PrimalRidge:
    """Linear ridge regression through the scatter matrix of features x features, for more rows than features."""

    def __init__(self, rows: Standardised, labels: np.ndarray) -> None:
        self.rows = rows
        self.labels = labels
        self.counts = np.bincount(labels)
        self.scatter, self.class_sums = self._moments(None)

    def _moments(self, indices: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the scatter matrix of these rows, or of all, and their sum in each class as features x classes."""
        width = self.rows.width
        classes = len(self.counts)
        scatter = np.zeros((width, width))
        class_sums = np.zeros((width, classes))
        for block_indices, block in self.rows.blocks(indices):
            scatter += block.T @ block
            class_sums += block.T @ _one_hot(self.labels[block_indices], classes)
        return scatter, class_sums

    def held_out_scores(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the fold's scored rows x classes for each penalty, from a fit to the other rows."""
        # The moments of the training rows are those of all the rows, less those of the held-out ones.
        scatter, class_sums = self._moments(fold.held)
        scatter = self.scatter - scatter
        class_sums = self.class_sums - class_sums
        count = self.rows.count - len(fold.held)
        mean = class_sums.sum(1) / count
        prior = (self.counts - np.bincount(self.labels[fold.held], minlength=len(self.counts))) / count
        eigenvalues, basis = np.linalg.eigh(scatter - count * np.outer(mean, mean))
        projected_sums = basis.T @ (class_sums - count * np.outer(mean, prior))
        # As many penalties as fit in memory share a pass over the rows.
        per_pass = max(MAX_SCORES // projected_sums.size, 1)
        for start in range(0, len(PENALTIES), per_pass):
            penalised = eigenvalues + PENALTIES[start : start + per_pass, None]
            weights = basis @ (projected_sums / penalised[..., None])  # Penalties x features x classes.
            scores = [(block - mean) @ weights for _, block in self.rows.blocks(fold.scored)]
            yield from prior + np.concatenate(scores, axis=1)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight as features x classes, and each class's bias."""
        weight = np.linalg.solve(self.scatter + penalty * np.eye(self.rows.width), self.class_sums)
        return weight, self.counts / self.rows.count
