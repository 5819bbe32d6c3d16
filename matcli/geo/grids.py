"""Map grids: where their pixels lie, how large they are, and choosing one for a scene.

Arrays of points have x and y, or columns and rows, on their first axis. Column 0, row 0 is the first pixel's centre.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from rasterio.crs import CRS

from matcli.errors import InputError
from matcli.geo.geodesy import metres_between, reproject, wgs84, wrap_longitudes
from matcli.geo.geotiffs import check_size
from matcli.geo.rasters import Grid
from matcli.tiles import Window

Bounds = tuple[float, float, float, float]  # left, bottom, right, top

_POINTS_PER_EDGE = 9  # A straight edge is curved in another CRS, so its corners are not enough.
_MAX_SCALE_ERROR = 0.01  # UTM stays within this even a zone away, and Web Mercator only near the equator.
_ROUNDING_SLACK = 1e-6  # In cells. An edge this close to a multiple of the resolution is taken as on it.


def to_map(grid: Grid, columns: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """Return the x and y (2 x ...) of pixel centres, in the grid's CRS. `columns` and `rows` are broadcast."""
    columns, rows = np.broadcast_arrays(columns, rows)
    return np.array(grid.transform @ (columns + 0.5, rows + 0.5))


def to_lonlat(grid: Grid, columns: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """Return the longitudes and latitudes (2 x ...) of pixel centres of a grid that has a CRS."""
    assert grid.crs
    return reproject(to_map(grid, columns, rows), grid.crs, wgs84())


def to_pixels(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the fractional columns and rows (2 x ...) of points in the grid's CRS."""
    return np.array(~grid.transform @ (points[0], points[1])) - 0.5


def outline(window: Window) -> np.ndarray:
    """Return columns and rows (2 x n) along the outer edge of a window's pixels: top, right, bottom and left."""
    ramp = np.linspace(0, 1, _POINTS_PER_EDGE)
    zeros = np.zeros(_POINTS_PER_EDGE)
    ones = np.ones(_POINTS_PER_EDGE)
    across = np.concatenate([ramp, ones, ramp, zeros])
    down = np.concatenate([zeros, ramp, ones, ramp])
    return np.array([window.left - 0.5 + across * window.width, window.top - 0.5 + down * window.height])


def cell_sides(grid: Grid) -> tuple[float, float]:
    """Return the width and height on the ground of the grid's middle cell, in metres."""
    row, column = grid.shape[0] // 2, grid.shape[1] // 2
    middle, right, below = to_lonlat(grid, [column, column + 1, column], [row, row, row + 1]).T
    return metres_between(middle, right), metres_between(middle, below)


def cell_metres(grid: Grid) -> float:
    """Return the longer side on the ground of the grid's middle cell, in metres."""
    return max(cell_sides(grid))


@dataclass(frozen=True)
class GroundOutline:
    """The ground that an image or an area of interest covers.

    Attributes:
        points: Longitudes and latitudes (2 x n) along its edge.
        resolution: The side of the image's pixels on the ground, in metres.
    """

    points: np.ndarray
    resolution: float

    @property
    def centre(self) -> np.ndarray:
        """The mean longitude and latitude of the points, also across the antimeridian."""
        longitudes, latitudes = self.points
        return np.array([wrap_longitudes(longitudes, longitudes[0]).mean(), latitudes.mean()])

    def bounds(self, crs: CRS, centre_longitude: float) -> Bounds:
        """Return the bounding box in `crs`. Longitudes are numbered to lie near `centre_longitude`."""
        x, y = reproject(self.points, wgs84(), crs)
        if not np.isfinite([x, y]).all():
            raise InputError(
                f"--crs {crs.to_string()[:40]}: does not reach this scene; choose another, or leave it out"
            )
        if crs.is_geographic:
            x = wrap_longitudes(x, centre_longitude)
        return x.min(), y.min(), x.max(), y.max()


def grid_outline(grid: Grid) -> GroundOutline:
    """Return the ground that a map grid covers."""
    columns, rows = outline(Window(0, 0, *grid.shape))
    return GroundOutline(to_lonlat(grid, columns, rows), cell_metres(grid))


def native_resolution(footprints: Sequence[GroundOutline], crs: CRS) -> float:
    """Return the finest of the images' resolutions, in the CRS's units and to two significant digits."""
    longitude, latitude = footprints[0].centre
    step = math.copysign(1e-4, latitude)  # In degrees. It is taken towards the equator, so as not to cross a pole.
    ends = np.array([[longitude, longitude], [latitude, latitude - step]])
    units_per_metre = np.linalg.norm(np.diff(reproject(ends, wgs84(), crs))) / metres_between(*ends.T)
    finest = min(footprint.resolution for footprint in footprints)
    return float(f"{finest * units_per_metre:.2g}")


def make_grid(crs: CRS, resolution: float, bounds: Bounds, snap: bool, name: str) -> Grid:
    """Return a north-up grid of square cells that covers `bounds`. They and `resolution` are in the CRS's units.

    With `snap`, the edges move outwards to multiples of the resolution, so that grids made apart line up. `name` is
    the input that messages blame.
    """
    left, bottom, right, top = bounds
    has_area = right > left and top > bottom and math.isfinite(right - left + top - bottom)
    if not (has_area and 0 < resolution < math.inf):
        raise InputError(
            f"{name}: the bounds or the resolution are empty; give LEFT BOTTOM RIGHT TOP in the CRS's units"
        )
    if snap:
        left = math.floor(left / resolution + _ROUNDING_SLACK) * resolution
        top = math.ceil(top / resolution - _ROUNDING_SLACK) * resolution
    height = max(math.ceil((top - bottom) / resolution - _ROUNDING_SLACK), 1)
    width = max(math.ceil((right - left) / resolution - _ROUNDING_SLACK), 1)
    grid = Grid((height, width), Affine(resolution, 0, left, 0, -resolution, top), crs)
    check_size(grid, name)
    return grid


def is_usual_map(grid: Grid) -> bool:
    """Return whether a grid is north-up and has square cells whose size is given in true metres."""
    step, turn_x, _, turn_y, row_step, _ = grid.transform[:6]
    if not (grid.crs and grid.crs.is_projected and step > 0 and turn_x == turn_y == 0):
        return False
    is_square = math.isclose(step, -row_step, rel_tol=_ROUNDING_SLACK)
    return is_square and all(math.isclose(side, step, rel_tol=_MAX_SCALE_ERROR) for side in cell_sides(grid))


def part_of_lattice(lattice: Grid, bounds: Bounds, name: str) -> Grid:
    """Return the grid that covers `bounds` with the cells of a usual map grid, which go on beyond its edges."""
    assert lattice.crs
    step, _, x, _, _, y = lattice.transform[:6]
    left, bottom, right, top = bounds
    margin = step / 100  # Bounds that have been through another CRS come back slightly off.
    inner = (left - x + margin, bottom - y + margin, right - x - margin, top - y - margin)
    grid = make_grid(lattice.crs, step, inner, snap=True, name=name)
    return Grid(grid.shape, Affine.translation(x, y) @ grid.transform, grid.crs)
