"""Simulated clouds, to paint over an image."""

import numpy as np

from matcli.simulate.town import noise
from matcli.tiles import Shape


def cloud_opacity(random: np.random.Generator, shape: Shape, size: float, cover: float) -> np.ndarray:
    """Return each pixel's opacity from 0 to 1, which is above a half in the share `cover` of them.

    The clouds are a few times `size` pixels wide, and have soft edges.
    """
    field = noise(random, shape, size)
    return (4 * (field - np.quantile(field, 1 - cover)) + 0.5).clip(0, 1)
