"""Holding out spatial blocks of a label raster.

The labels are counted in a coarse grid of square *cells*, which bounds the memory. A *patch* is a group of cells that
touch and have the same class. It is treated as a polygon is, and goes whole to the block that holds its centre.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from matcli.errors import InputError
from matcli.geo.held_out import MAX_BLOCKS_PER_SIDE, blocks_per_side, in_held_out_blocks, spatial_blocks
from matcli.geo.legends import ID_COUNT, UNLABELLED
from matcli.geo.masks import TEST, TRAIN, Mask
from matcli.tiles import Shape, Window, map_tiles

_MAX_CELLS_PER_SIDE = 256
_MAX_WHOLE_PATCH = 0.5  # A patch that is longer than this share of the labels' extent is cut along the blocks.
_TOLERANCE = 0.4  # How far a class's held-out share may be off, relative to the smaller side: 18% to 42% for 30%.


@dataclass(frozen=True)
class _ClassCells:
    """The cells that have pixels of one class. Each array has a row for each such cell.

    Attributes:
        places: Its column and row.
        pixels: The number of the class's pixels in it.
        patches: The number of its patch.
        centres: The column and row of the middle of its patch.
        lengths: The longer side of its patch's bounding box, in cells.
    """

    places: np.ndarray
    pixels: np.ndarray
    patches: np.ndarray
    centres: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> _ClassCells:
        """Return the cells of a class, given its number of pixels in every cell as rows x columns."""
        numbered = ndimage.label(counts, np.ones((3, 3)))[0]
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(numbered)], np.float32)
        rows, columns = np.nonzero(counts)
        patches = numbered[rows, columns] - 1
        starts, stops = np.hsplit(boxes[patches], 2)
        places = np.column_stack([columns, rows]).astype(np.int16)
        return cls(places, counts[rows, columns], patches, (starts + stops - 1) / 2, (stops - starts).max(1))


def with_held_out_blocks(mask: Mask, shape: Shape, fraction: float, seed: int) -> Mask:
    """Return a mask in which about `fraction` of each class's pixels have the use TEST. `shape` is its grid's."""
    step = math.ceil(max(shape) / _MAX_CELLS_PER_SIDE)  # The side of a cell, in pixels.
    counts = _count_in_cells(mask, shape, step)
    if not counts.any():
        raise InputError(f"{mask.name}: has no label by a person to hold out; check it, and --legend")
    class_ids = np.flatnonzero(counts.any((1, 2)))
    classes = [_ClassCells.of(counts[class_id]) for class_id in class_ids]
    is_held_out = np.zeros(counts.shape, bool)
    for class_id, cells, chosen in zip(class_ids, classes, _held_out_cells(classes, fraction, seed), strict=True):
        columns, rows = cells.places[chosen].T
        is_held_out[class_id, rows, columns] = True
    if not is_held_out.any():
        raise InputError(f"{mask.name}: has too few labels to hold some out; label each class in several places")

    def read(window: Window) -> np.ndarray:
        ids, uses = mask.read(window)
        is_test = (uses == TRAIN) & is_held_out[ids, *_cells_under(window, step)]
        return np.stack([ids, np.where(is_test, TEST, uses)])

    return replace(mask, read=read, is_split=True)


def _cells_under(window: Window, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row (height x 1) and the column (width) of the cell that holds each pixel of a window."""
    return np.arange(window.top, window.bottom)[:, None] // step, np.arange(window.left, window.right) // step


def _count_in_cells(mask: Mask, shape: Shape, step: int) -> np.ndarray:
    """Return the number of pixels that a person labelled, as class ids x rows x columns of cells."""
    counts = np.zeros((ID_COUNT, math.ceil(shape[0] / step), math.ceil(shape[1] / step)), np.uint32)

    def count(tile: Window) -> tuple[np.ndarray, np.ndarray]:
        ids, uses = mask.read(tile)
        flat_indices = np.ravel_multi_index((ids, *_cells_under(tile, step)), counts.shape)
        return np.unique(flat_indices[(uses == TRAIN) & (ids != UNLABELLED)], return_counts=True)

    for _, (flat_indices, pixels) in map_tiles(count, shape, "finding patches"):
        counts.ravel()[flat_indices] += pixels.astype(np.uint32)
    return counts


def _held_out_cells(classes: list[_ClassCells], fraction: float, seed: int) -> Iterator[np.ndarray]:
    """Yield for each class which of its cells are held out.

    All the classes share one set of blocks. A class that gets too far from its share in those is split on its own:
    between its patches if that comes near enough, and otherwise by cutting one of them.
    """
    tolerance = _TOLERANCE * min(fraction, 1 - fraction)

    def error(cells: _ClassCells, chosen: np.ndarray) -> float:
        return abs(cells.pixels[chosen].sum() / cells.pixels.sum() - fraction)

    for cells, chosen in zip(classes, _in_shared_blocks(classes, fraction, seed), strict=True):
        if error(cells, chosen) > tolerance:
            blocks = spatial_blocks(cells.centres, MAX_BLOCKS_PER_SIDE)
            chosen = in_held_out_blocks(blocks, np.zeros(len(blocks), int), cells.pixels, fraction, seed)
        if error(cells, chosen) > tolerance:
            chosen = _beyond_one_cut(cells, fraction, seed)
        yield chosen


def _in_shared_blocks(classes: list[_ClassCells], fraction: float, seed: int) -> list[np.ndarray]:
    """Lay blocks over the labels of all the classes, and return for each class which of its cells are held out."""
    extent = np.ptp(np.concatenate([cells.places for cells in classes]), axis=0).max() + 1
    points = np.concatenate(
        [np.where(cells.lengths[:, None] > _MAX_WHOLE_PATCH * extent, cells.places, cells.centres) for cells in classes]
    )
    sizes = [len(cells.pixels) for cells in classes]
    blocks = spatial_blocks(points, blocks_per_side(len(np.unique(points, axis=0))))
    pixels = np.concatenate([cells.pixels for cells in classes])
    chosen = in_held_out_blocks(blocks, np.repeat(np.arange(len(classes)), sizes), pixels, fraction, seed)
    return np.split(chosen, np.cumsum(sizes)[:-1])


def _beyond_one_cut(cells: _ClassCells, fraction: float, seed: int) -> np.ndarray:
    """Return which cells to hold out so that only one patch is cut, straight across the class's longer side."""
    along, across = cells.places.T[np.argsort(-np.ptp(cells.places, axis=0), kind="stable")]
    direction = np.random.default_rng(seed).choice([-1, 1])
    patch_pixels = np.bincount(cells.patches, cells.pixels)[cells.patches]
    order = np.lexsort((across, direction * along, cells.patches, -patch_pixels))  # The largest patch comes first.
    shares = cells.pixels[order].cumsum()[:-1] / cells.pixels.sum()  # The last cell is always left to train on.
    chosen = np.zeros(len(order), bool)
    if len(shares):
        chosen[order[: np.abs(shares - fraction).argmin() + 1]] = True
    return chosen
