"""Differential angular images (thesis 2.4.1): the offset view, registered on the base, minus the base."""

import math
from dataclasses import replace

import cv2
import numpy as np

from matcli.imaging.grey import Grey, sampled, transform_points
from matcli.imaging.registration.lucas_kanade import Fit, RegistrationError
from matcli.imaging.registration.pyramid import QUICK, at_level, least_squares_fit, refine_fit, register
from matcli.kernels import kernel

_FITTED_PIXELS = 40_000  # The views are reduced to no fewer, which still places a point to a fraction of a pixel.
_MAX_REDUCTION = 4  # Exceeded only for photos so large that they keep 16 times those pixels.
_PLANAR_CORRELATION = 0.9  # Detail that correlates this well lies in one plane.
_MIN_OVERLAP = 0.3  # As a share of the base.
# In reduced pixels. Beyond it, as when the texture is all in one place, the fit is refined at twice the resolution.
_MAX_CORNER_ERROR = 0.032
_SATURATED = 0.98  # As a share of white.
_MIN_SATURATED_SHARE = 0.03  # Fewer saturated values than this do not disturb the fit.
_MIN_GAIN_CHANGE = 0.03  # Exposures that differ by less count as equal.


def _white(photo: np.ndarray) -> float:
    """Return the value of white in a photo's dtype."""
    return float(np.iinfo(photo.dtype).max) if photo.dtype.kind == "u" else 1.0


