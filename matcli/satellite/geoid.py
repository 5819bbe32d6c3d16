"""What a surface model's heights are measured from. It is never guessed."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from matcli.errors import InputError
from matcli.geo.geodesy import near
from matcli.geo.grids import WGS84, reproject, to_pixels
from matcli.geo.rasters import Raster
from matcli.progress import log
from matcli.tiles import Window

# From longitudes and latitudes, stacked, to the metres that turn a height into one above the ellipsoid.
Geoid = Callable[[np.ndarray], np.ndarray]

_LARGEST_UNDULATION = 150  # The Earth's run from -107 to 86 m.
# Metres in a unit of height, by the letters of its name as GDAL, ArcGIS, ERDAS and PROJ write it.
_HEIGHT_UNITS = {
    r"m|met(er|re)s?": 1.0,
    r"(int(l|ernational)?)?(ft|foot|feet)(int(l|ernational)?)?": 0.3048,
    r"(us|ussurvey|survey)(ft|foot|feet)|(ft|foot|feet)(us|ussurvey|survey)": 1200 / 3937,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"km|kilomet(er|re)s?": 1000.0,
}
_UNSTATED = ("", "unknown", "unnamed", "unspecified", "none")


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
        result[known] = np.where(weights > 0, corners * weights, 0).sum((0, 1))
        if not (np.abs(result[known]) <= _LARGEST_UNDULATION).all():
            raise InputError(f"{raster.name}: gives no geoid height for this scene; give a geoid grid that covers it")
        return result

    return undulation


@dataclass(frozen=True)
class _Heights:
    """What a CRS says about heights. `vertical` is its vertical CRS as PROJJSON, if that is based on a geoid."""

    axis: dict[str, Any] | None = None
    vertical: dict[str, Any] | None = None
    is_ellipsoidal: bool = False


def _declared_heights(dsm: Raster) -> _Heights:
    description = dsm.dataset.crs.to_dict(projjson=True)
    if description["type"] != "CompoundCRS":
        axes = description.get("source_crs", description).get("coordinate_system", {}).get("axis", [])
        return _Heights(axes[2], is_ellipsoidal=True) if len(axes) > 2 else _Heights()
    vertical = description["components"][1]
    own = vertical.get("source_crs", vertical)
    axis = own["coordinate_system"]["axis"][0]
    datum = (own.get("datum") or own.get("datum_ensemble") or {}).get("name", "unknown").lower()
    if "ellipsoid" in f"{datum} {own.get('name', '').lower()}":
        return _Heights(axis, is_ellipsoidal=True)
    # A GeoTIFF may state the unit of its heights and nothing else.
    is_unknown = datum in _UNSTATED and own.get("name", "").lower() in _UNSTATED
    return _Heights(axis, None if is_unknown else vertical)


def metres_per_unit(dsm: Raster) -> float:
    """Return the factor that turns the values of a surface model into metres upwards."""
    assert dsm.grid.crs
    if axis := _declared_heights(dsm).axis:
        factor = axis["unit"]["conversion_factor"] if isinstance(axis["unit"], dict) else 1.0
        return -factor if axis["direction"] == "down" else factor
    remedy = "state it with `gdal_edit.py -units ft` (or m)"
    unit = re.sub(r"[\W_]+", "", (dsm.dataset.units[0] or "").lower())
    if unit in _UNSTATED:
        if dsm.grid.crs.is_projected and not math.isclose(dsm.grid.crs.linear_units_factor[1], 1):
            raise InputError(f"{dsm.name}: its map units are not metres and its heights have no unit; {remedy}")
        return 1.0
    for names, metres in _HEIGHT_UNITS.items():
        if re.fullmatch(f"({names})(a(bove)?(m(ean)?)?s(ea)?l(evel)?)?", unit):
            return metres
    raise InputError(f"{dsm.name}: its heights are in '{dsm.dataset.units[0]}', which is no known unit; {remedy}")


def geoid_for(dsm: Raster, given: Geoid | None, given_none: bool, centre: np.ndarray) -> Geoid:
    """What `--geoid` says, checked against what the surface model declares."""
    heights = _declared_heights(dsm)
    vertical = heights.vertical
    if heights.is_ellipsoidal and given and not given_none:
        raise InputError(f"{dsm.name}: declares heights above the ellipsoid, so no geoid applies; leave out --geoid")
    if vertical and given_none:
        log.warning(f"{dsm.name}: declares {vertical.get('name')}, but --geoid none takes it as ellipsoidal")
    if given:
        return given
    if vertical:
        return _installed_geoid(dsm.name, vertical, centre)
    if heights.is_ellipsoidal:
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
