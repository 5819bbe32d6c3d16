"""Spike-and-slab inference in plain torch, with the reference's 19 steps and reflection clipping."""

import torch

SPIKE_RATES = [0.1] * 8 + [0.2] * 3 + [0.3] * 3 + [0.4] * 5
SLAB_RATES = [0.7] + [0.1] * 18


def infer(model, patches):
    atoms, bias, mu, alpha, beta = model
    weighted = (beta * atoms).T.contiguous()
    data = patches @ weighted
    log_odds = bias + (alpha / (alpha + beta)).log() / 2
    h, s = bias.sigmoid().expand_as(data), mu.expand_as(data)

    def drive():
        mean = h * s
        return data - (mean @ atoms) @ weighted + beta * mean

    for spike_rate, slab_rate in zip(SPIKE_RATES, SLAB_RATES, strict=True):
        best = (alpha * mu + drive()) / (alpha + beta)
        best = torch.where((best * s < 0) & (best.abs() > 0.5 * s.abs()), -0.5 * s, best)
        s = s.lerp(best, slab_rate)
        h = h.lerp((log_odds + s * drive() - beta * s * s / 2 - alpha * (s - mu) ** 2 / 2).sigmoid(), spike_rate)
    return h, h * s
