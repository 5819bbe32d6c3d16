"""Coordinate systems, moving points between them, and distances on the ground.

Points go through rasterio's PROJ, which is loaded already. Importing pyproj would add about a fifth to the time of a
short stage such as `grid`, so it is loaded only for what rasterio's public API cannot do.
"""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from rasterio import warp
from rasterio.crs import CRS
from rasterio.errors import CRSError

from matcli.errors import InputError
from matcli.geo.gdal_setup import prepare_libraries

if TYPE_CHECKING:
    from pyproj import Transformer

_GEOCENTRIC = 4978  # The EPSG code of WGS 84's x, y and z in metres from the Earth's centre.


@cache
def epsg_crs(code: int) -> CRS:
    """Return the CRS with an EPSG code."""
    prepare_libraries()
    return CRS.from_epsg(code)


def wgs84() -> CRS:
    """Return the CRS of longitudes and latitudes in degrees."""
    return epsg_crs(4326)


def parse_crs(text: str) -> CRS:
    """Return the projected or geographic CRS that `--crs` names."""
    prepare_libraries()
    try:
        crs = CRS.from_user_input(text)
    except (CRSError, ValueError) as error:
        raise InputError(f"--crs {text}: is not a known coordinate system; give one such as EPSG:32631") from error
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"--crs {text}: is not a map's coordinate system; give one such as EPSG:32631")
    return crs


def local_crs(longitude: float, latitude: float) -> CRS:
    """Return a point's UTM zone, or beyond UTM's reach the polar stereographic projection.

    The zone is computed, since looking it up in PROJ's database takes 70 ms.
    """
    if not -80 <= latitude <= 84:
        return epsg_crs(5041 if latitude > 0 else 5042)
    zone = int((longitude + 180) % 360 // 6) + 1
    return epsg_crs((32600 if latitude >= 0 else 32700) + zone)


def reproject(points: np.ndarray, source: CRS, target: CRS) -> np.ndarray:
    """Return `points` in another CRS, with NaN for those that have no place in it.

    The first axis holds x and y (longitude before latitude), and optionally z. The result has the same shape.
    """
    if source == target:
        return points
    coordinates = points.reshape(len(points), -1)
    try:
        moved = np.array(warp.transform(source, target, *coordinates.tolist()))
    except Exception:  # rasterio gives up on all the points if one fails, with an exception class that is private.
        transformer = _transformer(source.to_wkt(), target.to_wkt())
        moved = np.array(transformer.transform(*coordinates)) if transformer else np.full(coordinates.shape, np.nan)
    return np.where(np.isfinite(moved), moved, np.nan).reshape(points.shape)


@lru_cache(16)
def _transformer(source_wkt: str, target_wkt: str) -> Transformer | None:
    """Return pyproj's transformer, or None if nothing links the two CRSs. Threads may share it."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source_wkt, target_wkt, always_xy=True)
    except ProjError:
        return None


def geocentric(points: np.ndarray) -> np.ndarray:
    """Return x, y and z (3 x ...) in metres from the Earth's centre, for longitudes and latitudes on the ellipsoid."""
    return reproject(np.array([*points, np.zeros(points.shape[1:])]), wgs84(), epsg_crs(_GEOCENTRIC))


def metres_between(first: ArrayLike, second: ArrayLike) -> float:
    """Return the straight distance between two points of (longitude, latitude) on the ellipsoid."""
    return float(np.linalg.norm(np.diff(geocentric(np.array([first, second]).T))))


def wrap_longitudes(longitudes: ArrayLike, centre: ArrayLike) -> np.ndarray:
    """Return the same meridians, numbered to lie within 180 degrees of `centre`."""
    longitudes = np.asarray(longitudes)
    return longitudes - 360 * np.round((longitudes - centre) / 360)
