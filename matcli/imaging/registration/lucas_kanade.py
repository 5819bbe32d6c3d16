"""Lucas-Kanade at one scale: refining a global motion on the points of one or more patches."""

import math
from dataclasses import dataclass

import numpy as np

from matcli.kernels import kernel
from matcli.tiles import Window

_MAX_STEPS = 30
TOLERANCE = 0.003  # The iteration stops when a step moves the image by less than this many pixels.
_PIXELS_PER_OBSERVATION = 12  # Smoothing makes neighbours alike.
_MIN_OVERLAP = 0.05  # As a share of the base's points.
_MIN_POINTS = 32
_PARAMETERS = {"translation": 2, "affine": 6, "homography": 8}  # Each motion uses the first so many.
# How each parameter moves each corner across, and then down.
_CORNER_JACOBIAN = np.array(
    [row for x in (-1, 1) for y in (-1, 1) for row in ([1, 0, x, y, 0, 0, -1, -x * y], [0, 1, 0, 0, x, y, -x * y, -1])]
)


class RegistrationError(Exception):
    """Two images have no trustworthy fit. The message says why."""


@dataclass(frozen=True)
class Fit:
    """The motion between two images, and how well it matches them.

    Attributes:
        matrix: The 3 x 3 homography that takes (column, row, 1) in the base to the same point in the other image.
            Whole numbers are the centres of pixels.
        correlation: The correlation of the two images' fine detail where they overlap, up to 1.
        overlap: The share of the base's valid pixels that the other image covers, from 0 to 1.
        corner_error: The standard error of the least certain corner, in pixels: how far noise may have moved it. It
            is 0 where it was not estimated.
    """

    matrix: np.ndarray
    correlation: float
    overlap: float
    corner_error: float = 0.0


class Patch:
    """About `points` points of the base, on a lattice, and the part of the other image that they may move to.

    `base` and `other` hold the pixels of `window` and of `other_window`, as float32 with NaN for nodata.

    Attributes:
        points: 2 x points: each point's column and row in the whole base.
        values: 3 x points: each point's value, and its gradient across and down.
        area: The number of pixels that the points stand for.
    """

    def __init__(self, base: np.ndarray, window: Window, other: np.ndarray, other_window: Window, points: int) -> None:
        self.other = np.ascontiguousarray(other)
        self.origin = (float(other_window.left), float(other_window.top))
        step = max(int(math.sqrt(base.size / points)), 1)
        self.values, self.points = _lattice_points(np.ascontiguousarray(base), step, window.left, window.top)
        self.area = self.points.shape[1] * step * step

    def look_up(self, matrix: np.ndarray) -> np.ndarray:
        """Return the like of `values` for the other image, warped onto the base by `matrix`; NaN where it has none."""
        return _look_up(self.other, self.points, matrix, *self.origin)


def refine(
    patches: list[Patch], matrix: np.ndarray, motion: str, tolerance: float = TOLERANCE, robust: bool = True
) -> tuple[Fit, float]:
    """Improve a motion by Gauss-Newton steps, allowing for a gain between the images.

    Args:
        patches: The points to match.
        matrix: The 3 x 3 motion to start from.
        motion: `translation`, `affine` or `homography`.
        tolerance: Stop when a step moves the image by less than this many pixels.
        robust: Take inverse-compositional steps with Cauchy weights. Otherwise minimise the squared difference itself.

    Returns:
        The fit, and the significance of its correlation in standard errors.
    """
    template = np.concatenate([patch.values for patch in patches], axis=1)
    points = np.concatenate([patch.points for patch in patches], axis=1)
    if points.shape[1] < _MIN_POINTS:
        raise RegistrationError("there are too few valid pixels")
    # The equations are well conditioned in coordinates that run from about -1 to 1.
    centre = points.mean(1)
    radius = max(np.ptp(points, axis=1).max() / 2, 1)
    unit_points = (points - centre[:, None]) / radius
    to_pixels = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
    from_pixels = np.linalg.inv(to_pixels)
    parameters = _PARAMETERS[motion]
    for _ in range(_MAX_STEPS if robust else 3 * _MAX_STEPS):
        warped = np.concatenate([patch.look_up(matrix) for patch in patches], axis=1)
        shared, energy, warped_energy, product = _correlation_sums(template[0], warped[0])
        if shared < max(_MIN_POINTS, _MIN_OVERLAP * points.shape[1]):
            raise RegistrationError("they hardly overlap")
        if not energy * warped_energy > 1e-4 * shared**2:
            raise RegistrationError("there is no texture to match")
        gain = max(product / energy, 0.3) if robust else math.sqrt(warped_energy / energy)
        hessian, slope = _normal_equations(template, warped, unit_points, gain, parameters, robust)
        inverse = _checked_inverse(hessian)
        step = np.zeros(8)
        step[:parameters] = inverse @ slope
        update = np.eye(3) + np.array([[*step[2:4], step[0]], [*step[4:6], step[1]], [*step[6:], 0]]) / radius
        matrix = matrix @ to_pixels @ np.linalg.solve(update, from_pixels)
        if np.abs(step).sum() < tolerance:
            break
    correlation = product / math.sqrt(energy * warped_energy)
    overlap = shared / points.shape[1]
    corner_error = _corner_error(inverse, (1 - correlation**2) * energy / shared)
    observations = min(shared, sum(patch.area for patch in patches) * overlap / _PIXELS_PER_OBSERVATION)
    return Fit(matrix / matrix[2, 2], correlation, overlap, corner_error), correlation * math.sqrt(observations)


