"""Calibrating a fine-tuned network's probabilities, by one factor on its logits.

The factor needs answers for photos that the network has not learned. The closed-form start has those for all its
photos, by cross-validation, and gentle training only sharpens its logits. For stronger training on enough photos,
some samples sit out.
"""

import math

import numpy as np

from matcli.classifiers.linear import calibrate
from matcli.photo.recipes import Recipe
from matcli.progress import log
from matcli.training.sampling import class_turns

_HELD_OUT_SHARE = 0.05
_MIN_HELD_OUT, _MAX_HELD_OUT = 20, 500
# Below these numbers of examples, none are held out: the loss in accuracy would outweigh what they tell.
_MIN_EXAMPLES, _MIN_EXAMPLES_AFTER_START = 150, 1000
_MIN_KEPT_GROUPS = 3  # Of each class. With fewer, losing one costs accuracy.


def held_out_examples(groups: np.ndarray, labels: np.ndarray, recipe: Recipe, seed: int) -> np.ndarray:
    """Return which examples sit out training: about 5%, in whole `groups`, or none if there is no need or room."""
    if recipe.is_gentle or len(labels) < (_MIN_EXAMPLES_AFTER_START if recipe.warm_start else _MIN_EXAMPLES):
        return np.zeros(len(labels), bool)
    is_held = _held_out_groups(groups, labels, seed)
    if is_held.any() or recipe.warm_start:
        return is_held
    is_held = _held_out_groups(np.arange(len(labels)), labels, seed)
    if is_held.any():
        log.warning("with so few samples a class, calibration is by photo and prob will be too confident")
    return is_held


def _held_out_groups(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Take groups from the classes in turn. Too few examples to tell anything count as none."""
    wanted = min(max(math.ceil(_HELD_OUT_SHARE * len(labels)), _MIN_HELD_OUT), _MAX_HELD_OUT)
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    turns = class_turns(labels[firsts], seed)
    is_held, count = np.zeros(len(sizes), bool), 0
    for group in np.argsort(turns, kind="stable").tolist():
        if turns[group] >= _MIN_KEPT_GROUPS and count < wanted and count + sizes[group] <= 2 * wanted:
            is_held[group] = True
            count += sizes[group]
    return is_held[groups] & (count >= _MIN_HELD_OUT)


def _spread(logits: np.ndarray) -> float:
    """Return how far apart an example's logits usually are. `logits` are examples x classes."""
    return max(float(logits.std(1).mean()), 1e-6)


def best_factor(logits: np.ndarray, labels: np.ndarray) -> float | None:
    """Return the factor that gives the least log loss on the examples whose logits are known, or None if none are."""
    is_known = np.isfinite(logits).all(1)
    if not is_known.any():
        return None
    unit = 10 * _spread(logits[is_known])  # Brings the factor into the range that is searched.
    return calibrate(logits[is_known] / unit, labels[is_known])[1] / unit


def factor_after_training(start_factor: float, before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor that undoes the sharpening from the start's logits, `before`, to the trained ones, `after`.

    Training that went astray gets no more confidence than it deserves on these, its own examples.
    """
    return min(start_factor * _spread(before) / _spread(after), best_factor(after, labels) or math.inf)
