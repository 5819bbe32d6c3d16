"""Lucas-Kanade at one scale: refining a global motion on the points of one or more patches."""

import math
from dataclasses import dataclass

import numpy as np

from matcli.kernels import kernel
from matcli.tiles import Window

_STEPS = 30
SETTLED = 0.003  # Pixels moved in a step.
_PIXELS_PER_OBSERVATION = 12  # Smoothing makes neighbours alike.
_MIN_OVERLAP = 0.05
_PARAMETERS = {"translation": 2, "affine": 6, "homography": 8}
# How each parameter moves each corner across, and then down.
_CORNERS = np.array(
    [row for x in (-1, 1) for y in (-1, 1) for row in ([1, 0, x, y, 0, 0, -1, -x * y], [0, 1, 0, 0, x, y, -x * y, -1])]
)


class RegistrationError(Exception):
    """No trustworthy fit; the message says why."""


@dataclass(frozen=True)
class Fit:
    """`matrix` takes the base's pixel centres to the other image's. `overlap` is the share of the base's valid pixels
    that the other covers, and `correlation` is that of their fine detail there. `doubt` is how far noise may have
    moved a corner, in pixels."""

    matrix: np.ndarray
    correlation: float
    overlap: float
    doubt: float = 0.0


class Patch:
    """Points of the base within `window`, and the part of the other image that they may move to.

    `values` holds each point's value and its gradient across and down.
    """

    def __init__(self, base: np.ndarray, window: Window, other: np.ndarray, other_window: Window, points: int) -> None:
        self.other, self.origin = np.ascontiguousarray(other), (float(other_window.left), float(other_window.top))
        step = max(int(math.sqrt(base.size / points)), 1)
        self.values, self.points = _lattice(np.ascontiguousarray(base), step, window.left, window.top)
        self.area = self.points.shape[1] * step * step

    def look_up(self, matrix: np.ndarray) -> np.ndarray:
        """As `values`, for the other image as it looks on the base's grid; NaN where it has nothing."""
        return _look_up(self.other, self.points, matrix, *self.origin)


def refine(
    patches: list[Patch], matrix: np.ndarray, motion: str, settled: float = SETTLED, robust: bool = True
) -> tuple[Fit, float]:
    """Gauss-Newton steps, allowing for a gain. Also returns the correlation's significance.

    They are inverse-compositional with Cauchy weights, or else lead to the least squared difference itself.
    """
    template = np.concatenate([patch.values for patch in patches], axis=1)
    points = np.concatenate([patch.points for patch in patches], axis=1)
    if points.shape[1] < 32:
        raise RegistrationError("there are too few valid pixels")
    centre, radius = points.mean(1), max(np.ptp(points, axis=1).max() / 2, 1)
    unit = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
    from_unit, local, count = np.linalg.inv(unit), (points - centre[:, None]) / radius, _PARAMETERS[motion]
    for _ in range(_STEPS if robust else 3 * _STEPS):
        found = np.concatenate([patch.look_up(matrix) for patch in patches], axis=1)
        seen, energy, found_energy, product = _agreement(template[0], found[0])
        if seen < max(32, _MIN_OVERLAP * points.shape[1]):
            raise RegistrationError("they hardly overlap")
        if not energy * found_energy > 1e-4 * seen**2:
            raise RegistrationError("there is no texture to match")
        gain = max(product / energy, 0.3) if robust else math.sqrt(found_energy / energy)
        hessian, slope = _normal_equations(template, found, local, gain, count, robust)
        middle, half_gap = (
            (hessian[0, 0] + hessian[1, 1]) / 2,
            math.hypot((hessian[0, 0] - hessian[1, 1]) / 2, hessian[0, 1]),
        )
        if not middle - half_gap > 5e-3 * (middle + half_gap):
            raise RegistrationError("the texture runs one way only, so the shift along it is unknown")
        step = np.zeros(8)
        inverse = np.linalg.inv(hessian + 1e-9 * middle * np.eye(count))
        step[:count] = inverse @ slope
        update = np.eye(3) + np.array([[*step[2:4], step[0]], [*step[4:6], step[1]], [*step[6:], 0]]) / radius
        matrix = matrix @ unit @ np.linalg.solve(update, from_unit)
        if np.abs(step).sum() < settled:
            break
    correlation, overlap = product / math.sqrt(energy * found_energy), seen / points.shape[1]
    observations = min(seen, sum(patch.area for patch in patches) * overlap / _PIXELS_PER_OBSERVATION)
    leverage = np.einsum("ij,jk,ik->i", _CORNERS[:, :count], inverse, _CORNERS[:, :count]).max()
    doubt = math.sqrt(max((1 - correlation**2) * energy / seen * leverage, 0))
    return Fit(matrix / matrix[2, 2], correlation, overlap, doubt), correlation * math.sqrt(observations)


