"""Ordering classes so that similar ones stand side by side, as in a confusion matrix."""

import numpy as np


def similar_classes_order(similarity: np.ndarray) -> list[int]:
    """Return an order of the classes, from their symmetric classes x classes similarity. Zero means unrelated.

    Chains of classes are joined end to end, the most similar pair of ends first.
    """
    similarity = np.triu(similarity, 1)
    chain_of = {index: [index] for index in range(len(similarity))}
    pairs = np.argwhere(similarity > 0)
    for a, b in pairs[np.argsort(-similarity[similarity > 0], kind="stable")].tolist():
        first, second = chain_of[a], chain_of[b]
        if first is not second and a in (first[0], first[-1]) and b in (second[0], second[-1]):
            joined = (first if first[-1] == a else first[::-1]) + (second if second[0] == b else second[::-1])
            chain_of |= dict.fromkeys(joined, joined)
    return [index for start, chain in chain_of.items() if start == min(chain) for index in chain]
