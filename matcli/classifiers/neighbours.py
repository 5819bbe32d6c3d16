"""The k-nearest-neighbour classifier, on standardised features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from matcli.classifiers.calibration import UsualSetting, choose_setting
from matcli.classifiers.cell_search import Cells, CellSearch, SortedCells, divide_into_cells, one_cell
from matcli.classifiers.cross_validation import Fold, Validation, scored_rows, unvalidated_classes, validation_folds
from matcli.classifiers.standardisation import Standardised

_COUNTS = (1, 3, 5, 9, 15, 25)  # The numbers of neighbours that cross-validation tries.
_USUAL_SETTING = UsualSetting(0, inverse_temperature=1.5)  # Low, since one neighbour's vote is all or nothing.


@dataclass(frozen=True)
class Neighbours:
    """A classifier whose logits are each class's share of the nearest training rows, times an inverse temperature.

    Attributes:
        anchors: The standardised training rows, as float32 rows x features.
        labels: The class of each anchor.
        mean: What standardising subtracts from each feature.
        scale: What it then multiplies each feature by.
        count: The number of neighbours that vote, as an array of no dimensions.
        sharpness: The inverse temperature of each class. Model files store it under this name.
        centres: With many anchors, the centres of the cells that they are divided into, as cells x features. Only the
            nearest cells are then searched. With None, all the anchors are.
        cells: The cell of each anchor, in rising order, if there are `centres`.
    """

    kind: ClassVar[str] = "knn"
    anchors: np.ndarray
    labels: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    count: np.ndarray
    sharpness: np.ndarray
    centres: np.ndarray | None = None
    cells: np.ndarray | None = None

    @property
    def width(self) -> int:
        """The number of features that it takes."""
        return self.anchors.shape[1]

    @cached_property
    def _search(self) -> SortedCells:
        if self.centres is None or self.cells is None:
            return SortedCells(self.anchors, one_cell(self.anchors))
        return SortedCells(self.anchors, Cells(self.centres, self.cells))

    def logits(self, vector: np.ndarray) -> np.ndarray:
        """Return the calibrated logit of each class for one vector of features."""
        standardised = ((vector - self.mean) * self.scale).astype(np.float32)
        nearest = self._search.nearest(standardised, int(self.count))
        [shares] = _vote_shares(self.labels[nearest][None], classes=len(self.sharpness))
        return self.sharpness * shares


def _vote_shares(neighbour_labels: np.ndarray, classes: int) -> np.ndarray:
    """Turn the labels of rows x neighbours, nearest first, into each class's share of the votes, as rows x classes.

    The label -1 stands for a neighbour that was not found, and has no vote.
    """
    rows, count = neighbour_labels.shape
    votes = (1 + 0.01 * 0.5 ** np.arange(count)) / count  # The nearer neighbour breaks a tie.
    shares = np.zeros((rows, classes))
    np.add.at(shares, (np.arange(rows)[:, None], neighbour_labels), votes * (neighbour_labels >= 0))
    return shares


def fit_neighbours(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, emphasis: np.ndarray | None, count: int | None
) -> tuple[Neighbours, Validation]:
    """Fit the classifier, and return it with what cross-validation found.

    `count` is the number of neighbours, or None to take the most accurate. The other arguments are as in `fit_linear`.
    """
    rows = Standardised(vectors, emphasis)
    anchors = np.empty(vectors.shape, np.float32)
    for indices, block in rows.blocks():
        anchors[indices] = block
    held_out = validation_folds(folds, labels)
    scored = scored_rows(held_out)
    # A class that is never held out must be able to win a vote, which cross-validation cannot check.
    fewest_rows = np.bincount(labels)[unvalidated_classes(labels, scored)].min(initial=max(_COUNTS))
    counts = [count] if count else [candidate for candidate in _COUNTS if candidate < 2 * fewest_rows]
    best_count = counts[0]
    best_scores = []
    if held_out:
        neighbour_labels = _held_out_neighbours(anchors, labels, held_out, max(counts))
        scores = [_vote_shares(neighbour_labels[:, :candidate], labels.max() + 1) for candidate in counts]
        best = int(np.argmax([np.mean(shares.argmax(1) == labels[scored]) for shares in scores]))
        best_count = counts[best]
        best_scores = [scores[best]]
    _, inverse_temperatures, accuracy = choose_setting(
        best_scores, labels, scored, _USUAL_SETTING, boost_rare_classes=False
    )
    classifier = Neighbours(
        anchors, labels.astype(np.int64), rows.mean, rows.scale, np.array(best_count), inverse_temperatures
    )
    validation = Validation.of({"neighbours": best_count}, accuracy, scored, best_scores, inverse_temperatures)
    return _with_cells(classifier), validation


def _with_cells(classifier: Neighbours) -> Neighbours:
    """Return the classifier with its anchors sorted into cells, if they are too many to search them all."""
    cells = divide_into_cells(classifier.anchors)
    if len(cells.centres) == 1:
        return classifier
    order = np.argsort(cells.numbers, kind="stable")
    return replace(
        classifier,
        anchors=classifier.anchors[order],
        labels=classifier.labels[order],
        centres=cells.centres,
        cells=cells.numbers[order],
    )


def _held_out_neighbours(anchors: np.ndarray, labels: np.ndarray, folds: Sequence[Fold], count: int) -> np.ndarray:
    """Return the labels of the nearest rows outside each scored row's fold, as scored rows x up to `count`."""
    count = min(count, len(labels) - max(len(fold.held) for fold in folds))
    parts = []
    for fold in folds:
        training = fold.training_rows(len(labels))
        nearest, distances = CellSearch(anchors[training]).nearest_to(anchors[fold.scored], count)
        parts.append(np.where(np.isfinite(distances), labels[training][nearest], -1))
    return np.concatenate(parts)
