"""Solvers for ridge regression, with a bias that is not penalised.

One eigendecomposition for each fold gives the held-out scores of every penalty.
"""

from collections.abc import Callable, Iterator

import numpy as np

from matcli.classifiers.cross_validation import MAX_SCORES, Fold, unvalidated_classes
from matcli.classifiers.standardisation import Standardised

# In units of the rows' mean squared length, which standardising makes 1.
PENALTIES = np.geomspace(1e-3, 100, 16)
_ROWS_FOR_HALF_SCORE = 8  # With so many rows, a class scores new photos about half as high as it would with plenty.

type Targets = Callable[[np.ndarray], np.ndarray]  # Gives rows x classes for the indices of some rows.


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return rows x classes, with a 1 at each row's class."""
    targets = np.zeros((len(labels), classes))
    targets[np.arange(len(labels)), labels] = 1
    return targets


def target_heights(labels: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return the factor on each class's one-hot target, given every row's class and the indices of the scored rows.

    Least squares under-scores a class with few rows. Cross-validation finds a boost for the classes that it can hold
    out, and the others get a higher target, which brings their scores near those of the largest class.
    """
    counts = np.bincount(labels)
    reach = counts / (counts + _ROWS_FOR_HALF_SCORE)
    return np.where(unvalidated_classes(labels, scored), reach.max() / reach, 1)


class KernelRidge:
    """Kernel ridge regression, which works on the Gram matrix of rows x rows."""

    def __init__(self, gram: np.ndarray, targets: np.ndarray) -> None:
        self.gram = gram
        self.targets = targets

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

    def __init__(self, rows: Standardised, targets: Targets) -> None:
        super().__init__(np.zeros((rows.count, rows.count)), targets(np.arange(rows.count)))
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

    def __init__(self, rows: Standardised, targets: Targets) -> None:
        self.rows = rows
        self.targets = targets
        self.scatter, self.products, self.sums, self.target_sums = self._moments(None)

    def _moments(self, indices: np.ndarray | None) -> list[np.ndarray]:
        """Return sums over these rows, or over all: of row x row, of row x target, of the rows and of the targets."""
        totals: list[np.ndarray] = [np.zeros(())] * 4
        for block_indices, block in self.rows.blocks(indices):
            targets = self.targets(block_indices)
            moments = (block.T @ block, block.T @ targets, block.sum(0), targets.sum(0))
            totals = [np.add(moment, total, out=moment) for moment, total in zip(moments, totals, strict=True)]
        return totals

    def held_out_scores(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the fold's scored rows x classes for each penalty, from a fit to the other rows."""
        # The moments of the training rows are those of all the rows, less those of the held-out ones.
        scatter, products, sums, target_sums = self._moments(fold.held)
        scatter = self.scatter - scatter
        products = self.products - products
        count = self.rows.count - len(fold.held)
        mean = (self.sums - sums) / count
        prior = (self.target_sums - target_sums) / count
        eigenvalues, basis = np.linalg.eigh(scatter - count * np.outer(mean, mean))
        projected_sums = basis.T @ (products - count * np.outer(mean, prior))
        # As many penalties as fit in memory share a pass over the rows.
        per_pass = max(MAX_SCORES // projected_sums.size, 1)
        for start in range(0, len(PENALTIES), per_pass):
            penalised = eigenvalues + PENALTIES[start : start + per_pass, None]
            weights = basis @ (projected_sums / penalised[..., None])  # Penalties x features x classes.
            scores = [(block - mean) @ weights for _, block in self.rows.blocks(fold.scored)]
            yield from prior + np.concatenate(scores, axis=1)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight as features x classes, and each class's bias."""
        weight = np.linalg.solve(self.scatter + penalty * np.eye(self.rows.width), self.products)
        return weight, self.target_sums / self.rows.count
