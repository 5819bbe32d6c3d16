"""Giving one set of images the band statistics of another (thesis 4.4.3)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.tiles import TILE, tiles

QUANTILES = np.linspace(0, 1, 1001)  # The quantiles that describe a band's histogram.
_MAX_SAMPLED_TILES = 36


def band_sample(raster: Raster, bands: Sequence[int], count: int) -> np.ndarray:
    """Return about `count` pixels spread evenly over a raster, as bands x pixels, without those that have nodata."""
    parts = list(tiles(raster.grid.shape))
    random = np.random.default_rng(0)
    chosen = np.sort(random.permutation(len(parts))[:_MAX_SAMPLED_TILES])
    share = max(count, TILE) / sum(parts[index].area for index in chosen)
    samples = []
    for index in chosen:
        values = raster.read_float(parts[index], bands).reshape(len(bands), -1)
        if share < 1:
            values = values[:, random.integers(values.shape[1], size=math.ceil(share * values.shape[1]))]
        samples.append(values[:, np.isfinite(values).all(0)])
    return np.concatenate(samples, axis=1)


@dataclass(frozen=True)
class BandStatistics:
    """Each band's float32 mean and standard deviation, and bands x `QUANTILES` quantiles, in the imagery's units."""

    mean: np.ndarray
    std: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, name: str) -> BandStatistics:
        """Return the statistics of a bands x pixels sample. `name` is what an error calls its file."""
        if not sample.size:
            raise InputError(f"{name}: has no valid pixel; check the stage that made it")
        mean = sample.mean(1, dtype=np.float64)
        std = sample.std(1, dtype=np.float64)
        std = np.where(std > 1e-6 * np.abs(mean), std, 1)  # A constant band stays constant.
        ranks = np.rint(QUANTILES * (sample.shape[1] - 1)).astype(int)
        return cls(mean.astype(np.float32), std.astype(np.float32), np.sort(sample, axis=1)[:, ranks])


def match_moments(pixels: np.ndarray, own: BandStatistics, wanted: BandStatistics) -> np.ndarray:
    """Return bands x height x width pixels with the `wanted` mean and deviation, not their `own` (Equation 4.5)."""
    gain = wanted.std / own.std
    return pixels * gain[:, None, None] + (wanted.mean - gain * own.mean)[:, None, None]


def match_histograms(pixels: np.ndarray, own: BandStatistics, wanted: BandStatistics) -> np.ndarray:
    """Return bands x height x width pixels with each value replaced by the `wanted` one of the same rank.

    Equal values share the middle of their ranks, and NaN stays NaN.
    """
    result = np.empty_like(pixels)
    for band, (own_quantiles, wanted_quantiles) in enumerate(zip(own.quantiles, wanted.quantiles, strict=True)):
        values, first, count = np.unique(own_quantiles, return_index=True, return_counts=True)
        middle_ranks = first + (count - 1) / 2
        replacements = np.interp(middle_ranks, range(len(wanted_quantiles)), wanted_quantiles)
        result[band] = np.interp(pixels[band], values, replacements)
    return np.where(np.isnan(pixels), pixels, result)
