"""Whether a difference between two models' accuracies on the same photos is beyond chance.

Photos of one sample are not independent, so the unit is a group of photos. A group's *gain* is the number of its
photos that the first model gets right, minus the number that the second one does.
"""

import math
from collections import Counter

import numpy as np

SIGNIFICANCE_LEVEL = 0.05
# With fewer groups, even a gain in every one of them has a p-value above that level.
MIN_GROUPS = math.ceil(math.log2(2 / SIGNIFICANCE_LEVEL))


def sign_flip_p_value(gains: np.ndarray) -> float:
    """Return the exact two-sided p-value of a paired permutation test on the groups' whole-number gains.

    That is the chance of a total this far from 0 if each gain were as likely to have the other sign. Where every
    group is one photo, it is McNemar's exact test.
    """
    from scipy import stats

    sizes = np.abs(gains[gains != 0])
    chances = np.ones(1)  # Of each value that the sum of the positive gains can take, from `lowest` upwards.
    lowest = 0
    for size, count in Counter(sizes.tolist()).most_common():
        binomial, first = _without_zero_ends(stats.binom.pmf(np.arange(count + 1), count, 0.5))
        convolved = np.zeros(len(chances) + size * (len(binomial) - 1))
        for step, chance in enumerate(binomial):  # An FFT would lose the small chances in the tails.
            convolved[step * size : step * size + len(chances)] += chance * chances
        chances, skipped = _without_zero_ends(convolved)
        lowest += first * size + skipped
    totals = 2 * (lowest + np.arange(len(chances))) - sizes.sum()
    return min(float(chances[np.abs(totals) >= abs(gains.sum())].sum()), 1.0)


def _without_zero_ends(chances: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the chances without the tails that have underflowed to 0, and the index of the first one that is kept."""
    kept = np.flatnonzero(chances)
    return chances[kept[0] : kept[-1] + 1], int(kept[0])


def difference_interval(gains: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """Return a 95% confidence interval for the difference in accuracy, from each group's gain and number of photos.

    It is a t interval with a cluster-robust standard error. As in Bonett and Price's interval for paired proportions,
    one imaginary photo is added in favour of each model, so that few disagreements do not look like certainty.
    """
    from scipy import stats

    groups = len(gains)
    if groups < 2:
        return -1.0, 1.0
    gains = np.append(gains, [1, -1])
    sizes = np.append(sizes, [1, 1])
    centre = gains.sum() / sizes.sum()
    standard_error = math.sqrt(np.square(gains - centre * sizes).sum() * groups / (groups - 1)) / sizes.sum()
    margin = stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, groups - 1) * standard_error
    return max(float(centre - margin), -1.0), min(float(centre + margin), 1.0)


def holm_adjusted(p_values: np.ndarray) -> np.ndarray:
    """Return p-values that allow for the number of tests, by Holm's method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
