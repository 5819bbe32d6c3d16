"""What a surface model's heights are measured from, and in which unit. The datum is never guessed."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from matcli.errors import InputError
from matcli.geo.geodesy import reproject, wgs84, wrap_longitudes
from matcli.geo.grids import to_pixels
from matcli.geo.rasters import Raster
from matcli.progress import log
from matcli.satellite.installed_geoids import NAMED_GEOIDS, installed_geoid
from matcli.tiles import Window

if TYPE_CHECKING:
    import pyproj

# Takes longitudes and latitudes (2 x ...) and returns the geoid's undulation there: the metres that are added to a
# height above the geoid to get one above the ellipsoid.
Geoid = Callable[[np.ndarray], np.ndarray]

_MAX_UNDULATION = 150  # In metres. The Earth's run from -107 to 86.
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
_ABOVE_SEA_LEVEL = r"a(bove)?(m(ean)?)?s(ea)?l(evel)?"  # It may follow a unit, as in "m a.s.l.".
_UNSTATED = ("", "unknown", "unnamed", "unspecified", "none")


def constant_geoid(metres: float) -> Geoid:
    """Return a geoid that lies `metres` above the ellipsoid everywhere."""
    if not abs(metres) <= _MAX_UNDULATION:
        raise InputError(f"--geoid {metres:g}: no geoid lies that far from the ellipsoid; give its height in metres")
    return lambda points: np.full(points.shape[1:], metres)


def grid_geoid(raster: Raster) -> Geoid:
    """Return the geoid that a raster of undulations in metres describes. The raster must stay open while it is used."""
    crs = raster.grid.crs
    if not crs:
        raise InputError(f"{raster.name}: is not a georeferenced geoid grid; give one such as us_nga_egm08_25.tif")
    height, width = raster.grid.shape
    centre_x = (raster.grid.transform @ (width / 2, height / 2))[0]
    columns_per_turn = round(360 / abs(raster.grid.transform.a)) if crs.is_geographic else 0
    period = columns_per_turn if width >= columns_per_turn else 0

    def undulation(points: np.ndarray) -> np.ndarray:
        known = np.isfinite(points).all(0)
        result = np.full(known.shape, np.nan)
        if not known.any():
            return result
        x, y = reproject(points[:, known], wgs84(), crs)
        if crs.is_geographic:
            x = wrap_longitudes(x, centre_x)
        result[known] = _bilinear(raster, to_pixels(raster.grid, np.array([x, y])), period)
        if not (np.abs(result[known]) <= _MAX_UNDULATION).all():
            raise InputError(f"{raster.name}: gives no geoid height for this scene; give a geoid grid that covers it")
        return result

    return undulation


def _bilinear(raster: Raster, pixels: np.ndarray, period: int) -> np.ndarray:
    """Interpolate the first band at columns and rows (2 x n). Columns repeat after `period`, unless that is 0."""
    height, width = raster.grid.shape
    top_left = np.floor(np.nan_to_num(pixels, nan=-9)).astype(int)  # NaN goes outside the raster.
    across, down = pixels - top_left
    columns, rows = top_left[:, None] + np.array([[0], [1]])  # Each point's two neighbours, as 2 x n.
    columns = np.clip(columns % period if period else columns, -1, width)
    rows = np.clip(rows, -1, height)
    window = Window.around(rows.min(), columns.min(), rows.max(), columns.max())
    corners = raster.read_float(window, [0])[0][rows[:, None] - window.top, columns[None] - window.left]
    weights = np.array([1 - down, down])[:, None] * np.array([1 - across, across])[None]
    return np.where(weights > 0, corners * weights, 0).sum((0, 1))


@dataclass(frozen=True)
class _DeclaredHeights:
    """What a CRS says about heights.

    Attributes:
        metres_per_unit: The factor to metres upwards, which is negative for depths, if the CRS has a vertical axis.
        vertical_crs: Its vertical CRS, if that is based on a geoid.
        is_ellipsoidal: Whether it says that heights are measured from the ellipsoid.
    """

    metres_per_unit: float | None = None
    vertical_crs: pyproj.CRS | None = None
    is_ellipsoidal: bool = False


def _declared_heights(dsm: Raster) -> _DeclaredHeights:
    """Return what the CRS of a surface model says about its heights."""
    wkt = dsm.dataset.crs.to_wkt(version="WKT2_2019")
    if wkt.count("AXIS[") < 3:  # Most have no vertical axis, and are spared the time that pyproj takes to load.
        return _DeclaredHeights()
    import pyproj

    crs = pyproj.CRS(wkt)
    if len(crs.axis_info) < 3:
        return _DeclaredHeights()
    axis = crs.axis_info[2]
    factor = -axis.unit_conversion_factor if axis.direction == "down" else axis.unit_conversion_factor
    if not crs.is_compound:
        return _DeclaredHeights(factor, is_ellipsoidal=True)
    vertical = crs.sub_crs_list[1]
    datum = (vertical.source_crs or vertical).datum  # One that names its own geoid grid wraps the plain CRS.
    names = [vertical.name.lower(), datum.name.lower() if datum else ""]
    if any("ellipsoid" in name for name in names):
        return _DeclaredHeights(factor, is_ellipsoidal=True)
    if all(name in _UNSTATED for name in names):  # A GeoTIFF may state the unit of its heights and nothing else.
        return _DeclaredHeights(factor)
    return _DeclaredHeights(factor, vertical)


def metres_per_unit(dsm: Raster) -> float:
    """Return the factor that turns the values of a surface model into metres upwards."""
    assert dsm.grid.crs
    if factor := _declared_heights(dsm).metres_per_unit:
        return factor
    remedy = "state it with `gdal_edit.py -units ft` (or m)"
    unit = re.sub(r"[\W_]+", "", (dsm.dataset.units[0] or "").lower())
    if unit in _UNSTATED:
        if dsm.grid.crs.is_projected and not math.isclose(dsm.grid.crs.linear_units_factor[1], 1):
            raise InputError(f"{dsm.name}: its map units are not metres and its heights have no unit; {remedy}")
        return 1.0
    for names, metres in _HEIGHT_UNITS.items():
        if re.fullmatch(f"({names})({_ABOVE_SEA_LEVEL})?", unit):
            return metres
    raise InputError(f"{dsm.name}: its heights are in '{dsm.dataset.units[0]}', which is no known unit; {remedy}")


def geoid_for(dsm: Raster, given: Geoid | None, given_none: bool, centre: np.ndarray) -> Geoid:
    """Return the geoid that a surface model's heights are measured from, or raise InputError if that is not known.

    Args:
        dsm: The surface model.
        given: The geoid that `--geoid` names, if any. It is checked against what the surface model declares.
        given_none: Whether that was `--geoid none`, which stands for the ellipsoid.
        centre: The longitude and latitude of the scene.
    """
    declared = _declared_heights(dsm)
    if declared.is_ellipsoidal and given and not given_none:
        raise InputError(f"{dsm.name}: declares heights above the ellipsoid, so no geoid applies; leave out --geoid")
    if declared.vertical_crs and given_none:
        log.warning(f"{dsm.name}: declares {declared.vertical_crs.name}, but --geoid none takes it as ellipsoidal")
    if given:
        return given
    if declared.vertical_crs:
        cause = f"{dsm.name}: its heights are {declared.vertical_crs.name}"
        return installed_geoid(cause, declared.vertical_crs.to_wkt(), centre)
    if declared.is_ellipsoidal:
        return constant_geoid(0)
    if dsm.dataset.driver == "SRTMHGT":  # The format has no header, and its heights are defined as EGM96.
        return installed_geoid(f"{dsm.name}: its heights are EGM96 height", NAMED_GEOIDS["egm96"], centre)
    raise InputError(
        f"{dsm.name}: does not say what its heights are measured from; pass --geoid none if from the ellipsoid "
        "(satellite stereo), egm96 for SRTM, egm2008 for Copernicus, or a geoid's FILE or METRES (most lidar)"
    )
