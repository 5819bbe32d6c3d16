"""Lucas-Kanade at one scale: refining a global motion on the points of one or more patches."""

import math
from dataclasses import dataclass

import numpy as np

from matcli.imaging.grey import gradients, moved, sampled
from matcli.tiles import Window

_STEPS = 30
_SETTLED = 0.003  # Pixels moved in a step.
_PIXELS_PER_OBSERVATION = 12  # Smoothing makes neighbours alike.
_LEAST_OVERLAP = 0.05


class RegistrationError(Exception):
    """No trustworthy fit; the message says why."""


@dataclass(frozen=True)
class Fit:
    """`matrix` takes the base's pixel centres to the other image's. `overlap` is the share of the base's valid pixels
    that the other covers, and `correlation` is that of their fine detail there."""

    matrix: np.ndarray
    correlation: float
    overlap: float


class Patch:
    """Textured points of the base within `window`, and the part of the other image that they may move to."""

    def __init__(self, base: np.ndarray, window: Window, other: np.ndarray, other_window: Window, points: int) -> None:
        self.other, self.origin = other, np.array([[other_window.left], [other_window.top]])
        step = max(int(math.sqrt(base.size / points)), 1)
        planes = np.array([plane[1:-1:step, 1:-1:step] for plane in (base, *gradients(base))])
        rows, columns = np.nonzero(np.isfinite(planes).all(0))
        self.values, self.area = planes[:, rows, columns], len(rows) * step * step
        self.points = np.array([window.left + 1 + step * columns, window.top + 1 + step * rows], float)

    def look_up(self, matrix: np.ndarray) -> np.ndarray:
        count, width = self.points.shape[1], 1024  # OpenCV takes maps of a limited side.
        maps = np.full((2, (count // width + 1) * width), -9, np.float32)
        maps[:, :count] = np.nan_to_num(moved(matrix, *self.points) - self.origin, nan=-9).clip(-9, 1e5)
        return sampled(self.other, *maps.reshape(2, -1, width)).ravel()[:count]


def refine(patches: list[Patch], matrix: np.ndarray, motion: str) -> tuple[Fit, float]:
    """Inverse-compositional Gauss-Newton steps with Cauchy weights. Also returns the correlation's significance."""
    template, across, down = np.concatenate([patch.values for patch in patches], axis=1).astype(float)
    points = np.concatenate([patch.points for patch in patches], axis=1)
    if len(template) < 32:
        raise RegistrationError("there are too few valid pixels")
    centre, radius = points.mean(1), max(np.ptp(points, axis=1).max() / 2, 1)
    x, y = (points - centre[:, None]) / radius
    radial = across * x + down * y
    terms = [across, down, across * x, across * y, down * x, down * y, -radial * x, -radial * y]
    jacobian = np.array(terms[: {"translation": 2, "affine": 6, "homography": 8}[motion]])
    unit = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
    for _ in range(_STEPS):
        found = np.concatenate([patch.look_up(matrix) for patch in patches])
        seen = np.isfinite(found)
        if seen.sum() < max(32, _LEAST_OVERLAP * len(seen)):
            raise RegistrationError("they hardly overlap")
        found = np.where(seen, found, 0)
        energy = template @ (template * seen)
        if not energy * (found @ found) > 1e-4 * seen.sum() ** 2:
            raise RegistrationError("there is no texture to match")
        correlation = float(template @ found / math.sqrt(energy * (found @ found)))
        gain = max(template @ found / energy, 0.3)
        residual = found / gain - template
        spread = 3.5 * np.median(np.abs(residual[seen][::4])) + 1e-3
        weighted = jacobian * (seen / (1 + (residual / spread) ** 2))
        hessian = weighted @ jacobian.T
        weakest, strongest = np.linalg.eigvalsh(hessian[:2, :2])
        if not weakest > 5e-3 * strongest:
            raise RegistrationError("the texture runs one way only, so the shift along it is unknown")
        step = np.zeros(8)
        step[: len(hessian)] = np.linalg.lstsq(hessian, weighted @ residual, rcond=1e-9)[0]
        update = np.eye(3) + np.array([[*step[2:4], step[0]], [*step[4:6], step[1]], [*step[6:], 0]]) / radius
        matrix = matrix @ unit @ np.linalg.solve(update, np.linalg.inv(unit))
        if np.abs(step).sum() < _SETTLED:
            break
    observations = min(seen.sum(), sum(patch.area for patch in patches) * seen.mean() / _PIXELS_PER_OBSERVATION)
    return Fit(matrix / matrix[2, 2], correlation, float(seen.mean())), correlation * math.sqrt(observations)
