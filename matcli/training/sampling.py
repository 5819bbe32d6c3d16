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


def balanced_choice(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Return up to `most` rows (but one of every class), taken from the classes in turn."""
    return np.sort(np.argsort(class_turns(labels, seed), kind="stable")[: max(most, labels.max() + 1)])