def fit_pair(base: np.ndarray, offset: np.ndarray, motion: str = "affine") -> Fit:
    """Find the motion between two photos of a surface that were taken from slightly different angles.

    Args:
        base: Height x width x 3 RGB, as uint8, uint16, or float32 on 0..1.
        offset: The other photo, in any of those forms. Its size may differ.
        motion: `affine`, `translation` or `homography`; or `none`, which takes photos of one size as they are.

    Returns:
        The fit, whose 3 x 3 `matrix` takes a pixel (column, row, 1) of `base` to its place in `offset`. With `none`,
        its `correlation` is NaN.

    Raises:
        RegistrationError: The photos do not match, or they share less than 30% of `base`.
    """
    if motion == "none":
        if base.shape != offset.shape:
            raise RegistrationError("they differ in size")
        return Fit(np.eye(3), math.nan, 1.0)
    pixels = min(math.prod(view.shape[:2]) for view in (base, offset))
    factor = 2 ** int(math.log(max(pixels / _FITTED_PIXELS, 1), 4))
    factor = min(factor, max(_MAX_REDUCTION, factor // 4))
    base_grey, offset_grey = (_reduced_grey(view, factor) for view in (base, offset))
    fit = register(Grey.of(base_grey), Grey.of(offset_grey), motion, QUICK)
    if clipped := _clipped_alike(base, offset, base_grey, offset_grey, fit):
        base, offset = clipped
        base_grey, offset_grey = (_reduced_grey(view, factor) for view in clipped)
        fit = refine_fit(base_grey, offset_grey, fit, motion)
    if fit.correlation < _PLANAR_CORRELATION:
        fit = least_squares_fit(base_grey, offset_grey, fit, motion)
    elif fit.corner_error > _MAX_CORNER_ERROR and factor > 1:
        factor //= 2
        fit = replace(fit, matrix=at_level(fit.matrix, 0.5))
        fit = refine_fit(_reduced_grey(base, factor), _reduced_grey(offset, factor), fit, motion, 5 * QUICK.points)
    if fit.overlap < _MIN_OVERLAP:
        raise RegistrationError(f"they share only {fit.overlap:.0%} of the base view")
    return Fit(at_level(fit.matrix, 1 / factor), fit.correlation, fit.overlap, fit.corner_error * factor)


def _clipped_alike(
    base: np.ndarray, offset: np.ndarray, base_grey: np.ndarray, offset_grey: np.ndarray, fit: Fit
) -> list[np.ndarray]:
    """Return both views with the darker one clipped where the brighter one saturates, or nothing if there is no need.

    Otherwise the edges of the saturated areas would seem to move. `base_grey` and `offset_grey` are the reduced views.
    """
    base_share, offset_share = (np.mean(view[::8, ::8] >= _SATURATED * _white(view)) for view in (base, offset))
    if max(base_share, offset_share) < _MIN_SATURATED_SHARE:
        return []
    rows, columns = np.mgrid[: base_grey.shape[0] : 6, : base_grey.shape[1] : 6]
    positions = transform_points(fit.matrix, columns, rows).astype(np.float32)
    pairs = np.array([base_grey[rows, columns], sampled(offset_grey, *positions)])
    pairs = pairs[:, ((pairs > 0.1) & (pairs < 0.8)).all(0)]  # The gain is measured on the mid-tones.
    gain = float(np.median(pairs[1] / pairs[0])) if pairs.size else 1.0
    brighter_share = offset_share if gain > 1 else base_share
    if abs(gain - 1) < _MIN_GAIN_CHANGE or brighter_share < _MIN_SATURATED_SHARE:
        return []
    darker = base if gain > 1 else offset
    ceiling = _white(darker) * min(gain, 1 / gain)
    clipped = cv2.threshold(np.ascontiguousarray(darker), ceiling, 0, cv2.THRESH_TRUNC)[1]
    return [clipped, offset] if gain > 1 else [base, clipped]


def _reduced_grey(photo: np.ndarray, factor: int) -> np.ndarray:
    """Return a photo as float32 grey on 0..1, reduced by `factor`, which is a power of two."""
    grey = cv2.cvtColor(np.ascontiguousarray(photo), cv2.COLOR_RGB2GRAY)
    while factor > 1:
        height, width = grey.shape[0] // 2, grey.shape[1] // 2
        grey = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        factor //= 2
    return grey * np.float32(1 / _white(photo))


def difference(base: np.ndarray, offset: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the differential image: `offset`, warped onto `base` by bilinear interpolation, minus `base`.

    Args:
        base: Height x width x 3 RGB, as uint8, uint16, or float32 on 0..1.
        offset: The other photo, in any of those forms. Its size may differ.
        matrix: The 3 x 3 motion from the pixels of `base` to those of `offset`, such as `fit_pair(...).matrix`.

    Returns:
        Float32 in the shape of `base`, from -1 to 1, where 1 is the step from black to white. It is NaN where
        `offset` does not cover `base`.
    """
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
    """Warp and subtract in one pass, into `result`. The scales take each photo's values to 0..1."""
    height, width = offset.shape[0], offset.shape[1]
    source = offset.ravel()
    columns = base.shape[1]
    # For each pixel of a row: where its upper left neighbour lies in `source`, and its fractions across and down.
    starts = np.empty(columns, np.uint64)
    us = np.empty(columns, np.float32)
    vs = np.empty(columns, np.float32)
    right, below = np.uint64(3 * (width > 1)), np.uint64(3 * width * (height > 1))
    for row in range(base.shape[0]):
        # The homogeneous position of the row's first pixel, and its change from one column to the next.
        x0 = matrix[0, 1] * row + matrix[0, 2]
        y0 = matrix[1, 1] * row + matrix[1, 2]
        w0 = matrix[2, 1] * row + matrix[2, 2]
        dx, dy, dw = matrix[0, 0], matrix[1, 0], matrix[2, 0]
        for column in range(columns):  # The geometry has a loop of its own, so that it is vectorised.
            inverse_depth = 1 / (w0 + dw * column)
            x, y = (x0 + dx * column) * inverse_depth, (y0 + dy * column) * inverse_depth
            is_inside = (inverse_depth > 0) & (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
            x = (x if x < width - 1 else width - 1.0) if x > 0 else 0.0
            y = (y if y < height - 1 else height - 1.0) if y > 0 else 0.0
            j, i = min(np.int64(x), max(width - 2, 0)), min(np.int64(y), max(height - 2, 0))
            starts[column] = 3 * (i * width + j)
            us[column] = x - j if is_inside else np.nan
            vs[column] = y - i
        base_row = base[row].ravel()
        result_row = result[row].ravel()
        for column in range(columns):
            u, v = us[column], vs[column]
            for channel in range(3):
                at = starts[column] + np.uint64(channel)
                place = np.uint64(3 * column + channel)
                a, b = np.float32(source[at]), np.float32(source[at + right])
                c, d = np.float32(source[at + below]), np.float32(source[at + below + right])
                upper = a + u * (b - a)
                value = upper + v * (c + u * (d - c) - upper)
                result_row[place] = (value * (offset_scale / base_scale) - np.float32(base_row[place])) * base_scale
