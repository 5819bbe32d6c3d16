"""A summary of a pixel's spectra across the views, in which neither their order nor their number matters."""

import numpy as np

from matcli.kernels import kernel

QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])  # The quantiles that are kept of each band.


def spectra_across_views(views: np.ndarray) -> np.ndarray:
    """Return each band's quantiles over the views, as pixels x bands x `QUANTILES` float32.

    `views` is views x bands x pixels, with NaN for nodata. The result is NaN where no view is valid.
    """
    result = np.empty((views.shape[2], views.shape[1], len(QUANTILES)), np.float32)
    _quantiles(np.ascontiguousarray(views, np.float32), QUANTILES, result)
    return result


@kernel
def _quantiles(views: np.ndarray, levels: np.ndarray, result: np.ndarray) -> None:
    """Fill `result` as `np.nanquantile` would over the views, by an insertion sort of each pixel's few values."""
    ordered = np.empty(len(views) + 1, np.float32)
    for band in range(views.shape[1]):
        for pixel in range(views.shape[2]):
            count = 0
            for view in range(len(views)):
                value = views[view, band, pixel]
                if value - value == 0:  # It is finite.
                    place = count
                    while place and ordered[place - 1] > value:
                        ordered[place] = ordered[place - 1]
                        place -= 1
                    ordered[place] = value
                    count += 1
            ordered[count] = ordered[count - 1] if count else np.nan
            for level in range(len(levels)):
                position = levels[level] * max(count - 1, 0)
                low = int(position)
                high = min(low + 1, count)
                result[pixel, band, level] = ordered[low] + (position - low) * (ordered[high] - ordered[low])
