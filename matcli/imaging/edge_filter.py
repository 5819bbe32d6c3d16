"""Enlarging coarse class probabilities into a map whose edges are those of the photo.

The filter is a domain transform (Gastal and Oliveira, 2011) with an exponential kernel. It needs only NumPy.
"""

import math

import numpy as np
from PIL import Image

from matcli.imaging.resample import resample
from matcli.tiles import Shape

# Each pass has the side of its square's worth of pixels, its reach as a share of that side, and the step in colour, on
# 0..1, that counts as much as that reach. The first makes regions agree, and the second finds their outlines.
_PASSES = ((56, 0.2, 0.4), (320, 0.05, 0.25))
_SWEEPS = 2
_OPPONENT_COLOURS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def working_shape(shape: Shape, side: int = _PASSES[-1][0]) -> Shape:
    """Return `shape` reduced to the area of a square of `side`. By default that is all the detail that a map has."""
    scale = min(side / math.sqrt(math.prod(shape)), 1)
    return max(round(scale * shape[0]), 1), max(round(scale * shape[1]), 1)


def class_map(probabilities: np.ndarray, photo: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the likeliest class of each pixel, as uint16 of `shape`.

    `probabilities` are rows x columns x classes, for cells that cover the RGB `photo`.
    """
    present = np.unique(probabilities.argmax(2)).astype(np.uint16)
    if len(present) == 1:
        return np.full(shape, present[0])
    planes = probabilities[..., present].astype(np.float32)
    height, width = photo.shape[:2]
    finest = resample(photo, (0, 0, width, height), working_shape((height, width))[::-1])
    for side, reach, colour_step in _PASSES:
        level = working_shape((height, width), side)
        guide = _resized(finest, level) @ _OPPONENT_COLOURS.T
        planes = _filtered(_resized(planes, level), guide, reach * math.sqrt(math.prod(level)), colour_step)

    # One class is enlarged at a time, so that memory does not grow with their number.
    best = np.zeros(shape, np.uint16)
    highest = np.full(shape, -1, np.float32)
    for index in np.unique(planes.argmax(2)):
        enlarged = _resized_plane(planes[..., index], shape)
        np.copyto(best, present[index], where=enlarged > highest)
        np.maximum(highest, enlarged, out=highest)
    return best


def _resized_plane(plane: np.ndarray, shape: Shape) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR))


def _resized(planes: np.ndarray, shape: Shape) -> np.ndarray:
    """Return float32 height x width x planes with each plane resized bilinearly to the height and width `shape`."""
    return np.stack([_resized_plane(planes[..., index], shape) for index in range(planes.shape[2])], axis=2)


def _filtered(planes: np.ndarray, guide: np.ndarray, reach: float, colour_step: float) -> np.ndarray:
    """Blur height x width x planes by `reach` pixels, but less across the edges of the `guide`, which is as large."""
    distances = [
        1 + reach / colour_step * np.abs(np.diff(oriented, axis=0)).sum(2)
        for oriented in (guide, guide.transpose(1, 0, 2))
    ]
    for sweep in range(_SWEEPS):
        # The variances of the sweeps add up to that of the whole blur.
        sigma = reach * math.sqrt(3 / (4**_SWEEPS - 1)) * 2 ** (_SWEEPS - sweep - 1)
        for distance in distances:
            blurred = _blurred_down_and_up(planes, np.exp(-math.sqrt(2) / sigma * distance))
            planes = blurred.transpose(1, 0, 2)
    return planes


def _blurred_down_and_up(planes: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Return each pixel's weighted mean over its column. A weight is the product of the `links` between the rows."""
    counted = np.concatenate([planes, np.ones_like(planes[..., :1])], axis=2)
    # The sums from above and those from below stand side by side, so that one loop makes both.
    sums = np.concatenate([counted, counted[::-1]], axis=1)
    both_links = np.concatenate([links, links[::-1]], axis=1)[..., None].repeat(sums.shape[2], axis=2)
    for before, row, link in zip(sums, sums[1:], both_links, strict=False):
        row += link * before
    from_above, from_below = np.split(sums, 2, axis=1)
    total = from_above + from_below[::-1] - counted
    return total[..., :-1] / total[..., -1:]
