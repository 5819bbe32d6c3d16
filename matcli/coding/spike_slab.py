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

# Each step of inference has two weights: on how well an atom fits the residual, and on the unit's present mean. With
# ones, a unit's target is its exact optimum. The early steps favour the units that lead, which halves the number of
# steps needed. The values were fitted to raise the bound.
Schedule = Sequence[tuple[float, float]]
SCHEDULE: Schedule = ((0.55, 1.45), (0.55, 1.45), (0.55, 1.4), (0.7, 1.2), (0.8, 1.15), (1.0, 1.0))
_HALF = np.float32(0.5)


def _entropy(h: Tensor) -> Tensor:
    """Return the entropy, in nats, of spikes that are on with probability `h`."""
    return -torch.xlogy(h, h) - torch.xlogy(1 - h, (1 - h).clamp(min=1e-30))


class SpikeSlab(NamedTuple):
    """The parameters of the model. A unit is an atom with its spike and its slab.

    Attributes:
        atoms: Atoms x features, with rows of length 1.
        bias: Each spike's prior log-odds of being on.
        mu: Each slab's mean.
        alpha: Each slab's precision.
        beta: The precision of the noise, as one number.
    """

    atoms: Tensor
    bias: Tensor
    mu: Tensor
    alpha: Tensor
    beta: Tensor

    def bound(self, patches: Tensor, h: Tensor, mean: Tensor) -> Tensor:
        """Return each patch's evidence lower bound in nats, given the patches x atoms results of `Inference`."""
        s = mean / h.clamp(min=1e-30)
        variance = 1 / (self.alpha + self.beta)
        error = (patches - mean @ self.atoms).square().sum(1) + (h * (s * s + variance) - mean * mean).sum(1)
        slabs = h * (1 + (self.alpha * variance).log() - self.alpha * ((s - self.mu).square() + variance)) / 2
        spikes = self.bias * h - functional.softplus(self.bias) + _entropy(h)
        log_likelihood = (patches.shape[1] * (self.beta / (2 * math.pi)).log() - self.beta * error) / 2
        return log_likelihood + (slabs + spikes).sum(1)


@register_jitable
def _target(fit: Any, mean: Any, unit: Any, beta: Any, weights: Any) -> tuple[Any, Any, tuple[Any, Any, Any]]:
    """Return the h and the mean that a unit moves towards, and three terms for the line search.

    The terms are the unit's own part of the bound at the target, the bound's slope along the move, and the square of
    the move. This runs both on tensors and, inside the kernel, on single numbers.
    """
    prior_pull, variance, log_odds = unit
    pull = weights[0] * fit + weights[1] * beta * mean + prior_pull
    slab = pull * variance
    h, peak = sigmoid_and_softplus(log_odds + slab * pull * _HALF)
    target_mean = h * slab
    move = target_mean - mean
    return h, target_mean, (peak - pull * target_mean, (fit + beta * mean + prior_pull) * move, move * move)


@summing_kernel
def _advance_and_retarget(
    buffer: np.ndarray,
    state: np.ndarray,
    step_sizes: np.ndarray,
    units: np.ndarray,
    beta: np.float32,
    weights: tuple[float, float],
    sums: np.ndarray,
) -> None:
    """Move each patch by its step size towards its targets, and find new ones. This is `Inference._step` in one pass.

    Args:
        buffer: Patches x atoms, as float32 or as the bits of bfloat16. The fits in it are replaced by the moves.
        state: 4 x patches x atoms, updated in place: h, the mean, and the target of each.
        step_sizes: How far each patch moves, from 0 to 1.
        units: 3 x atoms: each unit's pull from the prior, posterior variance and base log-odds.
        beta: The precision of the noise.
        weights: This step's item of the schedule.
        sums: 3 x patches, which receives the sums of `_target`'s terms.
    """
    pulls, variances, odds = units[0], units[1], units[2]
    for row in range(len(buffer)):
        fits = buffer[row]
        h, mean = state[0, row], state[1, row]
        target_h, target_mean = state[2, row], state[3, row]
        step_size = step_sizes[row]
        value = np.float32(0)
        slope = np.float32(0)
        square = np.float32(0)
        for i in range(len(fits)):
            h[i] += step_size * (target_h[i] - h[i])
        for i in range(len(fits)):
            mean[i] += step_size * (target_mean[i] - mean[i])
        for i in range(len(fits)):
            current = mean[i]
            spike, target, terms = _target(widened(fits[i]), current, (pulls[i], variances[i], odds[i]), beta, weights)
            target_h[i] = spike
            target_mean[i] = target
            fits[i] = narrowed(target - current, fits[i])
            value += terms[0]
            slope += terms[1]
            square += terms[2]
        sums[0, row] = value
        sums[1, row] = slope
        sums[2, row] = square


