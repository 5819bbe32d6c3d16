"""The settings under which GDAL and PROJ run. Importing this module changes nothing; its first use does."""

import ctypes
import os
import threading
from contextlib import suppress
from functools import cache

import rasterio
from rasterio.crs import CRS
from rasterio.env import PROJDataFinder, set_proj_data_search_path
from rasterio.errors import CRSError

from matcli.errors import InputError

# The environment variables that name the folder of PROJ's database and grids, in their order of precedence.
PROJ_VARIABLES = ("PROJ_DATA", "PROJ_LIB")

# GDAL's default cache is a twentieth of the machine's memory, which a job on a shared node does not have.
_GDAL_CACHE_BYTES = 256 << 20
_PREPARING = threading.Lock()


def gdal_settings() -> rasterio.Env:
    """Return the environment in which rasters are opened. By default GDAL hides a GeoTIFF 1.0's vertical CRS."""
    prepare_libraries()
    return rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES, GTIFF_REPORT_COMPD_CS=True)


def prepare_libraries() -> None:
    """Set up PROJ and libtiff, once in a process. Call it before making a CRS outside `gdal_settings`."""
    with _PREPARING:
        _prepare_once()


@cache
def _prepare_once() -> None:
    _ensure_proj_database()
    _silence_libtiff()


def _ensure_proj_database() -> None:
    """Make PROJ use rasterio's own database if PROJ_DATA names a folder without one that it can read.

    QGIS, conda and cluster modules set that variable for their own version of PROJ.
    """
    variable = next((name for name in PROJ_VARIABLES if name in os.environ), None)
    if variable is None or _knows_epsg_codes():
        return
    folder = os.environ[variable]
    if bundled := PROJDataFinder().search_wheel():
        for name in PROJ_VARIABLES:  # rasterio reads them again whenever it starts GDAL.
            os.environ.pop(name, None)
        os.environ.setdefault("PROJ_USER_WRITABLE_DIRECTORY", folder)  # Its geoid grids still serve.
        set_proj_data_search_path(bundled)
    if not _knows_epsg_codes():
        raise InputError(f"{variable}={folder}: has no proj.db that this version of PROJ reads; unset {variable}")


def _knows_epsg_codes() -> bool:
    try:
        with rasterio.Env():
            return bool(CRS.from_epsg(4326))
    except CRSError:
        return False


def _silence_libtiff() -> None:
    """Stop libtiff from printing a failed write itself. GDAL raises the error too, and the stage reports that."""
    with suppress(OSError, AttributeError):  # A GDAL with a libtiff of its own inside has no such function.
        ctypes.CDLL(rasterio.crs.__file__).TIFFSetErrorHandler(None)
