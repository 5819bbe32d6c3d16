"""Longitudes and distances on the WGS 84 ellipsoid."""

import numpy as np
from numpy.typing import ArrayLike

_SEMI_MAJOR_AXIS = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def near(longitude: ArrayLike, centre: ArrayLike) -> np.ndarray:
    """The same meridians, numbered to lie within 180 degrees of `centre`."""
    return np.asarray(longitude) - 360 * np.round((np.asarray(longitude) - centre) / 360)


def metres_between(first: tuple[float, float], second: tuple[float, float]) -> float:
    """The straight distance between two points of (longitude, latitude) on the ellipsoid."""
    longitude, latitude = np.radians([first, second]).T
    radius = _SEMI_MAJOR_AXIS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    ring = radius * np.cos(latitude)
    points = [
        ring * np.cos(longitude),
        ring * np.sin(longitude),
        radius * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude),
    ]
    return float(np.linalg.norm(np.diff(points)))
