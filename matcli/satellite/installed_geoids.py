"""The geoids whose grids PROJ finds on this machine. Nothing is downloaded."""

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from matcli.errors import InputError
from matcli.geo.gdal_setup import PROJ_VARIABLES

if TYPE_CHECKING:
    import pyproj

# The vertical CRS of each geoid that `--geoid` knows by name.
NAMED_GEOIDS = {"egm96": "EPSG:5773", "egm2008": "EPSG:3855"}

_ELLIPSOIDAL = "EPSG:4979"
_SYSTEM_PREFIXES = ("/usr", "/usr/local", "/opt/homebrew")  # Package managers put PROJ's grids in share/proj of these.


def installed_geoid(subject: str, vertical_crs: str, centre: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return PROJ's conversion from a vertical CRS as a `Geoid`, or raise InputError that says how to get its grid.

    Args:
        subject: How that message begins.
        vertical_crs: The vertical CRS, as a code or as WKT.
        centre: The longitude and latitude of the scene.
    """
    from pyproj import Transformer
    from pyproj.crs import CompoundCRS
    from pyproj.exceptions import ProjError

    _add_grid_folders()
    source = CompoundCRS("heights above the geoid", ["EPSG:4326", vertical_crs])

    def no_grid() -> InputError:
        return InputError(f"{subject}, and that geoid's grid is not installed; {_how_to_get_grid(source, centre)}")

    try:
        # Without the grid, a "ballpark" conversion would leave the heights as they are, and say nothing.
        transformer = Transformer.from_crs(source, _ELLIPSOIDAL, always_xy=True, allow_ballpark=False)
    except ProjError as error:
        raise no_grid() from error

    def undulation(points: np.ndarray) -> np.ndarray:
        known = np.isfinite(points).all(0)
        longitudes, latitudes = points[:, known]
        heights = np.full(known.shape, np.nan)
        heights[known] = transformer.transform(longitudes, latitudes, np.zeros(len(longitudes)))[2]
        if not np.isfinite(heights[known]).all():
            raise no_grid()
        return heights

    undulation(centre[:, None])  # Fail before any work is done.
    return undulation


def _how_to_get_grid(source: pyproj.CRS, centre: np.ndarray) -> str:
    """Return the remedy for a missing grid, with the name of the file that PROJ would use at the scene."""
    from pyproj.transformer import AreaOfInterest, TransformerGroup

    with warnings.catch_warnings(action="ignore"):  # It warns of the very grid that is missing.
        group = TransformerGroup(source, _ELLIPSOIDAL, area_of_interest=AreaOfInterest(*centre, *centre))
    grids = [grid.short_name for operation in group.unavailable_operations for grid in operation.grids if grid.url]
    if not grids:
        return "get it from its publisher and pass --geoid FILE, or pass --geoid METRES"
    return (
        f"run `pyproj sync --file {grids[0]}`, or download https://cdn.proj.org/{grids[0]} and pass it as --geoid FILE"
    )


def _add_grid_folders() -> None:
    """Add the usual folders of grids to pyproj's search path, after its own database. Its wheels know none of them."""
    from pyproj import datadir

    prefixes = [sys.prefix, os.environ.get("CONDA_PREFIX"), *_SYSTEM_PREFIXES]
    folders = [os.environ.get(name) for name in PROJ_VARIABLES]
    folders += [f"{prefix}/share/proj" for prefix in prefixes if prefix and Path(prefix, "share/proj").is_dir()]
    for folder in filter(None, folders):
        if folder not in datadir.get_data_dir().split(os.pathsep):
            datadir.append_data_dir(folder)
