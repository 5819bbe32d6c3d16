"""Dense optical flow by Lucas-Kanade, which corrects what is left after a global fit."""

import math

import cv2
import numpy as np

from matcli.imaging.grey import Grey, detail, gradients, sampled, shrunk
from matcli.tiles import Window

_STEPS = 3  # At each level of the pyramid.
_WINDOW = (11, 11)  # Applied twice, which weighs the middle more.
_DAMPING = 0.01  # Where there is little texture, the coarser level's answer stands.


def flow_in_tile(base: Grey, other: Grey, tile: Window, levels: int) -> np.ndarray:
    """Return `dense_flow` for one tile of two images on one grid, from enough surroundings to leave no seam."""
    unit = 2 ** (levels - 1)  # Tiles start at multiples of the coarsest pixel, so they share one pyramid.
    padded = tile.grown(max(128, 16 * unit)).clipped(base.shape)
    height, width = (math.ceil(side / unit) * unit for side in padded.shape)
    padded = padded._replace(height=height, width=width)
    flow = dense_flow(base.reduced(padded, 1), other.reduced(padded, 1), levels)
    rows, columns = tile.slices(padded)
    return flow[:, rows, columns]


def dense_flow(base: np.ndarray, other: np.ndarray, levels: int) -> np.ndarray:
    """Return 2 x height x width: the columns and the rows to add to a pixel of `base` to find it in `other`.

    The images are height x width float32, with NaN for nodata. The flow reaches about 2 ** `levels` pixels, and the
    images' sides must be multiples of half that.
    """
    pyramid = [(base, other)]
    for _ in range(levels - 1):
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
    """Return the flow at one level, starting from the `prior` that the coarser level gave.

    Each window solves for the whole flow at its centre, which is stabler than solving for increments.
    """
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
        wx = weight * gx
        wy = weight * gy
        target = gx * u + gy * v - residual
        # Each pixel's 2 x 2 normal equations, solved by Cramer's rule.
        xx = _local_mean(wx * gx) + _DAMPING
        xy = _local_mean(wx * gy)
        yy = _local_mean(wy * gy) + _DAMPING
        bx, by = _local_mean(wx * target) + _DAMPING * prior[0], _local_mean(wy * target) + _DAMPING * prior[1]
        determinant = xx * yy - xy * xy
        u, v = (yy * bx - xy * by) / determinant, (xx * by - xy * bx) / determinant
    return np.array([u, v])
