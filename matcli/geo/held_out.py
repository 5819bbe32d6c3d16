"""Choosing the labels to test on, in spatial blocks.

Whole blocks of neighbours are held out, because neighbours look alike and a split by single polygons or pixels would
flatter the model.
"""

import math

import numpy as np

_ITEMS_PER_BLOCK = 6  # On average, within the two limits below.
_MIN_BLOCKS_PER_SIDE = 3
MAX_BLOCKS_PER_SIDE = 12
_RANDOM_TRIALS = 300


def held_out_polygons(boxes: np.ndarray, classes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return a boolean for each polygon, line or point, which is true for about `fraction` of each class.

    `boxes` is features x (left, top, right, bottom), and `classes` has their class ids.
    """
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    blocks = spatial_blocks(centres, blocks_per_side(len(boxes)))
    return in_held_out_blocks(blocks, classes, np.ones(len(boxes)), fraction, seed)


def blocks_per_side(item_count: int) -> int:
    """Return how many blocks to lay across labels that consist of so many polygons or patches."""
    per_side = round(math.sqrt(item_count / _ITEMS_PER_BLOCK))
    return min(max(per_side, _MIN_BLOCKS_PER_SIDE), MAX_BLOCKS_PER_SIDE)


def spatial_blocks(points: np.ndarray, per_side: int) -> np.ndarray:
    """Lay a square grid over n x (x, y) points, and return the block of each. Occupied blocks count from 0."""
    extent = np.ptp(points, axis=0).max() + 1e-6
    columns, rows = ((points - points.min(0)) / extent * per_side).astype(int).T
    return np.unique(rows * per_side + columns, return_inverse=True)[1]


def in_held_out_blocks(
    blocks: np.ndarray, classes: np.ndarray, weights: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Choose blocks that hold about `fraction` of each class's weight, and return which items lie in them.

    The arrays give each item's block, class id and whole-numbered weight. Every class keeps an item to train on.
    """
    class_indices = np.unique(classes, return_inverse=True)[1]
    counts = np.zeros((blocks.max() + 1, class_indices.max() + 1))  # Blocks x classes.
    np.add.at(counts, (blocks, class_indices), weights)

    # Random search: shuffle the blocks, and consider holding out the first one, the first two, and so on.
    random = np.random.default_rng(seed)
    best_blocks = np.zeros(0, int)
    min_cost = math.inf
    for _ in range(_RANDOM_TRIALS):
        order = random.permutation(len(counts))
        test_shares = counts[order].cumsum(0) / counts.sum(0)
        untested_classes = (test_shares == 0).sum(1)
        costs = np.square(test_shares - fraction).sum(1) + untested_classes
        costs[(test_shares == 1).any(1)] = np.inf  # A class would have nothing to train on.
        if costs.min() < min_cost:
            best_blocks = order[: costs.argmin() + 1]
            min_cost = costs.min()
    return np.isin(blocks, best_blocks)
