"""Mean-field inference in a conditional random field with a Potts cost, over a local window."""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

_STEPS = 5
_OFFSETS = [(down, across) for down, across in product((-6, -3, -1, 0, 1, 3, 6), repeat=2) if down or across]
_SPATIAL_SIGMA = 5.0
_COLOUR_SIGMA = 0.4  # In standard deviations of the training imagery.
_APPEARANCE_WEIGHT, _SMOOTHNESS_WEIGHT = 6.0, 1.0
_RADIUS = max(max(offset) for offset in _OFFSETS)
REACH = _STEPS * _RADIUS


def refine(probabilities: Tensor, guide: Tensor) -> Tensor:
    """`probabilities` are classes x height x width; `guide` is standardised bands, with NaN where nothing is seen."""
    height, width = guide.shape[1:]

    def shifted(maps: Tensor, fill: float) -> list[Tensor]:
        padded = functional.pad(maps, (_RADIUS,) * 4, value=fill)
        return [padded[:, _RADIUS + dy :, _RADIUS + dx :][:, :height, :width] for dy, dx in _OFFSETS]

    nearness = [math.exp(-(dy * dy + dx * dx) / (2 * _SPATIAL_SIGMA**2)) for dy, dx in _OFFSETS]
    weights = []
    for near, other in zip(nearness, shifted(guide, math.nan), strict=True):
        likeness = torch.exp((guide - other).square().mean(0) / (-2 * _COLOUR_SIGMA**2))
        weights.append(((_APPEARANCE_WEIGHT * likeness + _SMOOTHNESS_WEIGHT) * (near / sum(nearness))).nan_to_num(0))
    unary = probabilities.clamp(min=1e-4).log()
    for _ in range(_STEPS):
        energy = unary.clone()
        for weight, other in zip(weights, shifted(probabilities, 0), strict=True):
            energy.addcmul_(other, weight)
        probabilities = energy.softmax(0)
    return probabilities
