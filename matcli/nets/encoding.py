"""Orderless encodings of a set of local descriptors (thesis 3.3.1), as matrix products."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def descriptors(maps: Tensor) -> Tensor:
    """Batch x positions x channels."""
    return maps.flatten(2).transpose(1, 2)


def signed_root(values: Tensor) -> Tensor:
    """sign(x) sqrt|x|, with a finite gradient at zero."""
    return values * (values.abs() + 1e-6).rsqrt()


class Encoding(nn.Module):
    """Residuals to learned codewords, summed with soft weights: equations 3.1 and 3.3.

    The published start gives nearly all the weight to one codeword, since squared distances are of the order of
    `channels`. Otherwise the smoothing factors start equal, and are learned in units that keep the weights soft.
    """

    def __init__(self, channels: int, codewords: int, published: bool = False) -> None:
        super().__init__()
        bound = 1 / math.sqrt(codewords * channels)
        self.codewords = nn.Parameter(torch.empty(codewords, channels).uniform_(-bound, bound))
        self.smoothing = nn.Parameter(torch.rand(codewords) if published else torch.ones(codewords))
        self.unit = 1.0 if published else 16 / channels

    def forward(self, maps: Tensor) -> Tensor:
        """Batch x codewords x channels."""
        with torch.autocast(maps.device.type, enabled=False):  # The expanded square cancels too much for bf16.
            x, c = descriptors(maps).to(self.codewords.dtype), self.codewords
            distances = (x * x).sum(2, keepdim=True) - 2 * x @ c.T + (c * c).sum(1)
            weights = torch.softmax(-self.unit * self.smoothing * distances, dim=2).transpose(1, 2)
            return weights @ x - weights.sum(2, keepdim=True) * c


class FisherVector(nn.Module):
    """Improved Fisher vector of projected descriptors under a diagonal Gaussian mixture. Its buffers are fitted."""

    centre: Tensor
    projection: Tensor
    priors: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, channels: int, dimensions: int, components: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("projection", torch.zeros(channels, dimensions))
        self.register_buffer("priors", torch.ones(components) / components)
        self.register_buffer("means", torch.zeros(components, dimensions))
        self.register_buffer("variances", torch.ones(components, dimensions))

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            x = (descriptors(maps).to(self.centre.dtype) - self.centre) @ self.projection
            means, precisions = self.means, 1 / self.variances
            constant = self.priors.log() - (self.variances.log() + means * means * precisions).sum(1) / 2
            posterior = torch.softmax(x @ (means * precisions).T - (x * x) @ precisions.T / 2 + constant, dim=2)
            posterior = posterior.transpose(1, 2)
            mass, first, second = posterior.sum(2, keepdim=True), posterior @ x, posterior @ (x * x)
            by_mean = (first - mass * means) * precisions.sqrt()
            by_variance = ((second - 2 * first * means + mass * means * means) * precisions - mass) / math.sqrt(2)
            gradients = torch.cat([by_mean, by_variance], dim=2) * self.priors.rsqrt()[:, None]
            return functional.normalize(signed_root(gradients.flatten(1)), dim=1)
