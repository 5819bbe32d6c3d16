"""Cross-correlation in which strong frequencies count no more than others, as in phase correlation.

Plain correlation of a weave peaks at every period, and even with another piece of the same cloth. The whitened one
peaks only where the irregularities agree too. All images here are `detail`, with NaN for nodata.
"""

from itertools import product

import cv2
import numpy as np

from matcli.imaging.grey import sampled, transform_points

_TAPER = 16  # In pixels.
_STRETCHES = 1.04 ** np.arange(-5, 6)  # Tilting by 35 degrees foreshortens a surface by the largest of these.


def distinctness(base: np.ndarray, other: np.ndarray, matrix: np.ndarray) -> float:
    """Return the whitened correlation under a motion, in standard deviations of that at all other shifts."""
    rows, columns = np.mgrid[: base.shape[0], : base.shape[1]]
    warped = sampled(other, *transform_points(matrix, columns, rows).astype(np.float32))
    # A hard edge would cut both images' threads at the same place, and so pass for an irregularity that they share.
    is_shared = np.pad(np.isfinite(base + warped), 1).astype(np.uint8)
    taper = np.minimum(cv2.distanceTransform(is_shared, cv2.DIST_L2, 3)[1:-1, 1:-1] / _TAPER, 1)
    taper = np.square(np.sin(np.pi / 2 * taper))
    correlations = _correlations(base * taper, warped * taper, base.shape)
    within_a_pixel = np.ix_([-1, 0, 1], [-1, 0, 1])
    return float(correlations[within_a_pixel].max())


def foreshortened_guesses(base: np.ndarray, other: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the matrices of the best few motions that stretch the base across or down, and then shift it."""
    base_size = np.array(base.shape[::-1])
    shape = tuple(cv2.getOptimalDFTSize(max(sides) * 3 // 2) for sides in zip(base.shape, other.shape, strict=True))
    guesses = []
    for axis, stretch in product((0, 1), _STRETCHES):
        size = base_size.copy()
        size[axis] = round(stretch * size[axis])
        correlations = _correlations(cv2.resize(base, size.tolist()), other, shape)
        peak = np.array(np.unravel_index(correlations.argmax(), shape))
        shift = np.where(2 * peak > shape, peak - shape, peak)[::-1]  # Negative shifts wrap around.
        scales = size / base_size
        matrix = np.diag([*scales, 1])
        matrix[:2, 2] = shift + (scales - 1) / 2
        guesses.append((correlations.max(), matrix))
    return [matrix for _, matrix in sorted(guesses, key=lambda guess: -guess[0])[:count]]


def _correlations(first: np.ndarray, second: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the whitened correlation at each circular shift within `shape`, scaled to a standard deviation of 1."""
    spectra = [np.fft.rfft2(np.nan_to_num(image), shape) for image in (first, second)]
    cross = spectra[0].conj() * spectra[1]
    magnitudes = np.abs(cross)
    correlations = np.fft.irfft2(cross / (magnitudes + magnitudes.mean() + 1e-30), shape)
    return correlations / (correlations.std() + 1e-30)
