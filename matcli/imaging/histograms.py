"""Angular luminance histograms (thesis 4.3.1): per superpixel, over every valid observation in every view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcli.io.bands import common_name
from matcli.kernels import kernel

VISIBLE_BANDS = frozenset({"pan", "coastal", "blue", "green", "yellow", "red"})
DEFAULT_BINS = 16
# For each kind of units: the range of the coarse bins, and that of the fine bins, where most surfaces lie.
DEFAULT_RANGES = {"reflectance": ((0.0, 1.0), (0.03, 0.27)), "8-bit": ((0.0, 256.0), (48.0, 208.0))}
# For any other units, those ranges lie between these quantiles of the data, so that a few wild values move neither.
_COARSE_QUANTILES = (0.005, 0.995)
_FINE_QUANTILES = (0.1, 0.9)


@dataclass(frozen=True)
class Bins:
    """The edges of a histogram's two sets of bins. A bin holds its lower edge, and the last one holds both its edges.

    Attributes:
        coarse: A float array of rising edges, one more than there are bins, in the views' units. Values beyond the
            edges count in the first or the last bin.
        fine: The same for the fine bins, which leave out the values beyond their edges.
    """

    coarse: np.ndarray
    fine: np.ndarray

    @property
    def count(self) -> int:
        """The number of coarse and fine bins together."""
        return len(self.coarse) + len(self.fine) - 2


def ranges_of(luminances: np.ndarray) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the ranges of the coarse bins and of the fine bins, in round numbers, from a sample of finite values."""
    coarse, fine = (np.quantile(luminances, levels).tolist() for levels in (_COARSE_QUANTILES, _FINE_QUANTILES))
    return _rounded_outwards(*coarse), _rounded_outwards(*(fine if fine[0] < fine[1] else coarse))


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """Return a range with its ends rounded outwards at the third digit of its length. An empty one is widened."""
    if low == high:
        margin = abs(low) / 2 or 1
        return _rounded_outwards(low - margin, high + margin)
    decimals = 2 - math.floor(math.log10(high - low))
    step = 10.0**-decimals
    return round(math.floor(low / step) * step, decimals), round(math.ceil(high / step) * step, decimals)


def luminance_bands(names: Sequence[str]) -> list[int]:
    """Return the indices of the visible bands, or of all the bands if none has the name of a visible one."""
    return [index for index, name in enumerate(names) if common_name(name) in VISIBLE_BANDS] or list(range(len(names)))


def angular_histograms(views: Sequence[np.ndarray], segments: np.ndarray, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Return each superpixel's histogram of luminance over all the views.

    An observation is one pixel of one view that is valid in all bands. Its luminance is the mean of those bands.

    Args:
        views: Aligned views, each bands x height x width with NaN for nodata. Give only the bands to be averaged.
        segments: Height x width integer superpixel ids from 1, with 0 for nodata, as `slic` returns them.
        bins: The edges of the bins, in the views' units.

    Returns:
        `hist` and `count`, each with a row for every id from 0 to the highest. `hist` is ids x `bins.count` float32:
        the share of the superpixel's observations in each coarse bin, and then in each fine bin. `count` is the
        number of its observations, as int64. Row 0 is all zeros.
    """
    counts = np.zeros((int(segments.max()) + 1, bins.count), np.uint32)
    for view in views:
        add_view(view, np.nan, segments, bins.coarse, bins.fine, counts)
    return normalised(counts, bins)


def normalised(counts: np.ndarray, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Return the `hist` and `count` of `angular_histograms` from ids x bins `counts`, whose row 0 is cleared."""
    counts[0] = 0  # Id 0 is nodata.
    observations = counts[:, : len(bins.coarse) - 1].sum(1, dtype=np.int64)
    return np.divide(counts, np.maximum(observations, 1)[:, None], dtype=np.float32), observations


@kernel
def _bin(value: float, edges: np.ndarray, density: float) -> np.uint64:
    """Return the bin of a value, clamped to the ends. `density`, the mean bins per unit, gives the first guess."""
    last = np.uint64(len(edges) - 2)
    one = np.uint64(1)
    index = np.uint64(np.int32(min(max((value - edges[0]) * density, 0.0), len(edges) - 2.0)))
    while value < edges[index] and index > 0:
        index -= one
    while value >= edges[index + one] and index < last:
        index += one
    return index


@kernel
def add_view(
    view: np.ndarray, nodata: float, rows: np.ndarray, coarse: np.ndarray, fine: np.ndarray, counts: np.ndarray
) -> None:
    """Add the luminance of each pixel that is valid in all bands to `counts`.

    Args:
        view: Bands x height x width, in which NaN and `nodata` are missing.
        nodata: The view's nodata value.
        rows: Height x width: the row of `counts` that each pixel belongs to.
        coarse: The edges of the coarse bins.
        fine: The edges of the fine bins.
        counts: Rows x bins, with the coarse bins first.
    """
    bands, height, width = view.shape
    coarse_density = (len(coarse) - 1) / (coarse[-1] - coarse[0])
    fine_density = (len(fine) - 1) / (fine[-1] - fine[0])
    first_fine = np.uint64(len(coarse) - 1)
    lowest = fine[0]
    highest = fine[-1]
    luminance = np.empty(width)
    for y in range(height):
        luminance[:] = 0
        for band in range(bands):
            line = view[band, y]
            for x in range(width):
                luminance[x] += np.nan if line[x] == nodata else line[x]
        for x in range(width):
            luminance[x] /= bands
        for x in range(width):
            value = luminance[x]
            row = np.uint64(rows[y, x])
            if value - value == 0:  # It is finite.
                counts[row, _bin(value, coarse, coarse_density)] += 1
                if lowest <= value <= highest:
                    counts[row, first_fine + _bin(value, fine, fine_density)] += 1