def _checked_inverse(hessian: np.ndarray) -> np.ndarray:
    """Return the Hessian's inverse, or raise RegistrationError if it leaves the shift open (the aperture problem)."""
    # The eigenvalues of the block for the shift are `mean` plus and minus `half_gap`.
    mean = (hessian[0, 0] + hessian[1, 1]) / 2
    half_gap = math.hypot((hessian[0, 0] - hessian[1, 1]) / 2, hessian[0, 1])
    if not mean - half_gap > 5e-3 * (mean + half_gap):
        raise RegistrationError("the texture runs one way only, so the shift along it is unknown")
    return np.linalg.inv(hessian + 1e-9 * mean * np.eye(len(hessian)))


def _corner_error(inverse_hessian: np.ndarray, residual_variance: float) -> float:
    """Return the largest standard error of a corner's column or row, in pixels."""
    jacobian = _CORNER_JACOBIAN[:, : len(inverse_hessian)]
    leverage = np.einsum("ij,jk,ik->i", jacobian, inverse_hessian, jacobian).max()
    return math.sqrt(max(residual_variance * leverage, 0))


@kernel
def _lattice_points(base: np.ndarray, step: int, left: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a `Patch`'s `values` and `points`, for the valid pixels in every `step`-th row and column."""
    max_points = (base.shape[0] // step + 1) * (base.shape[1] // step + 1)
    values = np.empty((3, max_points), np.float32)
    points = np.empty((2, max_points))
    count = 0
    for y in range(1, base.shape[0] - 1, step):
        for x in range(1, base.shape[1] - 1, step):
            across, down = (base[y, x + 1] - base[y, x - 1]) / 2, (base[y + 1, x] - base[y - 1, x]) / 2
            if np.isfinite(base[y, x] + across + down):
                values[0, count] = base[y, x]
                values[1, count] = across
                values[2, count] = down
                points[0, count] = left + x
                points[1, count] = top + y
                count += 1
    return values[:, :count].copy(), points[:, :count].copy()


@kernel
def _look_up(image: np.ndarray, points: np.ndarray, matrix: np.ndarray, left: float, top: float) -> np.ndarray:
    """Do the work of `Patch.look_up`, by bilinear interpolation. `image` begins at column `left` and row `top`."""
    warped = np.full((3, points.shape[1]), np.nan, np.float32)
    for index in range(points.shape[1]):
        column, row = points[0, index], points[1, index]
        depth = matrix[2, 0] * column + matrix[2, 1] * row + matrix[2, 2]
        x = (matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 2]) / depth - left
        y = (matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 2]) / depth - top
        if depth > 1e-9 and 0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1:
            i, j = np.uint64(y), np.uint64(x)  # Unsigned indices spare numba its test for negative ones.
            one = np.uint64(1)
            a, b = image[i, j], image[i, j + one]
            c, d = image[i + one, j], image[i + one, j + one]
            u, v = x - j, y - i
            upper, lower = a + u * (b - a), c + u * (d - c)
            across, down = b - a + v * (d - c - b + a), lower - upper
            warped[0, index] = upper + v * down
            warped[1, index] = across * matrix[0, 0] + down * matrix[1, 0]
            warped[2, index] = across * matrix[0, 1] + down * matrix[1, 1]
    return warped


@kernel
def _correlation_sums(template: np.ndarray, warped: np.ndarray) -> tuple[int, float, float, float]:
    """Return the number of points where `warped` is not NaN, and there each side's sum of squares and their product."""
    shared = 0
    energy = 0.0
    warped_energy = 0.0
    product = 0.0
    for index in range(len(warped)):
        if warped[index] == warped[index]:
            shared += 1
            energy += template[index] * template[index]
            warped_energy += warped[index] * warped[index]
            product += template[index] * warped[index]
    return shared, energy, warped_energy, product


@kernel
def _normal_equations(
    template: np.ndarray, warped: np.ndarray, unit_points: np.ndarray, gain: float, parameters: int, robust: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Newton Hessian and right-hand side for the first `parameters` of the motion.

    `template` and `warped` are like `Patch.values`, and `unit_points` are their places on -1..1. With `robust`, the
    residuals get Cauchy weights, whose scale is 3.5 times their median size.
    """
    residuals = warped[0] / gain - template[0]
    inverse_variance = 0.0
    if robust:
        sizes = np.abs(residuals[:: max(len(residuals) // 500, 1)])
        sizes = sizes[sizes == sizes]
        inverse_variance = (3.5 * np.median(sizes) + 1e-3) ** -2 if len(sizes) else 1.0
    gradients, scale = (template, 1.0) if robust else (warped, 1 / gain)
    hessian = np.zeros((8, 8))
    slope = np.zeros(8)
    jacobian = np.empty(8)
    for index in range(len(residuals)):
        residual = residuals[index]
        if residual == residual:
            across, down = gradients[1, index] * scale, gradients[2, index] * scale
            x, y = unit_points[0, index], unit_points[1, index]
            weight = 1 / (1 + inverse_variance * residual * residual)
            # How the pixel's value changes with each parameter: the shift, the linear part, and the perspective.
            jacobian[0] = across
            jacobian[1] = down
            jacobian[2] = across * x
            jacobian[3] = across * y
            jacobian[4] = down * x
            jacobian[5] = down * y
            jacobian[6] = -(across * x + down * y) * x
            jacobian[7] = -(across * x + down * y) * y
            for i in range(parameters):
                weighted = weight * jacobian[i]
                slope[i] += weighted * residual
                for j in range(8):
                    hessian[i, j] += weighted * jacobian[j]
    return hessian[:parameters, :parameters].copy(), slope[:parameters].copy()
