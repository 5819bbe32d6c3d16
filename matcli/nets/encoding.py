"""Orderless encodings of a set of local descriptors (thesis 3.3.1), computed as matrix products."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def descriptors(maps: Tensor) -> Tensor:
    """Turn batch x channels x height x width into local descriptors, as batch x positions x channels."""
    return maps.flatten(2).transpose(1, 2)


def signed_root(values: Tensor) -> Tensor:
    """Return sign(x) sqrt(|x|) of each value, in a form that has a finite gradient at zero."""
    return values * (values.abs() + 1e-6).rsqrt()


class Encoding(nn.Module):
    """The texture encoding layer, which sums the residuals to learned codewords with soft weights.

    It follows equations 3.1 and 3.3 of the thesis. The `published` initialisation gives nearly all the weight to one
    codeword, since squared distances are of the order of `channels`. Otherwise the smoothing factors start equal, and
    are learned in a `unit` that keeps the weights soft.
    """

    def __init__(self, channels: int, codewords: int, published: bool = False) -> None:
        super().__init__()
        bound = 1 / math.sqrt(codewords * channels)
        self.codewords = nn.Parameter(torch.empty(codewords, channels).uniform_(-bound, bound))
        self.smoothing = nn.Parameter(torch.rand(codewords) if published else torch.ones(codewords))
        self.unit = 1.0 if published else 16 / channels

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x codewords x channels."""
        with torch.autocast(maps.device.type, enabled=False):  # The expanded square cancels too much for bf16.
            codewords = self.codewords
            x = descriptors(maps).to(codewords.dtype)
            # |x - c|^2 is expanded, so that no tensor of positions x codewords x channels is built.
            squared_distances = (x * x).sum(2, keepdim=True) - 2 * x @ codewords.T + (codewords * codewords).sum(1)
            weights = torch.softmax(-self.unit * self.smoothing * squared_distances, dim=2).transpose(1, 2)
            return weights @ x - weights.sum(2, keepdim=True) * codewords


class FisherVector(nn.Module):
    """The improved Fisher vector of projected descriptors under a diagonal Gaussian mixture.

    It has no trained parameters. `matcli.photo.fisher` fits its buffers.

    Attributes:
        centre: The mean descriptor, with a value for each channel.
        projection: The principal axes, as channels x dimensions.
        priors: The weight of each component of the mixture.
        means: Components x dimensions.
        variances: Components x dimensions.
    """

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
        """Turn batch x channels x height x width into unit vectors, as batch x (2 * components * dimensions)."""
        with torch.autocast(maps.device.type, enabled=False):
            x = (descriptors(maps).to(self.centre.dtype) - self.centre) @ self.projection
            means = self.means
            precisions = 1 / self.variances
            constant = self.priors.log() - (self.variances.log() + means * means * precisions).sum(1) / 2
            log_joint = x @ (means * precisions).T - (x * x) @ precisions.T / 2 + constant
            posterior = torch.softmax(log_joint, dim=2).transpose(1, 2)
            # The zeroth, first and second moments of the descriptors in each component.
            mass = posterior.sum(2, keepdim=True)
            first = posterior @ x
            second = posterior @ (x * x)
            by_mean = (first - mass * means) * precisions.sqrt()
            by_variance = ((second - 2 * first * means + mass * means * means) * precisions - mass) / math.sqrt(2)
            gradients = torch.cat([by_mean, by_variance], dim=2) * self.priors.rsqrt()[:, None]
            return functional.normalize(signed_root(gradients.flatten(1)), dim=1)
