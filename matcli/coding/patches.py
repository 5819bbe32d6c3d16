"""Cutting contrast-normalised patches out of a photo at several scales, and whitening them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_CONTRAST_FLOOR = 10 / 255**2  # Added to a patch's variance, so that noise in a flat patch stays faint.
_WHITENING_FLOOR = 0.1


class Scale(NamedTuple):
    """The photo is blurred by a Gaussian of `sigma` pixels, and a patch takes every `spacing`-th pixel of that."""

    sigma: float
    spacing: int


def grey(photo: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)


class Patches:
    """The patches of one float32 RGB photo. Each joins all the `scales` around one centre."""

    def __init__(self, photo: np.ndarray, size: int, colour: bool, scales: Sequence[Scale]) -> None:
        image = photo if colour else grey(photo)
        self.shape, self.size, self.scales = photo.shape[:2], size, scales
        self.margin = size * max(scale.spacing for scale in scales) // 2
        blurred = [cv2.GaussianBlur(image, (0, 0), sigma) if sigma else image for sigma, _ in scales]
        planes = np.stack(blurred).reshape(len(scales), *self.shape, -1)
        self.planes = np.pad(planes, [(0, 0), *[(self.margin, self.margin)] * 2, (0, 0)], "reflect")
        level, row, column, channel = np.indices((len(scales), size, size, self.planes.shape[3]))
        spacing = np.array([scale.spacing for scale in scales])[level]
        row, column = (index * spacing - (size - 1) * spacing // 2 + self.margin for index in (row, column))
        self.offsets = np.ravel_multi_index((level, row, column, channel), self.planes.shape).ravel()

    def grid(self, stride: int) -> np.ndarray:
        """Centres, as row and column, of the patches that lie within the photo at its own scale."""
        axes = [np.arange((side - self.size) % stride // 2, side - self.size + 1, stride) for side in self.shape]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=2).reshape(-1, 2) + (self.size - 1) // 2

    def scattered(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(np.array(self.shape) - self.size + 1, size=(count, 2)) + (self.size - 1) // 2

    def cut(self, centres: np.ndarray) -> np.ndarray:
        starts = (centres[:, 0] * self.planes.shape[2] + centres[:, 1]) * self.planes.shape[3]
        values = self.planes.take(starts[:, None] + self.offsets).reshape(len(starts), len(self.scales), -1)
        values -= values.mean(2, keepdims=True)
        variance = np.einsum("ijk,ijk->ij", values, values)[..., None] / (values.shape[2] - 1)
        return (values / np.sqrt(variance + _CONTRAST_FLOOR)).reshape(len(starts), -1)


def fit_whitening(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the matrix of ZCA: `(patches - mean) @ matrix`."""
    mean = patches.mean(0, dtype=np.float64)
    values, axes = np.linalg.eigh(patches.T @ patches / len(patches) - np.outer(mean, mean))
    return mean.astype(np.float32), (axes / np.sqrt(values.clip(0) + _WHITENING_FLOOR) @ axes.T).astype(np.float32)
