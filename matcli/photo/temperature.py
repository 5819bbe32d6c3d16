"""Temperature scaling: calibrating a fine-tuned network's probabilities by one factor on its logits.

That inverse temperature needs answers for photos that the network has not learned. The closed-form start has those
for all its photos, by cross-validation, and gentle training only sharpens its logits. For stronger training on enough
photos, some samples are held out.
"""

import math

import numpy as np

from matcli.classifiers.calibration import calibrate
from matcli.photo.recipes import Recipe
from matcli.progress import log
from matcli.training.sampling import class_turns

_HELD_OUT_SHARE = 0.05
_MIN_HELD_OUT = 20
_MAX_HELD_OUT = 500
# Below these numbers of examples, none are held out: the loss in accuracy would outweigh what they tell.
_MIN_EXAMPLES = 150
_MIN_EXAMPLES_AFTER_START = 1000
_MIN_KEPT_GROUPS = 3  # Of each class. With fewer, losing one costs accuracy.


def held_out_examples(groups: np.ndarray, labels: np.ndarray, recipe: Recipe, seed: int) -> np.ndarray:
    """Return a mask of the examples to hold out: about 5%, in whole groups, or none if there is no need or room.

    `groups` and `labels` have each example's group number and class number.
    """
    min_examples = _MIN_EXAMPLES_AFTER_START if recipe.warm_start else _MIN_EXAMPLES
    if recipe.is_gentle or len(labels) < min_examples:
        return np.zeros(len(labels), bool)
    is_held = _held_out_groups(groups, labels, seed)
    if is_held.any() or recipe.warm_start:
        return is_held
    is_held = _held_out_groups(np.arange(len(labels)), labels, seed)
    if is_held.any():
        log.warning("with so few samples a class, calibration is by photo and prob will be too confident")
    return is_held


def _held_out_groups(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of examples, made by taking groups from the classes in turn. It is empty if too few are found."""
    wanted = min(max(math.ceil(_HELD_OUT_SHARE * len(labels)), _MIN_HELD_OUT), _MAX_HELD_OUT)
    _, first_examples, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    turns = class_turns(labels[first_examples], seed)  # Each group's place in a random order of its class.
    is_held = np.zeros(len(sizes), bool)
    count = 0
    for group in np.argsort(turns, kind="stable").tolist():
        if turns[group] >= _MIN_KEPT_GROUPS and count < wanted and count + sizes[group] <= 2 * wanted:
            is_held[group] = True
            count += sizes[group]
    return is_held[groups] if count >= _MIN_HELD_OUT else np.zeros(len(labels), bool)


def _spread(logits: np.ndarray) -> float:
    """Return how far apart an example's logits usually are. `logits` are examples x classes."""
    return max(float(logits.std(1).mean()), 1e-6)


def best_inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float | None:
    """Return the factor on `logits`, examples x classes, that gives the lowest log loss.

    Examples with NaN logits do not count. If there are no others, the result is None.
    """
    is_known = np.isfinite(logits).all(1)
    if not is_known.any():
        return None
    unit = 10 * _spread(logits[is_known])  # Brings the factor into the range that is searched.
    return calibrate(logits[is_known] / unit, labels[is_known])[1] / unit


def inverse_temperature_after_training(
    at_start: float, logits_before: np.ndarray, logits_after: np.ndarray, labels: np.ndarray
) -> float:
    """Return the warm start's inverse temperature, corrected for how much training has sharpened the logits.

    The logits are examples x classes, for the same training examples. Training that went astray gets no more
    confidence than it deserves on those.
    """
    corrected = at_start * _spread(logits_before) / _spread(logits_after)
    return min(corrected, best_inverse_temperature(logits_after, labels) or math.inf)
