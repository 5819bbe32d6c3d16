"""Pixel-wise Lucas-Kanade: what is left to correct after a global fit."""

import cv2
import numpy as np

from matcli.imaging.registration import detail, gradients, sampled, shrunk

# A tile needs this much of its surroundings. It is a multiple of the coarsest level's pixel, so tiles share a pyramid.
HALO = 128

_LEVELS = 3
_STEPS = 3
_WINDOW = (11, 11)  # Applied twice, which weighs the middle more.
_DAMPING = 0.01  # Where there is little texture, the coarser level's answer stands.


def dense_flow(base: np.ndarray, other: np.ndarray) -> np.ndarray:
    """2 x height x width: the columns and rows to add to a pixel of `base` to find it in `other`. Up to about 8 px.

    The sides are multiples of HALO's power of two, 4; nodata is NaN.
    """
    pyramid = [(base, other)]
    for _ in range(_LEVELS - 1):
        pyramid.append((shrunk(pyramid[-1][0], 2), shrunk(pyramid[-1][1], 2)))
    flow = np.zeros((2, *pyramid[-1][0].shape), np.float32)
    for first, second in reversed(pyramid):
        if flow.shape[1:] != first.shape:
            flow = np.array([2 * cv2.resize(plane, first.shape[::-1]) for plane in flow])
        flow = _improved(detail(first), detail(second), flow)
    return flow


def _local_mean(values: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.blur(values, _WINDOW), _WINDOW)


def _improved(base: np.ndarray, other: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each window solves for the whole flow at its centre, which stays stable where solving for increments would not."""
    gx, gy = gradients(base)
    usable = np.isfinite(gx + gy + base)
    base, gx, gy = (np.where(usable, plane, np.float32(0)) for plane in (base, gx, gy))
    rows, columns = np.indices(base.shape, np.float32)
    u, v = prior
    for _ in range(_STEPS):
        residual = sampled(other, columns + u, rows + v) - base
        seen = np.isfinite(residual)
        residual = np.where(seen, residual, np.float32(0))
        # Clouds and changed ground match nowhere; their large residuals give them little say.
        mismatch = _local_mean(residual * residual)
        weight = seen / (1 + residual * residual + 4 * mismatch * mismatch)
        wx, wy, target = weight * gx, weight * gy, gx * u + gy * v - residual
        xx, xy, yy = _local_mean(wx * gx) + _DAMPING, _local_mean(wx * gy), _local_mean(wy * gy) + _DAMPING
        bx, by = _local_mean(wx * target) + _DAMPING * prior[0], _local_mean(wy * target) + _DAMPING * prior[1]
        determinant = xx * yy - xy * xy
        u, v = (yy * bx - xy * by) / determinant, (xx * by - xy * bx) / determinant
    return np.array([u, v])
