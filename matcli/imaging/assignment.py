"""SLIC's inner loop: each cell's pixels are gathered into short vectors, for which the nine seeds around it compete."""

import numpy as np

from matcli.imaging.connectivity import NO_SEED, seed_code
from matcli.kernels import kernel

SPREAD = 100  # The values' range counts as this, like the lightness that SLIC's compactness was made for.
_MOST_SPREADS = 8  # Farther values are clipped, so that a hot pixel cannot drag its seed away.
_LANES = 8


@kernel
def _gather(rows: np.ndarray, scaling: tuple, sampling: tuple[int, int, int], points: np.ndarray) -> int:
    """A cell's sampled pixels as the columns of `points`. Returns their number; a missing pixel's row is NaN."""
    centre, gain, _ = scaling
    stride, down, across = sampling
    height, bands, width = rows.shape
    limit = np.float32(SPREAD * _MOST_SPREADS)
    down, across = min(down, height - 1), min(across, width - 1)
    count = np.uint64(0)
    for row in range(down, height, stride):
        for column in range(across, width, stride):
            points[0, count], points[1, count] = row, column
            count += np.uint64(1)
    for band in range(bands):
        line, index = points[2 + band], np.uint64(0)
        for row in range(down, height, stride):
            for column in range(across, width, stride):
                line[index] = rows[np.uint64(row), band, np.uint64(column)]
                index += np.uint64(1)
        place, middle = points[0], centre[band]
        for point in range(_LANES * ((int(count) + _LANES - 1) // _LANES)):
            value = line[point]
            place[point] += value - value  # NaN unless the value is finite.
            line[point] = min(max((value - middle) * gain, -limit), limit)
    return int(count)


@kernel
def _compete(
    points: np.ndarray, count: int, seed: np.ndarray, weight: float, mark: int, work: np.ndarray, best: np.ndarray
) -> None:
    """Give `mark` to the points that are nearer to `seed` than to any before. work[0] holds the least distances."""
    least, extra = work[0], work[1]
    if len(seed) > 5:
        extra[:count] = 0
        for feature in range(5, len(seed)):
            line, value = points[feature], seed[feature]
            for point in range(count):
                extra[point] += (line[point] - value) * (line[point] - value)
    ys, xs, first, second, third = points[0], points[1], points[2], points[3], points[4]
    y, x, a, b, c = seed[0], seed[1], seed[2], seed[3], seed[4]
    for point in range(count):
        dy, dx, da, db, dc = ys[point] - y, xs[point] - x, first[point] - a, second[point] - b, third[point] - c
        distance = weight * (dy * dy + dx * dx) + da * da + db * db + dc * dc + extra[point]
        is_nearer = distance < least[point]
        least[point] = distance if is_nearer else least[point]
        best[point] = np.int32(mark) if is_nearer else best[point]


@kernel
def _write_codes(places: np.ndarray, best: np.ndarray, marks: np.ndarray, codes: np.ndarray) -> None:
    point = np.uint64(0)
    for row in range(codes.shape[0]):
        for column in range(codes.shape[1]):
            code = marks[np.uint32(best[point])]
            codes[row, column] = code if places[point] == places[point] else NO_SEED
            point += np.uint64(1)


@kernel
def _add_up(points: np.ndarray, count: int, best: np.ndarray, local: np.ndarray) -> None:
    """For each mark, the sum of its points' features and then their number."""
    local[:] = 0
    features = len(points)
    for point in range(count):
        if points[0, point] == points[0, point]:
            chosen = np.uint32(best[point])
            for feature in range(features):
                local[chosen, feature] += points[feature, point]
            local[chosen, features] += 1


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
    room = np.diff(tops).max() * np.diff(lefts).max() + _LANES
    points, work, best = (
        np.zeros((features, room), np.float32),
        np.zeros((2, room), np.float32),
        np.empty(room, np.int32),
    )
    seed, local, marks = np.empty(features, np.float32), np.empty((9, features + 1)), np.empty(9, np.uint8)
    weight = scaling[2] * scaling[2]
    for i in range(first_cell, last_cell):
        top, bottom = tops[i] - tops[first_cell], tops[i + 1] - tops[first_cell]
        for j in range(cell_columns):
            left, right = lefts[j], lefts[j + 1]
            count = _gather(rows[top:bottom, :, left:right], scaling, sampling, points)
            padded = _LANES * ((count + _LANES - 1) // _LANES)
            for point in range(padded):
                work[0, point], best[point] = np.inf, 4
            for mark in range(9):
                m, n = i + mark // 3 - 1, j + mark % 3 - 1
                marks[mark] = seed_code(m, n)
                if 0 <= m < cell_rows and 0 <= n < cell_columns and seeds[m, n, 0] == seeds[m, n, 0]:
                    for feature in range(features):
                        seed[feature] = seeds[m, n, feature]
                    seed[0] += tops[m] - tops[i]
                    seed[1] += lefts[n] - left
                    _compete(points, padded, seed, weight, mark, work, best)
            if len(codes):
                _write_codes(points[0], best, marks, codes[top:bottom, left:right])
                continue
            _add_up(points, count, best, local)
            for mark in range(9):
                members = local[mark, features]
                if members > 0:
                    m, n = i + mark // 3 - 1, j + mark % 3 - 1
                    local[mark, 0] -= members * (tops[m] - tops[i])
                    local[mark, 1] -= members * (lefts[n] - left)
                    for feature in range(features + 1):
                        sums[m + 1 - first_cell, n + 1, feature] += local[mark, feature]
