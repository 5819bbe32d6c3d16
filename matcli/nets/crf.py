"""Mean-field inference in a conditional random field (CRF) with a Potts cost, over a local window."""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

_STEPS = 5
# The neighbours of a pixel, as (rows down, columns across). They thin out with distance.
_OFFSETS = [(down, across) for down, across in product((-6, -3, -1, 0, 1, 3, 6), repeat=2) if down or across]
_SPATIAL_SIGMA = 5.0  # In pixels.
_COLOUR_SIGMA = 0.4  # In standard deviations of the training imagery.
_APPEARANCE_WEIGHT = 6.0  # Of the kernel that links near pixels of similar colour.
_SMOOTHNESS_WEIGHT = 1.0  # Of the kernel that links near pixels of any colour.
_RADIUS = max(max(offset) for offset in _OFFSETS)
REACH = _STEPS * _RADIUS  # How far, in pixels, one pixel can affect another.


def refine(probabilities: Tensor, guide: Tensor) -> Tensor:
    """Return class probabilities that are smoothed within regions of similar colour.

    Args:
        probabilities: Classes x height x width. The result has the same shape.
        guide: Standardised imagery as bands x height x width, with NaN where nothing is seen.
    """
    weights = _pairwise_weights(guide)
    unary = probabilities.clamp(min=1e-4).log()
    for _ in range(_STEPS):
        logits = unary.clone()
        for weight, neighbour in zip(weights, _neighbours(probabilities, fill=0), strict=True):
            logits.addcmul_(neighbour, weight)
        probabilities = logits.softmax(0)
    return probabilities


def _pairwise_weights(guide: Tensor) -> list[Tensor]:
    """Return, for each offset, how strongly each pixel is linked to that neighbour, as height x width."""
    spatial_kernel = [math.exp(-(down**2 + across**2) / (2 * _SPATIAL_SIGMA**2)) for down, across in _OFFSETS]
    weights = []
    for spatial, neighbour in zip(spatial_kernel, _neighbours(guide, fill=math.nan), strict=True):
        similarity = torch.exp((guide - neighbour).square().mean(0) / (-2 * _COLOUR_SIGMA**2))
        weight = (_APPEARANCE_WEIGHT * similarity + _SMOOTHNESS_WEIGHT) * (spatial / sum(spatial_kernel))
        weights.append(weight.nan_to_num(0))
    return weights


def _neighbours(maps: Tensor, fill: float) -> list[Tensor]:
    """Return channels x height x width maps shifted by each offset, with `fill` beyond their edges."""
    height, width = maps.shape[1:]
    padded = functional.pad(maps, (_RADIUS,) * 4, value=fill)
    return [padded[:, _RADIUS + down :, _RADIUS + across :][:, :height, :width] for down, across in _OFFSETS]
