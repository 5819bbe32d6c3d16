"""Telling dense labels, which show a network the edges between classes, from scattered polygons, which do not."""

from dataclasses import dataclass

import numpy as np

from matcli.geo.legends import UNLABELLED

_MIN_DENSE_PIXELS = 1_000_000
_EDGE_DISTANCE = 16  # In pixels. It bridges the seams that people leave between classes.
_MIN_DENSE_EDGE_RATIO = 0.5


@dataclass
class LabelDensity:
    """Counts over all the labels of a training set. A pair is two pixels some way apart in a row or a column.

    Attributes:
        labelled_pixels: The pixels that have a class.
        pairs_across_classes: The pairs that lie in two classes.
        pairs_half_labelled: The pairs of which only one pixel has a class.
    """

    labelled_pixels: int = 0
    pairs_across_classes: int = 0
    pairs_half_labelled: int = 0

    def add(self, ids: np.ndarray) -> None:
        """Add the labelled pixels and the pairs of a strip of labels, height x width class ids, to the counts."""
        self.labelled_pixels += int(np.count_nonzero(ids != UNLABELLED))
        for lines in (ids[::_EDGE_DISTANCE], ids.T[::_EDGE_DISTANCE]):
            before, after = lines[:, :-_EDGE_DISTANCE], lines[:, _EDGE_DISTANCE:]
            half_labelled = int(np.count_nonzero((before == UNLABELLED) != (after == UNLABELLED)))
            self.pairs_half_labelled += half_labelled
            self.pairs_across_classes += int(np.count_nonzero(before != after)) - half_labelled

    @property
    def is_dense(self) -> bool:
        """Whether the labels are many, and their classes often meet."""
        has_edges = self.pairs_across_classes >= _MIN_DENSE_EDGE_RATIO * self.pairs_half_labelled
        return has_edges and self.labelled_pixels >= _MIN_DENSE_PIXELS
