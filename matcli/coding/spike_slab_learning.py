"""Variational EM for spike-and-slab coding, one batch of patches a round."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from matcli.coding.blocks import strongest_rows, sum_blocks
from matcli.coding.spike_slab import Inference, SpikeSlab
from matcli.errors import InputError
from matcli.progress import log, track

_BATCH = 3072
_RATE = 0.5  # The share of the way to its closed form that a parameter moves. Atoms overlap, so all of it overshoots.
_BIASES = (-7.0, 0.0)
_PRECISIONS = (1e-3, 1e3)
_MIN_NOISE = 0.07  # A variance. With less, so many atoms compete that inference needs more steps.
_DEAD = 0.2  # Of the median atom's use.
_REVIVAL_ROUNDS = 10
_REPORTS = 5
_BOUND_PATCHES = 512


def learn_spike_slab(patches: Tensor, count: int, products: torch.dtype) -> SpikeSlab:
    """`count` atoms for whitened `patches`, which come in random order."""
    ones = patches.new_ones(count)
    model = SpikeSlab(strongest_rows(patches, count), -4 * ones, 0 * ones, ones, 3 * ones[0])
    batches = patches.split(_BATCH) * math.ceil(60 * _BATCH / len(patches))
    watched, use = patches[-_BOUND_PATCHES:], 0 * ones
    first = _report(model, watched, products)[0]
    for number, batch in enumerate(track(batches, "learning the dictionary", len(batches)), 1):
        sums = [total / len(batch) for total in sum_blocks(partial(_sums, Inference(model, products)), batch)]
        model = _maximised(model, _RATE * min(1, 3 * (1 - (number - 1) / len(batches))), *sums)
        use += sums[2]
        if number % _REVIVAL_ROUNDS == 0 and number < len(batches) * 0.7:
            model, use = _revived(model, use < _DEAD * use.median(), batch, products), 0 * ones
        if number % math.ceil(len(batches) / _REPORTS) == 0 or number == len(batches):
            bound, active = _report(model, watched, products)
            log.info(f"round {number} of {len(batches)}: bound {bound:.1f} nats a patch; {active:.1f} atoms active")
            if not bound > first - patches.shape[1]:
                raise InputError(
                    f"learning diverged: the bound fell from {first:.1f} to {bound:.1f}; use fewer --atoms"
                )
    return model


def _report(model: SpikeSlab, patches: Tensor, products: torch.dtype) -> tuple[float, float]:
    h, mean = Inference(model, products)(patches)
    return float(model.bound(patches, h, mean).mean()), float(h.sum(1).mean())


def _sums(infer: Inference, patches: Tensor) -> tuple[Tensor, ...]:
    h, mean = infer(patches)
    rounded, squares = mean.to(infer.synthesis.dtype), mean.square()
    residual = patches - rounded @ infer.synthesis
    gradient = (rounded.T @ residual.to(rounded.dtype)).float()
    return (
        gradient,
        residual.square().sum(),
        h.sum(0),
        mean.sum(0),
        (squares / h.clamp(min=1e-30)).sum(0),
        squares.sum(0),
    )


def _maximised(
    model: SpikeSlab, rate: float, gradient: Tensor, error: Tensor, h: Tensor, hs: Tensor, hss: Tensor, squares: Tensor
) -> SpikeSlab:
    """The arguments are `_sums` as means."""
    h = h.clamp(min=1e-8)
    power = hss + h / (model.alpha + model.beta)
    atoms = functional.normalize(model.atoms + rate * gradient / power[:, None])
    spread = (power - 2 * model.mu * hs) / h + model.mu.square()
    noise = (error + (power - squares).sum()) / gradient.shape[1]
    return SpikeSlab(
        atoms,
        model.bias.sigmoid().lerp(h, rate).logit().clamp(*_BIASES),
        model.mu.lerp(hs / h, rate),
        1 / (1 / model.alpha).lerp(spread, rate).clamp(*_PRECISIONS),
        1 / (1 / model.beta).lerp(noise, rate).clamp(min=_MIN_NOISE),
    )


def _revived(model: SpikeSlab, is_dead: Tensor, patches: Tensor, products: torch.dtype) -> SpikeSlab:
    """Dead atoms start again from what the model explains worst."""
    if not is_dead.any():
        return model
    mean = Inference(model, products)(patches)[1]
    atoms = model.atoms.clone()
    atoms[is_dead] = strongest_rows(patches - mean @ model.atoms, int(is_dead.sum()))
    bias, alpha = (values.masked_fill(is_dead, values.median()) for values in (model.bias, model.alpha))
    return SpikeSlab(atoms, bias, model.mu.masked_fill(is_dead, 0), alpha, model.beta)
