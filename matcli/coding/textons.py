"""Responses to the MR8 filter bank (Varma and Zisserman)."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from matcli.coding.spec import FILTER_SIDE

_ORIENTATIONS = 6
_WEBER = 0.03  # Responses longer than this are compressed logarithmically, after Weber's law.


@cache
def mr8_filters() -> np.ndarray:
    """Return the 38 x side x side float32 filters, each with a mean of 0 and absolute values that sum to 1.

    They are an edge and a bar at three sizes, each in six orientations, and then a Gaussian and its Laplacian.
    """
    y, x = np.indices((FILTER_SIDE, FILTER_SIDE)) - FILTER_SIDE // 2
    filters = []
    for sigma in (1, 2, 4):
        for is_bar in (False, True):
            for angle in np.arange(_ORIENTATIONS) * np.pi / _ORIENTATIONS:
                along, across = (x * np.cos(turn) + y * np.sin(turn) for turn in (angle, angle + np.pi / 2))
                envelope = np.exp(-((along / 3) ** 2 + across**2) / (2 * sigma**2))
                filters.append(envelope * (across**2 - sigma**2 if is_bar else across))
    gaussian = np.exp(-(x**2 + y**2) / 200)
    bank = np.array([*filters, gaussian, gaussian * (x**2 + y**2 - 200)])
    bank -= bank.mean((1, 2), keepdims=True)
    return (bank / np.abs(bank).sum((1, 2), keepdims=True)).astype(np.float32)


def mr8_responses(grey: np.ndarray, stride: int) -> np.ndarray:
    """Return pixels x 8 responses, for every `stride`-th row and column of a height x width photo.

    Each edge and bar gives its strongest response over the orientations, and the contrast is compressed.
    """
    padded = np.pad((grey - grey.mean()) / max(grey.std(), 1e-3), FILTER_SIDE // 2, mode="reflect")
    bank = mr8_filters().reshape(-1, FILTER_SIDE**2).T
    rows = sliding_window_view(padded, (FILTER_SIDE, FILTER_SIDE))[::stride, ::stride]
    responses = np.concatenate([row.reshape(len(row), -1) @ bank for row in rows])
    oriented = np.abs(responses[:, :-2]).reshape(len(responses), -1, _ORIENTATIONS).max(2)
    vectors = np.column_stack([oriented, responses[:, -2:]])
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    return vectors * np.log1p(lengths / _WEBER) / lengths
