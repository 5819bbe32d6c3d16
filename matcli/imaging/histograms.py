"""Angular luminance histograms (thesis 4.3.1): per superpixel, over every valid observation in every view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcli.io.bands import common_name
from matcli.kernels import kernel

VISIBLE_BANDS = frozenset({"pan", "coastal", "blue", "green", "yellow", "red"})
DEFAULT_BINS = 16
# By units: the whole range, and the part of it where most surfaces lie.
DEFAULT_RANGES = {"reflectance": ((0.0, 1.0), (0.03, 0.27)), "8-bit": ((0.0, 256.0), (48.0, 208.0))}


@dataclass(frozen=True)
class Bins:
    """Coarse bins clamp outliers; fine bins leave them out. A bin holds its lower edge, and the last one both."""

    coarse: np.ndarray
    fine: np.ndarray

    @property
    def count(self) -> int:
        return len(self.coarse) + len(self.fine) - 2


def luminance_bands(names: Sequence[str]) -> list[int]:
    """The visible bands, or all of them if none is named so."""
    return [index for index, name in enumerate(names) if common_name(name) in VISIBLE_BANDS] or list(range(len(names)))


def angular_histograms(views: Sequence[np.ndarray], segments: np.ndarray, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """`hist` and `count`, with a row for each segment id. A view is bands x height x width, with NaN for nodata."""
    counts = np.zeros((int(segments.max()) + 1, bins.count), np.uint32)
    for view in views:
        add_view(view, np.nan, segments, bins.coarse, bins.fine, counts)
    return normalised(counts, bins)


def normalised(counts: np.ndarray, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    counts[0] = 0  # Id 0 is nodata.
    observations = counts[:, : len(bins.coarse) - 1].sum(1, dtype=np.int64)
    return np.divide(counts, np.maximum(observations, 1)[:, None], dtype=np.float32), observations


@kernel
def _bin(value: float, edges: np.ndarray, density: float) -> np.uint64:
    """A guess from the mean bin width, and then the edges themselves decide."""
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
    """Count each pixel that is valid in all bands into its row of `counts`."""
    bands, height, width = view.shape
    coarse_density, fine_density = (len(coarse) - 1) / (coarse[-1] - coarse[0]), (len(fine) - 1) / (fine[-1] - fine[0])
    first_fine, lowest, highest = np.uint64(len(coarse) - 1), fine[0], fine[-1]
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
            value, row = luminance[x], np.uint64(rows[y, x])
            if value - value == 0:
                counts[row, _bin(value, coarse, coarse_density)] += 1
                if lowest <= value <= highest:
                    counts[row, first_fine + _bin(value, fine, fine_density)] += 1
