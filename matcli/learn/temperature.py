"""Calibrating a fine-tuned network's probabilities, by one factor on its logits.

The factor needs answers for photos that the network has not learned. The closed-form start has those for all its
photos, by cross-validation. For the training that follows, some samples sit out.
"""

import math

import numpy as np

from matcli.learn.linear import calibrate
from matcli.learn.sampling import class_turns

_HELD_OUT_SHARE = 0.1
_MIN_HELD_OUT, _MAX_HELD_OUT = 20, 500


def held_out_photos(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return which photos sit out the gradient steps: whole `groups`, from the classes in turn.

    They are about a tenth of the photos, or none if those would be too few to tell anything. Each class keeps a group.
    """
    wanted = min(math.ceil(_HELD_OUT_SHARE * len(labels)), _MAX_HELD_OUT)
    sizes = np.bincount(groups)
    group_labels = np.zeros(len(sizes), int)
    group_labels[groups] = labels
    turns = class_turns(group_labels, seed)
    is_held, count = np.zeros(len(sizes), bool), 0
    for group in np.argsort(turns, kind="stable").tolist():
        if turns[group] and count < wanted and count + sizes[group] <= 2 * wanted:
            is_held[group] = True
            count += sizes[group]
    keeps_every_class = len(np.unique(labels[~is_held[groups]])) == len(np.unique(labels))
    return is_held[groups] & (count >= _MIN_HELD_OUT and keeps_every_class)


class Calibration:
    """Finds the factor for one network. `labels` are those of all its examples, of which `held` sit out training."""

    def __init__(self, labels: np.ndarray, held: np.ndarray) -> None:
        self.labels = labels
        self._held = held
        self._start_factor: float | None = None
        self._held_start = np.zeros(0)  # The start's logits for the held examples, and its optimism about them.
        self._held_optimism = np.zeros(0)

    def note_start(self, examples: np.ndarray, logits: np.ndarray, optimism: np.ndarray) -> None:
        """Record the closed-form start's logits for some examples, in rising order and with all the held ones."""
        is_validated = np.isfinite(optimism).all(1)
        if is_validated.any():
            self._start_factor = _best_factor((logits - optimism)[is_validated], self.labels[examples[is_validated]])
            own = np.searchsorted(examples, self._held)
            self._held_start, self._held_optimism = logits[own], np.nan_to_num(optimism[own])

    def factor(self, held_logits: np.ndarray | None) -> float | None:
        """Return the factor for the trained network, given its logits for the held examples; None if nothing tells."""
        if held_logits is None:
            return self._start_factor
        labels = self.labels[self._held]
        if self._start_factor is None:
            return _best_factor(held_logits, labels)
        # The few held examples only say how training changed the start's factor, so their own luck cancels.
        before, after = (_best_factor(one - self._held_optimism, labels) for one in (self._held_start, held_logits))
        return self._start_factor * after / before


def _best_factor(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor that gives `logits` (examples x classes) the least log loss."""
    spread = max(float(logits.std(1).mean()), 1e-6)
    return calibrate(logits / (10 * spread), labels)[1] / (10 * spread)  # Scaled into the range that is searched.
