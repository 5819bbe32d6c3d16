"""The ground that a raw view is put on, as the options `--dsm`, `--height` and `--geoid` describe it."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from matcli.geo.grids import GroundOutline
from matcli.geo.rasters import Raster, open_raster
from matcli.io.locations import Location
from matcli.satellite.geoid import Geoid, constant_geoid, geoid_for, grid_geoid
from matcli.satellite.installed_geoids import NAMED_GEOIDS, installed_geoid
from matcli.satellite.rpc import Camera, camera_outline
from matcli.satellite.surface import Surface
from matcli.tiles import Shape, Window

GeoidOption = Location | float | None  # "none", a name in NAMED_GEOIDS, a grid file, or a height in metres.


@dataclass(frozen=True)
class Terrain:
    """Heights, and what they are measured from.

    Attributes:
        ground: A surface model, or one height in metres for the whole scene.
        geoid: The geoid that those heights are measured from.
    """

    ground: Surface | float
    geoid: Geoid

    def heights_at(self, points: np.ndarray) -> np.ndarray:
        """Return the metres above the ellipsoid at a few longitudes and latitudes (2 x n), with NaN for voids."""
        if not isinstance(self.ground, Surface):
            return self.ground + self.geoid(points)
        heights = np.full(points.shape[1], np.nan)
        for index, (column, row) in enumerate(self.ground.pixels_of(points).T):
            if np.isfinite(column + row):
                corners = self.ground.heights(Window.around(row, column, row, column))
                heights[index] = np.array([1 - row % 1, row % 1]) @ corners @ np.array([1 - column % 1, column % 1])
        return heights + self.geoid(points)

    def footprint(self, camera: Camera, shape: Shape, exact: bool = True) -> GroundOutline:
        """Return the ground that an image of this shape shows.

        If `exact`, it spans the heights that the surface model has under the image, and otherwise the RPC's range.
        """
        ground = self.ground
        undulation = float(self.geoid(camera.centre(shape)[:, None])[0])
        if not isinstance(ground, Surface):
            return camera_outline(camera, shape, (ground + undulation, ground + undulation))
        footprint = camera_outline(camera, shape, camera.height_range)
        for _ in range(2 if exact else 0):  # The first heights may lie outside the RPC's range, and move the footprint.
            if limits := ground.height_range(ground.window_around(ground.pixels_of(footprint.points))):
                footprint = camera_outline(camera, shape, (limits[0] + undulation, limits[1] + undulation))
        return footprint


def open_terrain(
    stack: ExitStack, heights: Raster | float, geoid: GeoidOption, centre: np.ndarray, fill_voids: int = 0
) -> Terrain:
    """Return the terrain of a scene, or raise InputError if it is not known what the heights are measured from.

    Args:
        stack: Closes the geoid's grid.
        heights: An open surface model, or one height in metres.
        geoid: The value of `--geoid`.
        centre: The longitude and latitude of the scene.
        fill_voids: Fill the surface model's voids up to this many cells in from their edges.
    """
    is_ellipsoid = str(geoid).lower() == "none" and geoid is not None
    given = None if geoid is None else _given_geoid(stack, 0 if is_ellipsoid else geoid, centre)
    if isinstance(heights, Raster):
        return Terrain(Surface(heights, centre, fill_voids), geoid_for(heights, given, is_ellipsoid, centre))
    return Terrain(float(heights), given or constant_geoid(0))


def _given_geoid(stack: ExitStack, geoid: Location | float, centre: np.ndarray) -> Geoid:
    """Return the geoid that a name, a number of metres or a grid file stands for."""
    text = str(geoid)
    if vertical_crs := NAMED_GEOIDS.get(text.lower()):
        return installed_geoid(f"--geoid {text}: names {text.upper()} heights", vertical_crs, centre)
    try:
        metres = float(text)
    except ValueError:
        return grid_geoid(stack.enter_context(open_raster(text)))
    return constant_geoid(metres)
