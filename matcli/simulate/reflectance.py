"""How the made-up materials reflect: a diffuse spectrum, a glossy lobe, and brightening towards the sun."""

import numpy as np

from matcli.simulate.town import MATERIALS

WAVELENGTHS = np.array([427, 482, 547, 604, 660, 723, 824, 914])  # WorldView-3's eight bands, in nanometres.

# Albedo in the eight bands; its spread between objects; gloss, and the lobe's width in radians; backscatter.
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
_HAZE = (0.085 * (427 / WAVELENGTHS) ** 3).astype(np.float32)[:, None, None]
_SKY_SHARE = (0.3 * (427 / WAVELENGTHS) ** 1.5).astype(np.float32)[:, None, None]
_TRANSMISSION = 0.8


def direction(azimuth: float, elevation: float) -> np.ndarray:
    """East, north and up, from degrees."""
    azimuth, elevation = np.radians([azimuth, elevation])
    return np.array([np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation)])


def top_of_atmosphere(
    materials: np.ndarray, tint: np.ndarray, normals: np.ndarray, is_lit: np.ndarray, sun: np.ndarray, eye: np.ndarray
) -> np.ndarray:
    """Bands x height x width. `normals` are height x width x 3; shadows get the sky's light alone."""
    slope = np.log(WAVELENGTHS / 620, dtype=np.float32)[:, None, None]
    albedo = np.moveaxis(_ALBEDO[materials], 2, 0) / 100 * np.exp(_SPREAD[materials] * (tint[0] + tint[1] * slope))
    halfway = (sun + eye) / np.linalg.norm(sun + eye)
    lobe = _GLOSS[materials] * np.exp(-np.square(np.arccos((normals @ halfway).clip(-1, 1)) / _WIDTH[materials]))
    hot_spot = 1 + _BACKSCATTER[materials] * (2 * np.exp(-np.arccos(sun @ eye) / 0.6) - 0.7)
    direct = is_lit * (normals @ sun).clip(0) / sun[2]
    return _HAZE + _TRANSMISSION * ((1 - _SKY_SHARE) * direct * (albedo * hot_spot + lobe) + _SKY_SHARE * albedo)
