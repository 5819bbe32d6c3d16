"""How far each class's name can be trusted, judged by the training photos.

A name's lift is how much more similar it is to the photos of its class than to the other photos. Fitting names have
a large lift, and names that are meaningless or wrong have one near zero. No classifier has seen the photos, so even
one photo a class is evidence.
"""

import numpy as np

# The mean and the standard deviation of the lift, as cosines in SigLIP's space.
_FITTING_LIFT = (0.045, 0.025)
_UNFITTING_LIFT = (-0.002, 0.008)
_PHOTO_STD = 0.014  # Of one photo's similarity to a name.
# The share of a list's names that fit, with its prior probability. Most lists are all words or all codes.
_FITTING_SHARES = np.array([0.001, 0.25, 0.5, 0.75, 0.97])
_SHARE_PRIORS = np.array([0.45, 0.03, 0.03, 0.04, 0.45])


def name_trust(class_means: np.ndarray, names: np.ndarray, surfaces: np.ndarray) -> np.ndarray:
    """Return, for each of two or more classes, the probability that its name fits it.

    Args:
        class_means: The mean embedding of each class's photos, as classes x dimensions.
        names: The embedding of each class's name, likewise.
        surfaces: How many different surfaces the photos of each class show.
    """
    classes = len(names)
    similarities = (class_means - class_means.mean(0)) @ (names - names.mean(0)).T
    lifts = np.diag(similarities) * classes / (classes - 1)
    noise_variance = _PHOTO_STD**2 / surfaces

    def log_density(mean: float, std: float) -> np.ndarray:
        variance = std**2 + noise_variance
        # A lift below zero is never a sign of a fitting name, however wide their distribution is.
        return -0.5 * ((np.maximum(lifts, _UNFITTING_LIFT[0]) - mean) ** 2 / variance + np.log(variance))

    # These are shares x classes.
    if_fitting = np.log(_FITTING_SHARES)[:, None] + log_density(*_FITTING_LIFT)
    if_unfitting = np.log1p(-_FITTING_SHARES)[:, None] + log_density(*_UNFITTING_LIFT)
    evidence = np.logaddexp(if_fitting, if_unfitting)
    log_posterior = np.log(_SHARE_PRIORS) + evidence.sum(1)
    posterior = np.exp(log_posterior - np.logaddexp.reduce(log_posterior))
    return np.where(lifts > 0, posterior @ np.exp(if_fitting - evidence), 0)
