"""SLIC's inner loop: each cell's pixels are gathered into short vectors, for which the nine seeds around it compete."""

import numpy as np

from matcli.imaging.slic.connectivity import NO_SEED, seed_code
from matcli.kernels import kernel

SPREAD = 100  # The values' range counts as this, like the lightness that SLIC's compactness was made for.
_MAX_SPREADS = 8  # Farther values are clipped, so that a hot pixel cannot drag its seed away.
_LANES = 16  # Loops run to a multiple of this, so that no pixel is left for slow scalar code.
_FUSED = 5  # Row, column and three bands are scored in one loop; further bands are added beforehand.
_RIVALS, _OWN = 9, 4


@kernel
def _gather(rows: np.ndarray, box: tuple, stride: int, scaling: tuple, points: np.ndarray) -> int:
    """A cell's sampled pixels as the columns of `points`. Returns their number; a missing pixel's row is NaN."""
    top, left, first_row, first_column, down, across = box
    centre, gain, _ = scaling
    limit, count = np.float32(SPREAD * _MAX_SPREADS), down * across
    for band in range(rows.shape[1]):
        point = np.uint64(0)
        for i in range(down):
            row, column = np.uint64(top + first_row + i * stride), np.uint64(left + first_column)
            for _ in range(across):
                points[2 + band, point] = rows[row, band, column]
                point, column = point + np.uint64(1), column + np.uint64(stride)
    for i in range(down):
        for block in range(0, across, 8):  # The excess is overwritten by the next row.
            for j in range(8):
                point = np.uint64(i * across + block + j)
                points[0, point] = np.float32(first_row + i * stride)
                points[1, point] = np.float32(first_column + block * stride) + np.float32(j) * np.float32(stride)
    for band in range(rows.shape[1]):
        middle, line = centre[band], np.uint64(2 + band)
        for index in range(-(-count // _LANES) * _LANES):
            value = points[line, index]
            points[0, index] += value - value  # NaN unless the value is finite.
            points[line, index] = min(max((value - middle) * gain, -limit), limit)
    return count


@kernel
def _compete(points: np.ndarray, count: int, rivals: np.ndarray, extra: np.ndarray, best: np.ndarray) -> None:
    """Each point's nearest rival. Less what is the same for all rivals, a squared distance is linear in the point:
    `rivals` holds the slopes, and last the constant."""
    features, padded = len(points), -(-count // _LANES) * _LANES
    if features > _FUSED:
        for mark in range(_RIVALS):
            for point in range(padded):
                extra[mark, point] = 0
            for feature in range(_FUSED, features):
                slope, line = rivals[mark, feature], np.uint64(feature)
                for point in range(padded):
                    extra[mark, point] += slope * points[line, point]
    for point in range(padded):
        y, x, a, b, c = points[0, point], points[1, point], points[2, point], points[3, point], points[4, point]
        least, chosen = np.float32(np.inf), np.int32(_OWN)
        for mark in range(_RIVALS):
            score = extra[mark, point] + rivals[mark, features] + rivals[mark, 0] * y + rivals[mark, 1] * x
            score = score + rivals[mark, 2] * a + rivals[mark, 3] * b + rivals[mark, 4] * c
            chosen = np.int32(mark) if score < least else chosen
            least = score if score < least else least
        best[point] = chosen


@kernel
def _add_up(points: np.ndarray, count: int, best: np.ndarray, local: np.ndarray) -> None:
    """For each rival, the sum of its points' features and then their number."""
    features = len(points)
    for mark in range(_RIVALS):
        for feature in range(features + 1):
            local[mark, feature] = 0
    for point in range(count):
        if points[0, point] == points[0, point]:
            chosen = np.uint32(best[point])
            for feature in range(_FUSED):
                local[chosen, feature] += points[feature, point]
            for feature in range(_FUSED, features):
                local[chosen, np.uint64(feature)] += points[np.uint64(feature), point]
            local[chosen, np.uint64(features)] += 1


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
    """Find each sampled pixel's seed. Write its code if `codes` has rows; otherwise add the pixel to `sums`.

    `sums` has a border of one cell. A pixel with no seed in reach, as in the first pass, goes to its own cell.
    """
    tops, lefts = edges
    cell_rows, cell_columns, features = seeds.shape
    stride, weight = sampling[0], scaling[2] * scaling[2]
    room = np.diff(tops).max() * np.diff(lefts).max() + _LANES
    points, extra = np.zeros((features, room), np.float32), np.zeros((_RIVALS, room), np.float32)
    rivals, local = np.zeros((_RIVALS, features + 1), np.float32), np.empty((_RIVALS, features + 1))
    best, marks = np.empty(room, np.int32), np.empty(_RIVALS, np.uint8)
    for i in range(first_cell, last_cell):
        top, height = tops[i] - tops[first_cell], tops[i + 1] - tops[i]
        for j in range(cell_columns):
            left, width = lefts[j], lefts[j + 1] - lefts[j]
            first_row, first_column = min(sampling[1], height - 1), min(sampling[2], width - 1)
            down, across = (height - first_row - 1) // stride + 1, (width - first_column - 1) // stride + 1
            count = _gather(rows, (top, left, first_row, first_column, down, across), stride, scaling, points)
            for mark in range(_RIVALS):
                m, n = i + mark // 3 - 1, j + mark % 3 - 1
                marks[mark], constant = seed_code(m, n), np.float32(np.nan)
                if 0 <= m < cell_rows and 0 <= n < cell_columns:
                    r, c = np.uint64(m), np.uint64(n)
                    y, x = seeds[r, c, 0] + np.float32(tops[r] - tops[i]), seeds[r, c, 1] + np.float32(lefts[c] - left)
                    rivals[mark, 0], rivals[mark, 1] = -2 * weight * y, -2 * weight * x
                    constant = weight * (y * y + x * x)
                    for feature in range(2, features):
                        value = seeds[r, c, np.uint64(feature)]
                        rivals[mark, np.uint64(feature)], constant = -value - value, constant + value * value
                rivals[mark, np.uint64(features)] = constant
            _compete(points, count, rivals, extra, best)
            if len(codes):
                for row in range(height):
                    for column in range(width):
                        point = np.uint64(row * width + column)
                        code = marks[np.uint32(best[point])]
                        is_valid = points[0, point] == points[0, point]
                        codes[np.uint64(top + row), np.uint64(left + column)] = code if is_valid else NO_SEED
                continue
            _add_up(points, count, best, local)
            for mark in range(_RIVALS):
                members = local[mark, features]
                if members > 0:
                    m, n = i + mark // 3 - 1, j + mark % 3 - 1
                    local[mark, 0] -= members * (tops[m] - tops[i])
                    local[mark, 1] -= members * (lefts[n] - left)
                    for feature in range(features + 1):
                        sums[np.uint64(m + 1 - first_cell), np.uint64(n + 1), feature] += local[mark, feature]
