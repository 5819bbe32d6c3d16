"""Map grids: choosing one for a scene, and moving points between coordinate systems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from matcli.errors import InputError
from matcli.geo.geodesy import metres_between, near
from matcli.geo.geotiffs import check_size
from matcli.geo.rasters import Grid
from matcli.tiles import Window

WGS84 = CRS.from_epsg(4326)

Bounds = tuple[float, float, float, float]  # left, bottom, right, top

_POINTS_PER_EDGE = 9


def reproject(points: np.ndarray, source: CRS, target: CRS) -> np.ndarray:
    """x and y on the first axis; NaN where the target has no such place."""
    if source == target:
        return points
    try:
        moved = np.array(warp.transform(source, target, points[0].ravel().tolist(), points[1].ravel().tolist()))
    except CPLE_BaseError:
        return np.full(points.shape, np.nan)
    return np.where(np.isfinite(moved), moved, np.nan).reshape(points.shape)


def to_map(grid: Grid, columns: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """The coordinates of pixel centres."""
    columns, rows = np.broadcast_arrays(columns, rows)
    return np.array(grid.transform @ (columns + 0.5, rows + 0.5))


def to_pixels(grid: Grid, points: np.ndarray) -> np.ndarray:
    return np.array(~grid.transform @ (points[0], points[1])) - 0.5


def outline(window: Window) -> np.ndarray:
    """Columns and rows round the outer edge of a window's pixels."""
    along, ones = np.linspace(0, 1, _POINTS_PER_EDGE), np.ones(_POINTS_PER_EDGE)
    across, down = np.concatenate([along, ones, along, 0 * ones]), np.concatenate([0 * ones, along, ones, along])
    return np.array([window.left - 0.5 + across * window.width, window.top - 0.5 + down * window.height])


def _cell_sides(grid: Grid) -> tuple[float, float]:
    """Those of the middle cell, in metres."""
    assert grid.crs
    row, column = grid.shape[0] // 2, grid.shape[1] // 2
    here, east, south = reproject(to_map(grid, [column, column + 1, column], [row, row, row + 1]), grid.crs, WGS84).T
    return metres_between(here, east), metres_between(here, south)


def cell_metres(grid: Grid) -> float:
    return max(_cell_sides(grid))


def cell_area(grid: Grid) -> float:
    return math.prod(_cell_sides(grid))


@dataclass(frozen=True)
class GroundOutline:
    """Longitudes and latitudes round an area, and the resolution in metres of the image that covers it."""

    points: np.ndarray
    resolution: float

    @property
    def centre(self) -> np.ndarray:
        return np.array([near(self.points[0], self.points[0, 0]).mean(), self.points[1].mean()])

    def bounds(self, crs: CRS, centre_longitude: float) -> Bounds:
        x, y = reproject(self.points, WGS84, crs)
        if not np.isfinite([x, y]).all():
            raise InputError(
                f"--crs {crs.to_string()[:40]}: does not reach this scene; choose another, or leave it out"
            )
        x = near(x, centre_longitude) if crs.is_geographic else x
        return x.min(), y.min(), x.max(), y.max()


def grid_outline(grid: Grid) -> GroundOutline:
    assert grid.crs
    columns, rows = outline(Window(0, 0, *grid.shape))
    return GroundOutline(reproject(to_map(grid, columns, rows), grid.crs, WGS84), cell_metres(grid))


def parse_crs(text: str) -> CRS:
    try:
        crs = CRS.from_user_input(text)
    except (CRSError, ValueError) as error:
        raise InputError(f"--crs {text}: is not a known coordinate system; give one such as EPSG:32631") from error
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"--crs {text}: is not a map's coordinate system; give one such as EPSG:32631")
    return crs


def local_crs(longitude: float, latitude: float) -> CRS:
    """The UTM zone, or beyond its reach the polar stereographic projection."""
    if not -80 <= latitude <= 84:
        return CRS.from_epsg(5041 if latitude > 0 else 5042)
    return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6))


def native_resolution(footprints: Sequence[GroundOutline], crs: CRS) -> float:
    """The finest of the images' resolutions, in the CRS's units and to two significant digits."""
    step = 1e-4
    longitude, latitude = footprints[0].centre
    ends = np.array([[longitude, longitude], [latitude, latitude - math.copysign(step, latitude)]])
    units_per_metre = np.linalg.norm(np.diff(reproject(ends, WGS84, crs))) / metres_between(*ends.T)
    return float(f"{min(footprint.resolution for footprint in footprints) * units_per_metre:.2g}")


def make_grid(crs: CRS, resolution: float, bounds: Bounds, snap: bool, name: str) -> Grid:
    """With `snap`, the edges move outwards to multiples of the resolution, so that grids made apart line up."""
    left, bottom, right, top = bounds
    if not (right > left and top > bottom and 0 < resolution < math.inf and math.isfinite(right - left + top - bottom)):
        raise InputError(
            f"{name}: the bounds or the resolution are empty; give LEFT BOTTOM RIGHT TOP in the CRS's units"
        )
    slack = 1e-6
    if snap:
        left, top = math.floor(left / resolution + slack) * resolution, math.ceil(top / resolution - slack) * resolution
    height, width = (max(math.ceil(extent / resolution - slack), 1) for extent in (top - bottom, right - left))
    grid = Grid((height, width), Affine(resolution, 0, left, 0, -resolution, top), crs)
    check_size(grid, name)
    return grid
