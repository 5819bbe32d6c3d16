"""How the made-up materials reflect: a diffuse spectrum, a glossy lobe, and brightening towards the sun."""

import numpy as np

from matcli.simulate.town import MATERIALS

WAVELENGTHS = np.array([427, 482, 547, 604, 660, 723, 824, 914])  # WorldView-3's eight bands, in nanometres.

# Percent albedo in the eight bands; its spread between objects; gloss, and the lobe's width in radians; backscatter.
_PROPERTIES = {
    "asphalt": ([7, 8, 9, 10, 10, 11, 12, 12], 0.25, 0.00, 0.5, 0.25),
    "concrete": ([15, 18, 21, 23, 24, 25, 26, 26], 0.25, 0.00, 0.5, 0.10),
    "glass": ([8, 9, 10, 9, 9, 9, 8, 8], 0.30, 0.45, 0.16, 0.0),
    "tree": ([2, 3, 6, 4, 3, 17, 34, 33], 0.15, 0.00, 0.5, 0.60),
    "grass": ([3, 4, 8, 7, 6, 20, 34, 34], 0.15, 0.01, 0.5, 0.25),
    "metal": ([15, 17, 18, 19, 19, 19, 19, 19], 0.35, 0.28, 0.28, 0.0),
    "ceramic": ([6, 7, 10, 17, 21, 24, 27, 28], 0.20, 0.04, 0.35, 0.10),
    "solar panel": ([7, 6, 5, 4, 4, 5, 6, 8], 0.25, 0.20, 0.20, 0.0),
    "water": ([5, 5, 5, 3, 2, 1.5, 1, 1], 0.25, 0.10, 0.22, 0.0),
    "polymer": ([20, 26, 29, 30, 30, 30, 30, 29], 0.30, 0.09, 0.35, 0.0),
}
_ALBEDO, _SPREAD, _GLOSS, _WIDTH, _BACKSCATTER = (
    np.array(column, np.float32) for column in zip(*(_PROPERTIES[name] for name in MATERIALS), strict=True)
)
# For each band: the reflectance that the air adds, and the share of the light that comes from the sky.
_HAZE = (0.085 * (427 / WAVELENGTHS) ** 3).astype(np.float32)[:, None, None]
_SKY_SHARE = (0.3 * (427 / WAVELENGTHS) ** 1.5).astype(np.float32)[:, None, None]
_TRANSMISSION = 0.8  # Of the atmosphere.


def direction(azimuth: float, elevation: float) -> np.ndarray:
    """Return the unit vector (east, north, up) for an azimuth and an elevation in degrees."""
    azimuth, elevation = np.radians([azimuth, elevation])
    return np.array([np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation)])


def top_of_atmosphere(
    materials: np.ndarray, tint: np.ndarray, normals: np.ndarray, is_lit: np.ndarray, sun: np.ndarray, eye: np.ndarray
) -> np.ndarray:
    """Return the top-of-atmosphere reflectance of each cell, as bands x height x width.

    Args:
        materials: Indices into MATERIALS, as height x width.
        tint: The shifts in brightness and in colour, as 2 x height x width.
        normals: The surface's unit normals, as height x width x 3.
        is_lit: Which cells the sun reaches, as height x width. The others get the sky's light alone.
        sun: The unit vector towards the sun.
        eye: The unit vector towards the camera.
    """
    slope = np.log(WAVELENGTHS / 620, dtype=np.float32)[:, None, None]
    variation = np.exp(_SPREAD[materials] * (tint[0] + tint[1] * slope))
    albedo = np.moveaxis(_ALBEDO[materials], 2, 0) / 100 * variation
    halfway = (sun + eye) / np.linalg.norm(sun + eye)
    off_specular = np.arccos((normals @ halfway).clip(-1, 1))
    lobe = _GLOSS[materials] * np.exp(-np.square(off_specular / _WIDTH[materials]))
    hot_spot = 1 + _BACKSCATTER[materials] * (2 * np.exp(-np.arccos(sun @ eye) / 0.6) - 0.7)
    direct = is_lit * (normals @ sun).clip(0) / sun[2]
    return _HAZE + _TRANSMISSION * ((1 - _SKY_SHARE) * direct * (albedo * hot_spot + lobe) + _SKY_SHARE * albedo)
