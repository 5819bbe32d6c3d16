"""Spike-and-slab sparse coding (Goodfellow, Courville and Bengio): the model, its bound, and variational inference.

A patch is `(h * s) @ atoms` plus noise of precision `beta`. Spike h_i is on with probability sigmoid(bias_i), and slab
s_i is then normal with mean `mu_i` and precision `alpha_i`. Inference gives the expected h and h * s.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn import functional

from matcli.coding.scalars import narrowed, sigmoid_and_softplus, widened
from matcli.kernels import summing_kernel

# A step's weights on how well an atom fits the residual, and on the unit's present mean. With ones, a unit aims at its
# exact optimum; the early steps favour the units that lead, which halves the steps needed. Fitted to raise the bound.
Schedule = Sequence[tuple[float, float]]
SCHEDULE: Schedule = ((0.55, 1.45), (0.55, 1.45), (0.55, 1.4), (0.7, 1.2), (0.8, 1.15), (1.0, 1.0))
_HALF = np.float32(0.5)


def _entropy(h: Tensor) -> Tensor:
    return -torch.xlogy(h, h) - torch.xlogy(1 - h, (1 - h).clamp(min=1e-30))


class SpikeSlab(NamedTuple):
    atoms: Tensor  # Unit rows.
    bias: Tensor
    mu: Tensor
    alpha: Tensor
    beta: Tensor  # One number.

    def bound(self, patches: Tensor, h: Tensor, mean: Tensor) -> Tensor:
        """Each patch's evidence lower bound, in nats."""
        s, variance = mean / h.clamp(min=1e-30), 1 / (self.alpha + self.beta)
        error = (patches - mean @ self.atoms).square().sum(1) + (h * (s * s + variance) - mean * mean).sum(1)
        slabs = h * (1 + (self.alpha * variance).log() - self.alpha * ((s - self.mu).square() + variance)) / 2
        spikes = self.bias * h - functional.softplus(self.bias) + _entropy(h)
        return (patches.shape[1] * (self.beta / (2 * math.pi)).log() - self.beta * error) / 2 + (slabs + spikes).sum(1)


@register_jitable
def _best(fit: Any, mean: Any, unit: Any, beta: Any, weights: Any) -> tuple[Any, Any, tuple[Any, Any, Any]]:
    """The h and mean that a unit aims at. Tensors and the kernel both go through here.

    The last three are the unit's own share of the bound there, and the slope and the square of its move.
    """
    prior_pull, variance, log_odds = unit
    pull = weights[0] * fit + weights[1] * beta * mean + prior_pull
    slab = pull * variance
    h, peak = sigmoid_and_softplus(log_odds + slab * pull * _HALF)
    best = h * slab
    move = best - mean
    return h, best, (peak - pull * best, (fit + beta * mean + prior_pull) * move, move * move)


@summing_kernel
def _advance_and_aim(
    buffer: np.ndarray,
    state: np.ndarray,
    shares: np.ndarray,
    units: np.ndarray,
    beta: float,
    weights: tuple[float, float],
    sums: np.ndarray,
) -> None:
    """Move each patch by its share towards its last aim, and take aim again. `buffer` turns from fits into moves."""
    pulls, variances, odds = units[0], units[1], units[2]
    for row in range(len(buffer)):
        fits, h, mean, best_h, best_mean = buffer[row], state[0, row], state[1, row], state[2, row], state[3, row]
        share, value, slope, square = shares[row], np.float32(0), np.float32(0), np.float32(0)
        for i in range(len(fits)):
            h[i] += share * (best_h[i] - h[i])
        for i in range(len(fits)):
            mean[i] += share * (best_mean[i] - mean[i])
        for i in range(len(fits)):
            own = mean[i]
            spike, aim, terms = _best(widened(fits[i]), own, (pulls[i], variances[i], odds[i]), beta, weights)
            best_h[i], best_mean[i], fits[i] = spike, aim, narrowed(aim - own, fits[i])
            value, slope, square = value + terms[0], slope + terms[1], square + terms[2]
        sums[0, row], sums[1, row], sums[2, row] = value, slope, square


class Inference:
    """All units take aim at once, and each patch goes the share of the way that is sure to raise its bound.

    In h and the mean h * s, the bound is a quadratic in the means plus a concave term for each unit. Along a line
    that gives a parabola below it, whose top sets the share. A step costs two matrix products, of type `products`.
    """

    def __init__(self, model: SpikeSlab, products: torch.dtype, schedule: Schedule = SCHEDULE) -> None:
        atoms, bias, mu, alpha, beta = model
        precision, h = alpha + beta, bias.sigmoid()
        log_odds = bias - alpha * mu * mu / 2 + (alpha / precision).log() / 2
        self.units, self.start = torch.stack([alpha * mu, 1 / precision, log_odds]), torch.stack([h, h * mu] * 2)
        self.start_value = (h * (log_odds - precision * mu * mu / 2) + _entropy(h)).sum()
        self.expected, self.beta, self.schedule = (h * mu) @ atoms, float(beta), schedule
        self.synthesis, self.analysis = atoms.to(products), (beta * atoms).T.contiguous().to(products)

    def __call__(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """h and the mean h * s, for whitened patches."""
        state = self.start[:, None].repeat(1, len(patches), 1)
        residual, value, shares = patches - self.expected, self.start_value, patches.new_zeros(len(patches))
        aim = self._aim_fused if patches.is_cpu and patches.dtype == torch.float32 else self._aim
        for weights in self.schedule:
            fits = residual.to(self.analysis.dtype) @ self.analysis
            moves, (best_value, slope, square) = aim(fits, state, shares, weights)
            change = (moves @ self.synthesis).to(patches.dtype)
            curvature = self.beta * (torch.linalg.vecdot(change, change) - square)
            shares = ((best_value - value + slope) / curvature.clamp(min=1e-6)).clamp(0, 1)
            residual, value = residual.addcmul_(change, shares[:, None], value=-1), value.lerp(best_value, shares)
        h, mean = state[:2].lerp_(state[2:], shares[:, None])
        return h, mean

    def _aim(self, fits: Tensor, state: Tensor, shares: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        state[:2].lerp_(state[2:], shares[:, None])
        state[2], state[3], terms = _best(fits, state[1], self.units, self.beta, weights)
        return (state[3] - state[1]).to(fits.dtype), torch.stack([term.sum(1) for term in terms])

    def _aim_fused(self, fits: Tensor, state: Tensor, shares: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        sums = np.empty((3, len(fits)), np.float32)
        buffer = (fits.view(torch.uint16) if fits.dtype == torch.bfloat16 else fits).numpy()
        beta, *pair = np.array([self.beta, *weights], np.float32)
        _advance_and_aim(buffer, state.numpy(), shares.numpy(), self.units.numpy(), beta, (pair[0], pair[1]), sums)
        return fits, torch.from_numpy(sums)
