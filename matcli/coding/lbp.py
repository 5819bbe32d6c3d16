"""Histograms of local binary patterns (Ojala, Pietikäinen and Mäenpää)."""

import math

import numpy as np

MULTI_SCALE = ((8, 1), (16, 2), (24, 3))  # Neighbours, and their radius.


def binary_patterns(grey: np.ndarray, neighbours: int, radius: int) -> np.ndarray:
    """For each pixel with room around it, a bit for each neighbour on the circle that is at least as bright."""
    height, width = (side - 2 * radius for side in grey.shape)

    def shifted(rows: int, columns: int) -> np.ndarray:
        return grey[radius + rows :][:height, radius + columns :][:, :width]

    codes = np.zeros((height, width), np.uint32)
    for bit in range(neighbours):
        y, x = (round(radius * f(2 * math.pi * bit / neighbours), 5) for f in (lambda a: -math.sin(a), math.cos))
        corners = [
            (row, column, (1 - abs(y - row)) * (1 - abs(x - column)))
            for row in {math.floor(y), math.ceil(y)}
            for column in {math.floor(x), math.ceil(x)}
        ]
        # Differences, so that rounding cannot tip a flat area either way.
        excess = sum(weight * (shifted(row, column) - shifted(0, 0)) for row, column, weight in corners)
        codes |= np.asarray(excess >= 0).astype(np.uint32) << bit
    return codes


def pattern_numbers(codes: np.ndarray, neighbours: int, pattern: str) -> tuple[np.ndarray, int]:
    """Each code's bin, and the number of bins: `plain`, `uniform`, `rotation`-invariant or `both`."""

    def turned(values: np.ndarray, by: int) -> np.ndarray:
        return (values << by | values >> (neighbours - by)) & (2**neighbours - 1)

    if pattern == "plain":
        return codes, 2**neighbours
    if pattern == "rotation":
        every = np.arange(2**neighbours, dtype=np.uint32)
        least, bins = np.unique(np.min([turned(every, by) for by in range(neighbours)], axis=0), return_inverse=True)
        return bins[codes], len(least)
    starts, ones = codes & ~turned(codes, 1), np.bitwise_count(codes).astype(np.int16)
    is_uniform = np.bitwise_count(starts) <= 1  # At most one run of ones.
    if pattern == "both":
        return np.where(is_uniform, ones, neighbours + 1), neighbours + 2
    runs = neighbours * (neighbours - 1)
    bins = np.where(starts, (ones - 1) * neighbours + np.bitwise_count(starts - 1), runs + (ones > 0))
    return np.where(is_uniform, bins, runs + 2), runs + 3


def lbp_features(grey: np.ndarray, pattern: str, multi_scale: bool) -> np.ndarray:
    """The roots of the patterns' shares."""
    parts = []
    for neighbours, radius in MULTI_SCALE if multi_scale else MULTI_SCALE[:1]:
        bins, count = pattern_numbers(binary_patterns(grey, neighbours, radius), neighbours, pattern)
        parts.append(np.bincount(bins.ravel(), minlength=count) / bins.size)
    return np.sqrt(np.concatenate(parts), dtype=np.float32)
