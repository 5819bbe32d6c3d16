"""SLIC's assignment step: each pixel goes to the nearest of the nine seeds around its cell.

A cell's pixels are first gathered into `points`, an array of features x pixels. The features are the row and the column
within the cell, and then the scaled bands. The loops are shaped so that numba vectorises them (SIMD), and their indices
are unsigned, which spares it a test for negative ones.
"""

import numpy as np

from matcli.imaging.slic.connectivity import NO_SEED, seed_code
from matcli.kernels import kernel

SPREAD = 100  # The values' range counts as this, like the lightness that SLIC's compactness was made for.
_MAX_SPREADS = 8  # Farther values are clipped, so that a hot pixel cannot drag its seed away.
_LANES = 16  # Loops run to a multiple of this, so that no pixel is left for slow scalar code.
_FUSED = 5  # Row, column and three bands are scored in one loop; further bands are added beforehand.
_CANDIDATES = 9  # The seeds of the 3 x 3 cells around a pixel, in reading order.
_OWN_CELL = 4  # The middle one of those.


@kernel
def _padded(count: int) -> int:
    """Return `count`, rounded up to a whole number of vectors."""
    return (count + _LANES - 1) // _LANES * _LANES


@kernel
def _gather(rows: np.ndarray, box: tuple, stride: int, scaling: tuple, points: np.ndarray) -> int:
    """Copy a cell's sampled pixels into the columns of `points`, and return their number.

    `box` is the cell's top and left in `rows`, the first sample's row and column within the cell, and the number of
    samples down and across. A pixel with nodata gets NaN as its row.
    """
    top, left, first_row, first_column, down, across = box
    centre, gain, _ = scaling
    limit = np.float32(SPREAD * _MAX_SPREADS)
    count = down * across
    for band in range(rows.shape[1]):
        point = np.uint64(0)
        for i in range(down):
            row, column = np.uint64(top + first_row + i * stride), np.uint64(left + first_column)
            for _ in range(across):
                points[2 + band, point] = rows[row, band, column]
                point += np.uint64(1)
                column += np.uint64(stride)
    for i in range(down):
        for block in range(0, across, 8):  # The excess is overwritten by the next row.
            for j in range(8):
                point = np.uint64(i * across + block + j)
                points[0, point] = np.float32(first_row + i * stride)
                points[1, point] = np.float32(first_column + block * stride) + np.float32(j) * np.float32(stride)
    for band in range(rows.shape[1]):
        middle = centre[band]
        line = np.uint64(2 + band)
        for index in range(_padded(count)):
            value = points[line, index]
            points[0, index] += value - value  # NaN unless the value is finite.
            points[line, index] = min(max((value - middle) * gain, -limit), limit)
    return count


@kernel
def _find_nearest(
    points: np.ndarray, count: int, candidates: np.ndarray, extra_scores: np.ndarray, nearest: np.ndarray
) -> None:
    """Fill `nearest` with the index of each point's nearest candidate seed.

    Without the term that all candidates share, a squared distance is linear in the point. Each row of `candidates`
    holds the slopes and then the constant. `extra_scores` is scratch space for the bands after the third.
    """
    features = len(points)
    padded = _padded(count)
    if features > _FUSED:
        for candidate in range(_CANDIDATES):
            for point in range(padded):
                extra_scores[candidate, point] = 0
            for feature in range(_FUSED, features):
                slope = candidates[candidate, feature]
                line = np.uint64(feature)
                for point in range(padded):
                    extra_scores[candidate, point] += slope * points[line, point]
    for point in range(padded):
        y, x = points[0, point], points[1, point]
        a, b, c = points[2, point], points[3, point], points[4, point]  # The first three bands.
        min_score = np.float32(np.inf)
        chosen = np.int32(_OWN_CELL)
        for candidate in range(_CANDIDATES):
            score = extra_scores[candidate, point] + candidates[candidate, features]
            score = score + candidates[candidate, 0] * y + candidates[candidate, 1] * x
            score = score + candidates[candidate, 2] * a + candidates[candidate, 3] * b + candidates[candidate, 4] * c
            chosen = np.int32(candidate) if score < min_score else chosen
            min_score = score if score < min_score else min_score
        nearest[point] = chosen


@kernel
def _add_up(points: np.ndarray, count: int, nearest: np.ndarray, cell_sums: np.ndarray) -> None:
    """Fill each candidate's row of `cell_sums` with the sums of its valid points' features, and then their number."""
    features = len(points)
    for candidate in range(_CANDIDATES):
        for feature in range(features + 1):
            cell_sums[candidate, feature] = 0
    for point in range(count):
        if points[0, point] == points[0, point]:
            chosen = np.uint32(nearest[point])
            for feature in range(_FUSED):
                cell_sums[chosen, feature] += points[feature, point]
            for feature in range(_FUSED, features):
                cell_sums[chosen, np.uint64(feature)] += points[np.uint64(feature), point]
            cell_sums[chosen, np.uint64(features)] += 1


