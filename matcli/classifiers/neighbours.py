"""The nearest-neighbour classifier, on standardised features."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from matcli.classifiers.linear import Standardised, Validation, choose, log_softmax, scored_rows, validation_folds
from matcli.classifiers.neighbour_index import NeighbourIndex

_COUNTS = (1, 3, 5, 9, 15, 25)


@dataclass(frozen=True)
class Neighbours:
    kind: ClassVar[str] = "knn"
    anchors: np.ndarray
    labels: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    count: np.ndarray
    sharpness: np.ndarray  # For each class.

    @property
    def width(self) -> int:
        return self.anchors.shape[1]

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(self.anchors)

    def probabilities(self, vector: np.ndarray) -> np.ndarray:
        standardised = ((vector - self.mean) * self.scale).astype(np.float32)
        nearest = self.labels[self._index.nearest(standardised[None], int(self.count))[0]]
        return np.exp(log_softmax(self.sharpness * _votes(nearest, len(self.sharpness))[0]))


def _votes(nearest: np.ndarray, classes: int) -> np.ndarray:
    """Each class's share of a row's neighbours. The nearer neighbour breaks a tie."""
    count, shares = nearest.shape[1], np.zeros((len(nearest), classes))
    np.add.at(shares, (np.arange(len(nearest))[:, None], nearest), (1 + 0.01 * 0.5 ** np.arange(count)) / count)
    return shares


def fit_neighbours(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None, count: int | None
) -> tuple[Neighbours, Validation]:
    """Without a `count`, cross-validation chooses it."""
    rows, counts, held = Standardised(vectors, emphasis), [count] if count else _COUNTS, validation_folds(folds, labels)
    anchors = np.concatenate([block.astype(np.float32) for _, block in rows.blocks()])
    validated = scored_rows(held)
    most = min(max(counts), len(labels) - max((len(fold.held) for fold in held), default=0))
    nearest = []
    for fold in held:
        kept = np.setdiff1d(np.arange(len(labels)), fold.held)
        nearest.append(labels[kept][NeighbourIndex(anchors[kept]).nearest(anchors[fold.scored], most)[0]])
    scores = [_votes(np.concatenate(nearest)[:, :one], labels.max() + 1) for one in counts if held]
    accuracies = [np.mean(one.argmax(1) == labels[validated]) for one in scores]
    best = int(np.argmax(accuracies)) if held else 0
    _, sharpness, accuracy = choose(scores[best : best + 1], labels, validated, boosted=False)
    classifier = Neighbours(anchors, labels.astype(np.int64), rows.mean, rows.scale, np.array(counts[best]), sharpness)
    return classifier, Validation({"neighbours": counts[best]}, accuracy)