class Inference:
    """Variational inference, in which all the units of a patch are updated at once.

    Each step finds every unit's target, and moves the patch as far towards them as is sure to raise its bound. In h and
    the mean h * s, the bound is a quadratic in the means plus a concave term for each unit. Along a line, that gives a
    parabola below the bound, whose top sets the step size. A step costs two matrix products in `matmul_dtype`.
    """

    def __init__(self, model: SpikeSlab, matmul_dtype: torch.dtype, schedule: Schedule = SCHEDULE) -> None:
        atoms, bias, mu, alpha, beta = model
        precision = alpha + beta
        h = bias.sigmoid()
        log_odds = bias - alpha * mu * mu / 2 + (alpha / precision).log() / 2
        self.units = torch.stack([alpha * mu, 1 / precision, log_odds])
        self.start = torch.stack([h, h * mu, h, h * mu])  # The prior, as both the state and its target.
        self.start_value = (h * (log_odds - precision * mu * mu / 2) + _entropy(h)).sum()
        self.expected = (h * mu) @ atoms
        self.beta = float(beta)
        self.schedule = schedule
        self.synthesis = atoms.to(matmul_dtype)
        self.analysis = (beta * atoms).T.contiguous().to(matmul_dtype)

    def __call__(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected h and h * s, each as patches x atoms, for whitened patches x features."""
        state = self.start[:, None].repeat(1, len(patches), 1)
        residual = patches - self.expected
        value = self.start_value
        step_sizes = patches.new_zeros(len(patches))
        step = self._fused_step if patches.is_cpu and patches.dtype == torch.float32 else self._step
        for weights in self.schedule:
            fits = residual.to(self.analysis.dtype) @ self.analysis
            moves, (target_value, slope, square) = step(fits, state, step_sizes, weights)
            change = (moves @ self.synthesis).to(patches.dtype)
            curvature = self.beta * (torch.linalg.vecdot(change, change) - square)
            step_sizes = ((target_value - value + slope) / curvature.clamp(min=1e-6)).clamp(0, 1)
            residual = residual.addcmul_(change, step_sizes[:, None], value=-1)
            value = value.lerp(target_value, step_sizes)
        h, mean = state[:2].lerp_(state[2:], step_sizes[:, None])
        return h, mean

    def _step(self, fits: Tensor, state: Tensor, step_sizes: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        """Advance `state` and give it new targets. Return the moves to them, and the sums of `_target`'s terms."""
        state[:2].lerp_(state[2:], step_sizes[:, None])
        state[2], state[3], terms = _target(fits, state[1], self.units, self.beta, weights)
        return (state[3] - state[1]).to(fits.dtype), torch.stack([term.sum(1) for term in terms])

    def _fused_step(self, fits: Tensor, state: Tensor, step_sizes: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        """Do what `_step` does in one compiled loop, for float32 patches on a CPU."""
        sums = np.empty((3, len(fits)), np.float32)
        buffer = (fits.view(torch.uint16) if fits.dtype == torch.bfloat16 else fits).numpy()
        beta = np.float32(self.beta)
        pair = tuple(np.array(weights, np.float32))
        _advance_and_retarget(buffer, state.numpy(), step_sizes.numpy(), self.units.numpy(), beta, pair, sums)
        return fits, torch.from_numpy(sums)
