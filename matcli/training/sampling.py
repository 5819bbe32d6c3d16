"""Choosing examples evenly from the classes."""

import numpy as np


def class_turns(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's place, from 0, in a random order of the rows of its class."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    turns = np.empty(len(labels), int)
    for label in np.unique(labels):
        members = shuffled[labels[shuffled] == label]
        turns[members] = np.arange(len(members))
    return turns


def balanced_choice(labels: np.ndarray, max_rows: int, seed: int) -> np.ndarray:
    """Return up to `max_rows` sorted row numbers, taken from the classes in turn. Each class gets at least one."""
    count = max(max_rows, labels.max() + 1)
    in_turn = np.argsort(class_turns(labels, seed), kind="stable")
    return np.sort(in_turn[:count])
