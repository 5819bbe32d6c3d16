"""Choosing the labelled pixels to fit a pixel classifier on, and the folds that keep each polygon whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from skimage import measure

from matcli.classifiers.grouped_ridge import ALWAYS_TRAINED_ON
from matcli.scene.crops import LabelledScene
from matcli.tiles import tiles

_FOLDS = 4
_MAX_PER_CLASS = 1200  # In pixels. Neighbours are so alike that more add nothing.
_MAX_SAMPLES = 40_000
_MAX_SQUARES = 1 << 22  # A larger scene is searched for regions in squares of several pixels.
_STRIP_PIXELS = 1 << 22
_MAX_REGION_SIDE = 256  # In pixels. A larger region is cut into squares of this side, or it could never be held out.


@dataclass(frozen=True)
class Samples:
    """Labelled pixels. Each field is an array of integers with an entry for each of them.

    Attributes:
        scenes: The index of its scene.
        rows: Its row there.
        columns: Its column there.
        classes: Its class number.
        regions: Tells its region from the others of its scene. A region is a polygon, a line or a point, together
            with those of the same class that touch it.
    """

    scenes: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    classes: np.ndarray
    regions: np.ndarray

    def take(self, indices: np.ndarray) -> Samples:
        """Return some of the samples."""
        return Samples(*(getattr(self, field.name)[indices] for field in fields(self)))

    def region_numbers(self) -> np.ndarray:
        """Return the number of each sample's region among those of all the scenes, from 0."""
        return np.unique(np.column_stack([self.scenes, self.regions]), axis=0, return_inverse=True)[1].ravel()


def sample_labels(scenes: Sequence[LabelledScene], random: np.random.Generator) -> Samples:
    """Return a sample of each class's pixels, in which a region's share grows only as the root of its area."""
    class_count = len(scenes[0].areas)
    per_class = min(_MAX_PER_CLASS, _MAX_SAMPLES // class_count)
    parts = []
    keys = []
    for index, scene in enumerate(scenes):
        rows, columns, classes, regions = _labelled_regions(scene)
        # The lowest of these keys are a weighted sample without replacement (Efraimidis and Spirakis).
        scene_keys = random.exponential(size=len(rows)) * np.sqrt(np.bincount(regions)[regions])
        kept = _lowest_of_each_class(scene_keys, classes, per_class)
        parts.append(np.stack([np.full(len(kept), index), rows[kept], columns[kept], classes[kept], regions[kept]]))
        keys.append(scene_keys[kept])
    candidates = Samples(*np.concatenate(parts, axis=1))
    return candidates.take(_lowest_of_each_class(np.concatenate(keys), candidates.classes, per_class))


def _lowest_of_each_class(keys: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` lowest keys of each class."""
    order = np.lexsort((keys, classes))
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[ranks < count]


def _labelled_regions(scene: LabelledScene) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, column, class and region of labelled pixels: all of them, or in a large scene one a square."""
    height, width = scene.shape
    step = math.ceil(math.sqrt(height * width / _MAX_SQUARES))
    pixel_of_square = np.full((math.ceil(height / step), math.ceil(width / step)), -1)  # Flat indices.
    for strip in tiles(scene.shape, (max(_STRIP_PIXELS // width, 1), width)):
        rows, columns = np.nonzero(scene.classes[scene.labels[strip.slices()]] >= 0)
        rows += strip.top
        pixel_of_square[rows // step, columns // step] = rows * width + columns
    is_labelled = pixel_of_square >= 0
    rows, columns = np.divmod(pixel_of_square[is_labelled], width)
    classes = scene.classes[scene.labels[rows, columns]].astype(int)
    squares = np.zeros(is_labelled.shape, np.int32)
    squares[is_labelled] = classes + 1
    regions = measure.label(squares)[is_labelled]
    return rows, columns, classes, _with_large_regions_cut(regions, rows, columns)


def _with_large_regions_cut(regions: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return each pixel's region, numbered anew, with those of more than `_MAX_REGION_SIDE` squared cut in squares."""
    is_large = np.bincount(regions)[regions] > _MAX_REGION_SIDE**2
    across = columns.max() // _MAX_REGION_SIDE + 1
    squares = np.where(is_large, rows // _MAX_REGION_SIDE * across + columns // _MAX_REGION_SIDE, 0)
    return np.unique(squares * (regions.max() + 1) + regions, return_inverse=True)[1]


def region_folds(classes: np.ndarray, regions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return each sample's fold. A class's regions are dealt out in turn, unless it has only one to learn from."""
    fold_of_region = np.full(regions.max() + 1, ALWAYS_TRAINED_ON)
    dealt = 0
    for label in np.unique(classes):
        members = random.permutation(np.unique(regions[classes == label]))
        if len(members) > 1:
            fold_of_region[members] = (dealt + np.arange(len(members))) % _FOLDS
            dealt += len(members)
    return fold_of_region[regions]
