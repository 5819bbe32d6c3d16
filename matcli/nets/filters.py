"""Filters on stacks of planes, channels x height x width, that run on any device and can be traced to ONNX."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

_GAUSSIAN_RADIUS = 3  # In standard deviations.
_FILL_SIGMA = 2.0  # In pixels.
_EDGE_SIGMA = 0.35  # In the units of the guide.


def blur(planes: Tensor, sigma: float) -> Tensor:
    """Return the planes under a Gaussian blur of `sigma` pixels. Their edges are repeated outwards."""
    radius = math.ceil(_GAUSSIAN_RADIUS * sigma)
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float32, device=planes.device)
    channels = int(planes.shape[0])
    taps = (offsets.square() / (-2 * sigma**2)).softmax(0).repeat(channels, 1)
    padded = functional.pad(planes[None], (radius,) * 4, mode="replicate")
    down = functional.conv2d(padded, taps[:, None, :, None], groups=channels)
    return functional.conv2d(down, taps[:, None, None, :], groups=channels)[0]


def fill_holes(planes: Tensor, is_valid: Tensor) -> Tensor:
    """Give the pixels that are not valid (height x width) the mean of the valid ones nearby, or 0 if there are none.

    Without this, a blur would spread the holes that occlusion leaves into the pixels around them.
    """
    if is_valid.all():
        return planes
    sums = blur(torch.cat([torch.where(is_valid, planes, 0), is_valid[None].float()]), _FILL_SIGMA)
    return torch.where(is_valid, planes, sums[:-1] / sums[-1].clamp(min=1e-12))


def follow_edges(values: Tensor, guide: Tensor, steps: Sequence[int]) -> Tensor:
    """Average `values` among the nearby pixels whose `guide` is alike, so that their edges move to the guide's.

    This is an edge-avoiding à-trous filter: a wide joint bilateral filter, made of a few sparse passes. Each pass
    averages nine pixels that lie one of `steps` apart. Probabilities still add up to 1 afterwards.
    """
    height, width = values.shape[1:]
    for step in steps:
        padded_values = functional.pad(values[None], (step,) * 4, mode="replicate")[0]
        padded_guide = functional.pad(guide[None], (step,) * 4, mode="replicate")[0]
        total = values
        total_weight = torch.ones_like(guide[0])
        for top, left in product((0, step, 2 * step), repeat=2):
            if (top, left) != (step, step):
                neighbours = (slice(None), slice(top, top + height), slice(left, left + width))
                distance = (padded_guide[neighbours] - guide).square().sum(0)
                # The floor keeps the weights clear of subnormal numbers, on which a CPU is very slow.
                weight = (distance / (-2 * _EDGE_SIGMA**2)).clamp(min=-30).exp()
                total = total.addcmul(padded_values[neighbours], weight)
                total_weight = total_weight + weight
        values = total / total_weight
    return values