@kernel
def _lattice(base: np.ndarray, step: int, left: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    most = (base.shape[0] // step + 1) * (base.shape[1] // step + 1)
    values, points, count = np.empty((3, most), np.float32), np.empty((2, most)), 0
    for y in range(1, base.shape[0] - 1, step):
        for x in range(1, base.shape[1] - 1, step):
            across, down = (base[y, x + 1] - base[y, x - 1]) / 2, (base[y + 1, x] - base[y - 1, x]) / 2
            if np.isfinite(base[y, x] + across + down):
                values[0, count], values[1, count], values[2, count] = base[y, x], across, down
                points[0, count], points[1, count] = left + x, top + y
                count += 1
    return values[:, :count].copy(), points[:, :count].copy()


@kernel
def _look_up(image: np.ndarray, points: np.ndarray, matrix: np.ndarray, left: float, top: float) -> np.ndarray:
    found = np.full((3, points.shape[1]), np.nan, np.float32)
    for index in range(points.shape[1]):
        column, row = points[0, index], points[1, index]
        depth = matrix[2, 0] * column + matrix[2, 1] * row + matrix[2, 2]
        x = (matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 2]) / depth - left
        y = (matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 2]) / depth - top
        if depth > 1e-9 and 0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1:
            i, j, one = np.uint64(y), np.uint64(x), np.uint64(1)
            a, b, c, d, u, v = image[i, j], image[i, j + one], image[i + one, j], image[i + one, j + one], x - j, y - i
            upper, lower = a + u * (b - a), c + u * (d - c)
            across, down = b - a + v * (d - c - b + a), lower - upper
            found[0, index] = upper + v * down
            found[1, index] = across * matrix[0, 0] + down * matrix[1, 0]
            found[2, index] = across * matrix[0, 1] + down * matrix[1, 1]
    return found


@kernel
def _agreement(template: np.ndarray, found: np.ndarray) -> tuple[int, float, float, float]:
    seen, energy, found_energy, product = 0, 0.0, 0.0, 0.0
    for index in range(len(found)):
        if found[index] == found[index]:
            seen += 1
            energy += template[index] * template[index]
            found_energy += found[index] * found[index]
            product += template[index] * found[index]
    return seen, energy, found_energy, product


@kernel
def _normal_equations(
    template: np.ndarray, found: np.ndarray, local: np.ndarray, gain: float, count: int, robust: bool
) -> tuple[np.ndarray, np.ndarray]:
    residuals = found[0] / gain - template[0]
    sharpness = 0.0
    if robust:
        some = np.abs(residuals[:: max(len(residuals) // 500, 1)])
        some = some[some == some]
        sharpness = (3.5 * np.median(some) + 1e-3) ** -2 if len(some) else 1.0
    gradients, scale = (template, 1.0) if robust else (found, 1 / gain)
    hessian, slope, terms = np.zeros((8, 8)), np.zeros(8), np.empty(8)
    for index in range(len(residuals)):
        residual = residuals[index]
        if residual == residual:
            across, down = gradients[1, index] * scale, gradients[2, index] * scale
            x, y, weight = local[0, index], local[1, index], 1 / (1 + sharpness * residual * residual)
            terms[0], terms[1], terms[2], terms[3] = across, down, across * x, across * y
            terms[4], terms[5] = down * x, down * y
            terms[6], terms[7] = -(across * x + down * y) * x, -(across * x + down * y) * y
            for i in range(count):
                weighted = weight * terms[i]
                slope[i] += weighted * residual
                for j in range(8):
                    hessian[i, j] += weighted * terms[j]
    return hessian[:count, :count].copy(), slope[:count].copy()
