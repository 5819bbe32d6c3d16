"""Differential angular images (thesis 2.4.1): the offset view, registered on the base, minus the base."""

import math
from dataclasses import replace

import cv2
import numpy as np

from matcli.imaging.grey import Grey, moved, sampled
from matcli.imaging.registration.lucas_kanade import Fit, RegistrationError
from matcli.imaging.registration.pyramid import QUICK, at_level, least_difference, polished, register
from matcli.kernels import kernel

_FITTED_PIXELS = 40_000  # The views are reduced to no fewer, which still places a point to a fraction of a pixel.
_MAX_REDUCTION = 4
_FLAT = 0.9  # Detail that correlates this well lies in one plane.
_MIN_OVERLAP = 0.3
_MAX_DOUBT = 0.032  # In reduced pixels. Beyond it, as when the texture is all in one place, the fit looks closer.
_BURNT = 0.98
_MIN_BURNT_SHARE = 0.03
_MIN_GAIN = 0.03


def _white(photo: np.ndarray) -> float:
    return float(np.iinfo(photo.dtype).max) if photo.dtype.kind == "u" else 1.0


def fit_pair(base: np.ndarray, offset: np.ndarray, motion: str = "affine") -> Fit:
    """Both are height x width x RGB. Raises RegistrationError; the motion `none` takes them as they are."""
    if motion == "none":
        if base.shape != offset.shape:
            raise RegistrationError("they differ in size")
        return Fit(np.eye(3), math.nan, 1.0)
    pixels = min(math.prod(view.shape[:2]) for view in (base, offset))
    factor = 2 ** int(math.log(max(pixels / _FITTED_PIXELS, 1), 4))
    factor = min(factor, max(_MAX_REDUCTION, factor // 4))
    first, second = (_reduced_grey(view, factor) for view in (base, offset))
    fit = register(Grey.of(first), Grey.of(second), motion, QUICK)
    if clipped := _clipped_alike(base, offset, first, second, fit):
        base, offset = clipped
        first, second = (_reduced_grey(view, factor) for view in clipped)
        fit = polished(first, second, fit, motion)
    if fit.correlation < _FLAT:
        fit = least_difference(first, second, fit, motion)
    elif fit.doubt > _MAX_DOUBT and factor > 1:
        factor, fit = factor // 2, replace(fit, matrix=at_level(fit.matrix, 0.5))
        fit = polished(_reduced_grey(base, factor), _reduced_grey(offset, factor), fit, motion, 5 * QUICK.points)
    if fit.overlap < _MIN_OVERLAP:
        raise RegistrationError(f"they share only {fit.overlap:.0%} of the base view")
    return Fit(at_level(fit.matrix, 1 / factor), fit.correlation, fit.overlap, fit.doubt * factor)


def _clipped_alike(
    base: np.ndarray, offset: np.ndarray, first: np.ndarray, second: np.ndarray, fit: Fit
) -> list[np.ndarray]:
    """Where the brighter view is burnt out its edges seem to move, so the darker one is cut off at the same level.

    Gives both views, or nothing if there is no need. `first` and `second` are the reduced views.
    """
    shares = [np.mean(view[::8, ::8] >= _BURNT * _white(view)) for view in (base, offset)]
    if max(shares) < _MIN_BURNT_SHARE:
        return []
    rows, columns = np.mgrid[: first.shape[0] : 6, : first.shape[1] : 6]
    pairs = np.array([first[rows, columns], sampled(second, *moved(fit.matrix, columns, rows).astype(np.float32))])
    pairs = pairs[:, ((pairs > 0.1) & (pairs < 0.8)).all(0)]
    gain = float(np.median(pairs[1] / pairs[0])) if pairs.size else 1.0
    if abs(gain - 1) < _MIN_GAIN or shares[gain > 1] < _MIN_BURNT_SHARE:
        return []
    darker = base if gain > 1 else offset
    clipped = cv2.threshold(np.ascontiguousarray(darker), _white(darker) * min(gain, 1 / gain), 0, cv2.THRESH_TRUNC)[1]
    return [clipped, offset] if gain > 1 else [base, clipped]


def _reduced_grey(photo: np.ndarray, factor: int) -> np.ndarray:
    grey = cv2.cvtColor(np.ascontiguousarray(photo), cv2.COLOR_RGB2GRAY)
    while factor > 1:
        height, width = grey.shape[0] // 2, grey.shape[1] // 2
        grey, factor = (
            cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA),
            factor // 2,
        )
    return grey * np.float32(1 / _white(photo))


def difference(base: np.ndarray, offset: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Float32 on a scale of 0..1 for black to white, with NaN where the offset view shows nothing."""
    result = np.empty(base.shape, np.float32)
    scales = np.float32(1 / _white(base)), np.float32(1 / _white(offset))
    _subtract(np.ascontiguousarray(base), np.ascontiguousarray(offset), matrix, *scales, result)
    return result


@kernel
def _subtract(
    base: np.ndarray,
    offset: np.ndarray,
    matrix: np.ndarray,
    base_scale: np.float32,
    offset_scale: np.float32,
    result: np.ndarray,
) -> None:
    height, width = offset.shape[0], offset.shape[1]
    source, columns = offset.ravel(), base.shape[1]
    starts, us, vs = np.empty(columns, np.uint64), np.empty(columns, np.float32), np.empty(columns, np.float32)
    right, below = np.uint64(3 * (width > 1)), np.uint64(3 * width * (height > 1))
    for row in range(base.shape[0]):
        x0, y0, w0 = (
            matrix[0, 1] * row + matrix[0, 2],
            matrix[1, 1] * row + matrix[1, 2],
            matrix[2, 1] * row + matrix[2, 2],
        )
        xx, yx, wx = matrix[0, 0], matrix[1, 0], matrix[2, 0]
        for column in range(columns):  # The geometry apart, so that it runs on vectors.
            shrink = 1 / (w0 + wx * column)
            x, y = (x0 + xx * column) * shrink, (y0 + yx * column) * shrink
            is_inside = (shrink > 0) & (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
            x = (x if x < width - 1 else width - 1.0) if x > 0 else 0.0
            y = (y if y < height - 1 else height - 1.0) if y > 0 else 0.0
            j, i = min(np.int64(x), max(width - 2, 0)), min(np.int64(y), max(height - 2, 0))
            starts[column], us[column], vs[column] = 3 * (i * width + j), x - j if is_inside else np.nan, y - i
        own, out = base[row].ravel(), result[row].ravel()
        for column in range(columns):
            u, v = us[column], vs[column]
            for channel in range(3):
                at, place = starts[column] + np.uint64(channel), np.uint64(3 * column + channel)
                a, b = np.float32(source[at]), np.float32(source[at + right])
                c, d = np.float32(source[at + below]), np.float32(source[at + below + right])
                upper = a + u * (b - a)
                value = upper + v * (c + u * (d - c) - upper)
                out[place] = (value * (offset_scale / base_scale) - np.float32(own[place])) * base_scale