@kernel
def assign_pixels(
    rows: np.ndarray,
    first_cell: int,
    last_cell: int,
    edges: tuple[np.ndarray, np.ndarray],
    seeds: np.ndarray,
    scaling: tuple,
    sampling: tuple[int, int, int],
    sums: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Find the seed of each sampled pixel in some rows of cells, and add the pixel to `sums` or write its code.

    A pixel with no seed in reach, as in the first pass, goes to the seed of its own cell.

    Args:
        rows: The pixels of those cells, as rows x bands x width with NaN for nodata.
        first_cell: The first row of cells.
        last_cell: The row of cells after the last.
        edges: The edges of all the cells, down and across, in pixels.
        seeds: Cell rows x cell columns x features, with NaN for a seed that has no place yet.
        scaling: Each band's centre, the gain of all the bands, and the weight of a distance of one pixel.
        sampling: The stride between sampled pixels, and the first one's row and column within a cell.
        sums: Each seed's sums of features and then its number of pixels, for these cells and a border of one cell.
        codes: Rows x width, which receives each pixel's `seed_code`. If it has no rows, `sums` is filled instead.
    """
    tops, lefts = edges
    cell_rows, cell_columns, features = seeds.shape
    stride = sampling[0]
    weight = scaling[2] * scaling[2]
    capacity = np.diff(tops).max() * np.diff(lefts).max() + _LANES
    points = np.zeros((features, capacity), np.float32)
    extra_scores = np.zeros((_CANDIDATES, capacity), np.float32)
    candidates = np.zeros((_CANDIDATES, features + 1), np.float32)
    cell_sums = np.empty((_CANDIDATES, features + 1))
    nearest = np.empty(capacity, np.int32)
    candidate_codes = np.empty(_CANDIDATES, np.uint8)
    for i in range(first_cell, last_cell):
        top = tops[i] - tops[first_cell]
        height = tops[i + 1] - tops[i]
        for j in range(cell_columns):
            left = lefts[j]
            width = lefts[j + 1] - lefts[j]
            first_row, first_column = min(sampling[1], height - 1), min(sampling[2], width - 1)
            down, across = (height - first_row - 1) // stride + 1, (width - first_column - 1) // stride + 1
            count = _gather(rows, (top, left, first_row, first_column, down, across), stride, scaling, points)
            for candidate in range(_CANDIDATES):
                m, n = i + candidate // 3 - 1, j + candidate % 3 - 1
                candidate_codes[candidate] = seed_code(m, n)
                constant = np.float32(np.nan)
                if 0 <= m < cell_rows and 0 <= n < cell_columns:
                    r, c = np.uint64(m), np.uint64(n)
                    # The seed's place, counted from this cell's corner.
                    y = seeds[r, c, 0] + np.float32(tops[r] - tops[i])
                    x = seeds[r, c, 1] + np.float32(lefts[c] - left)
                    candidates[candidate, 0] = -2 * weight * y
                    candidates[candidate, 1] = -2 * weight * x
                    constant = weight * (y * y + x * x)
                    for feature in range(2, features):
                        value = seeds[r, c, np.uint64(feature)]
                        candidates[candidate, np.uint64(feature)] = -value - value
                        constant += value * value
                candidates[candidate, np.uint64(features)] = constant
            _find_nearest(points, count, candidates, extra_scores, nearest)
            if len(codes):
                for row in range(height):
                    for column in range(width):
                        point = np.uint64(row * width + column)
                        code = candidate_codes[np.uint32(nearest[point])]
                        is_valid = points[0, point] == points[0, point]
                        codes[np.uint64(top + row), np.uint64(left + column)] = code if is_valid else NO_SEED
                continue
            _add_up(points, count, nearest, cell_sums)
            for candidate in range(_CANDIDATES):
                members = cell_sums[candidate, features]
                if members > 0:
                    m, n = i + candidate // 3 - 1, j + candidate % 3 - 1
                    # The places are counted from the corner of the seed's own cell again.
                    cell_sums[candidate, 0] -= members * (tops[m] - tops[i])
                    cell_sums[candidate, 1] -= members * (lefts[n] - left)
                    for feature in range(features + 1):
                        sums[np.uint64(m + 1 - first_cell), np.uint64(n + 1), feature] += cell_sums[candidate, feature]
