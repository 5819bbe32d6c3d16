"""What a surface model's heights are measured from. It is never guessed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from matcli.errors import InputError
from matcli.io.rasters import Raster
from matcli.progress import log
from matcli.satellite.grids import WGS84, reproject, to_pixels
from matcli.satellite.rpc import near
from matcli.tiles import Window

# From longitudes and latitudes, stacked, to the metres that turn a height into one above the ellipsoid.
Geoid = Callable[[np.ndarray], np.ndarray]

_LARGEST_UNDULATION = 150  # The Earth's run from -107 to 86 m.
_FEET = {"ft": 0.3048, "foot": 0.3048, "feet": 0.3048, "us survey foot": 1200 / 3937, "ftus": 1200 / 3937}


def constant_geoid(metres: float) -> Geoid:
    if not abs(metres) <= _LARGEST_UNDULATION:
        raise InputError(f"--geoid {metres:g}: no geoid lies that far from the ellipsoid; give its height in metres")
    return lambda points: np.full(points.shape[1:], metres)


def grid_geoid(raster: Raster) -> Geoid:
    crs, (height, width) = raster.grid.crs, raster.grid.shape
    if not crs:
        raise InputError(f"{raster.name}: is not a georeferenced geoid grid; give one such as us_nga_egm08_25.tif")
    turn = round(360 / abs(raster.grid.transform.a)) if crs.is_geographic else None
    middle = (raster.grid.transform @ (width / 2, height / 2))[0]
    scale, offset = raster.dataset.scales[0], raster.dataset.offsets[0]

    def undulation(points: np.ndarray) -> np.ndarray:
        known = np.isfinite(points).all(0)
        result = np.full(known.shape, np.nan)
        if not known.any():
            return result
        x, y = reproject(points[:, known], WGS84, crs)
        column, row = to_pixels(raster.grid, np.array([near(x, middle) if turn else x, y]))
        columns, rows = (
            np.floor(np.nan_to_num(axis, nan=-9)).astype(int) + np.array([[0], [1]]) for axis in (column, row)
        )
        across, down = column - columns[0], row - rows[0]
        columns = np.clip(columns % turn if turn and width >= turn else columns, -1, width)
        rows = np.clip(rows, -1, height)
        window = Window.around(rows.min(), columns.min(), rows.max(), columns.max())
        corners = raster.read_float(window, [0])[0][rows[:, None] - window.top, columns[None] - window.left]
        weights = np.array([1 - down, down])[:, None] * np.array([1 - across, across])[None]
        result[known] = np.where(weights > 0, corners * weights, 0).sum((0, 1)) * scale + offset
        if not (np.abs(result[known]) <= _LARGEST_UNDULATION).all():
            raise InputError(f"{raster.name}: gives no geoid height for this scene; give a geoid grid that covers it")
        return result

    return undulation


def split_crs(crs: CRS) -> tuple[CRS, dict[str, Any] | None, dict[str, Any] | None]:
    """The horizontal part, the vertical CRS if there is one, and the height axis if there is one."""
    description = crs.to_dict(projjson=True)
    if description["type"] == "CompoundCRS":
        horizontal, vertical = description["components"][:2]
        axis = vertical.get("source_crs", vertical)["coordinate_system"]["axis"][0]
        is_ellipsoidal = "ellipsoid" in vertical.get("source_crs", vertical).get("datum", {}).get("name", "").lower()
        return CRS.from_dict(horizontal), None if is_ellipsoidal else vertical, axis
    axes = description.get("source_crs", description).get("coordinate_system", {}).get("axis", [])
    return crs, None, axes[2] if len(axes) > 2 else None


def metres_per_unit(dsm: Raster) -> float:
    assert dsm.grid.crs
    axis, band_unit = split_crs(dsm.grid.crs)[2], (dsm.dataset.units[0] or "").lower()
    if axis:
        factor = axis["unit"]["conversion_factor"] if isinstance(axis["unit"], dict) else 1.0
        return -factor if axis["direction"] == "down" else factor
    in_feet = dsm.grid.crs.is_projected and not math.isclose(dsm.grid.crs.linear_units_factor[1], 1)
    if in_feet and not band_unit:
        raise InputError(
            f"{dsm.name}: its map units are not metres and its heights have no unit; "
            "state it with `gdal_edit.py -units ft` (or m)"
        )
    return _FEET.get(band_unit, 1.0)


def geoid_for(dsm: Raster, given: Geoid | None, given_none: bool, centre: np.ndarray) -> Geoid:
    """What `--geoid` says, checked against what the surface model declares."""
    assert dsm.grid.crs
    _, vertical, axis = split_crs(dsm.grid.crs)
    if vertical is None and axis and given and not given_none:
        raise InputError(f"{dsm.name}: declares heights above the ellipsoid, so no geoid applies; leave out --geoid")
    if vertical and given_none:
        log.warning(f"{dsm.name}: declares {vertical.get('name')}, but --geoid none takes it as ellipsoidal")
    if given:
        return given
    if vertical:
        return _installed_geoid(dsm.name, vertical, centre)
    if axis:
        return constant_geoid(0)
    raise InputError(
        f"{dsm.name}: does not say what its heights are measured from; pass --geoid none if from the ellipsoid "
        "(satellite stereo), or --geoid FILE or METRES if from sea level (SRTM, Copernicus, most lidar)"
    )


def _installed_geoid(name: str, vertical: dict[str, Any], centre: np.ndarray) -> Geoid:
    """PROJ's own conversion. Where it lacks the grid it changes nothing and says nothing, so the result is checked."""
    parts = [WGS84.to_dict(projjson=True), vertical]
    source, target = CRS.from_dict({"type": "CompoundCRS", "name": "", "components": parts}), CRS.from_epsg(4979)

    def undulation(points: np.ndarray) -> np.ndarray:
        x, y = np.nan_to_num(points).reshape(2, -1).tolist()
        try:
            heights = np.array(warp.transform(source, target, x, y, [0.0] * len(x))[2]).reshape(points.shape[1:])
        except CPLE_BaseError:
            heights = np.zeros(points.shape[1:])
        if not heights.any():
            raise InputError(
                f"{name}: its heights are {vertical.get('name')}, and that geoid's grid is not installed; "
                "get it from cdn.proj.org and pass --geoid FILE, or pass --geoid METRES"
            )
        return heights

    undulation(centre[:, None])
    return undulation
