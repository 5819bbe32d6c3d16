"""Ordering classes so that similar ones stand side by side, as in a confusion matrix."""

import numpy as np


def similar_classes_order(similarity: np.ndarray) -> list[int]:
    """Return an order of the classes, from their symmetric classes x classes similarity. Zero means unrelated.

    Chains of classes are joined end to end, the most similar pair of ends first.
    """
    similarity = np.triu(similarity, 1)
    is_related = similarity > 0
    pairs = np.argwhere(is_related)[np.argsort(-similarity[is_related], kind="stable")]
    chain_of = {index: [index] for index in range(len(similarity))}
    for a, b in pairs.tolist():
        first, second = chain_of[a], chain_of[b]
        are_ends = a in (first[0], first[-1]) and b in (second[0], second[-1])
        if are_ends and first is not second:
            ending_in_a = first if first[-1] == a else first[::-1]
            starting_with_b = second if second[0] == b else second[::-1]
            joined = ending_in_a + starting_with_b
            chain_of |= dict.fromkeys(joined, joined)
    # Each chain is listed once, at the place of its lowest class.
    return [index for start, chain in chain_of.items() if start == min(chain) for index in chain]
