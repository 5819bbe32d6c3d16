"""Choosing the map grid for a scene's views, whether they are raw or on a map already."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.geodesy import local_crs, parse_crs, reproject, wgs84, wrap_longitudes
from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.grids import (
    Bounds,
    GroundOutline,
    grid_outline,
    is_usual_map,
    make_grid,
    native_resolution,
    part_of_lattice,
)
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.io.kinds import kind_of
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta
from matcli.io.streams import seekable
from matcli.satellite.rpc import camera_of, camera_outline, is_raw
from matcli.satellite.surface import Surface

_MAX_READ_HEIGHTS = 1 << 18
_MAX_UNDULATION = 110  # In metres. A surface model's heights lie within this of ellipsoidal ones, whatever its datum.
_SAME_RESOLUTION = 0.01  # Cell sizes that differ by less than this share count as equal.


@dataclass(frozen=True)
class Coverage(GroundOutline):
    """The ground that one file covers.

    Attributes:
        name: What messages call the file.
        lattice: Its grid, if that is a usual map grid whose cells a scene's grid can keep.
        ground_height: The height in metres above the ellipsoid that `grid --find-height` stored in it, if any.
    """

    name: str
    lattice: Grid | None = None
    ground_height: float | None = None

    @classmethod
    def of_map(cls, raster: Raster) -> Coverage:
        """Return the ground under a raster's map grid."""
        if not raster.grid.crs:
            raise InputError(f"{raster.name}: is not georeferenced; give a raster with a CRS")
        outline = grid_outline(raster.grid)
        lattice = raster.grid if is_usual_map(raster.grid) and not is_raw(raster) else None
        return cls(outline.points, outline.resolution, raster.name, lattice, raster.meta.get("ground_height"))

    @classmethod
    def of_view(cls, view: Raster, height: float | None = None, surface: Raster | None = None) -> Coverage:
        """Return the ground that a view may show, by its map grid or else by its RPCs.

        The ground lies at `height`, or else at the heights that `surface` has there, or else at any that RPCs allow.
        """
        if view.grid.crs:
            return cls.of_map(view)
        camera = camera_of(view)
        shape = view.grid.shape
        outline = camera_outline(camera, shape, camera.height_range if height is None else (height, height))
        if height is None and surface:
            heights = Surface(surface, outline.centre)
            window = heights.window_around(heights.pixels_of(outline.points))
            # A small part of a coarse DEM is quick to read. A larger scene gains little from a tighter outline.
            if 0 < window.area <= _MAX_READ_HEIGHTS and np.isfinite(under := heights.heights(window)).any():
                low, high = float(np.nanmin(under)), float(np.nanmax(under))
                outline = camera_outline(camera, shape, (low - _MAX_UNDULATION, high + _MAX_UNDULATION))
        return cls(outline.points, outline.resolution, view.name)

    def touches(self, other: GroundOutline) -> bool:
        """Return whether the two outlines' boxes of longitude and latitude meet."""
        return self.shared_box_area(other) > 0

    def shared_box_area(self, other: GroundOutline) -> float:
        """Return the area, in square degrees, that the two outlines' boxes of longitude and latitude share."""
        longitude = self.centre[0]
        left, bottom, right, top = self.bounds(wgs84(), longitude)
        west, south, east, north = other.bounds(wgs84(), float(wrap_longitudes(other.centre[0], longitude)))
        return max(min(right, east) - max(left, west), 0) * max(min(top, north) - max(bottom, south), 0)


def area_of_interest(aoi: Location) -> Coverage:
    """Return the ground under the polygons in a vector file, or under a raster."""
    with seekable(aoi) as path:
        if is_raster(aoi, path, kind_of(path)):
            with open_raster(aoi, path) as raster:
                return Coverage.of_map(raster)
        import shapely

        from matcli.geo.vectors import read_outlines

        file = read_outlines(path, aoi)
    if file.crs is None:
        raise InputError(f"{file.name}: names no CRS; save it with one, or put its .prj file beside it")
    points = reproject(shapely.get_coordinates(file.shapes).T, file.crs, wgs84())
    if not np.isfinite(points).all():
        raise InputError(f"{file.name}: its points lie outside its own CRS; export it again in WGS 84")
    return Coverage(points, resolution=0, name=file.name)


def shared_grid(
    views: Sequence[Coverage],
    area: Coverage | None = None,
    limit: Coverage | None = None,
    *,
    res: float | None = None,
    crs: str | None = None,
    bounds: Bounds | None = None,
    union: bool = False,
) -> Grid:
    """Return a scene's map grid. If the finest view has a lattice and the options allow, its cells are kept.

    Args:
        views: The ground under each view.
        area: The ground to cover. The default is what all the views share.
        limit: Without `area`, the grid ends where this does.
        res: The side of a cell, in the CRS's units. The default is the finest view's resolution.
        crs: The CRS. The default is that of the finest view's lattice, or else the scene's UTM zone.
        bounds: The exact edges in that CRS, in place of any of those extents.
        union: Cover what any view shows.
    """
    names = listing((view.name for view in views), 3)
    longitude, latitude = (area or views[0]).centre
    finest = min(view.resolution for view in views) * (1 + _SAME_RESOLUTION)
    lattice = next((view.lattice for view in views if view.lattice and view.resolution <= finest), None)
    grid_crs = parse_crs(crs) if crs else (lattice and lattice.crs) or local_crs(longitude, latitude)
    if area:
        if not any(map(area.touches, views)):
            raise InputError(
                f"{area.name}: lies outside every image; check its place, and that longitude comes before latitude"
            )
        extent = area.bounds(grid_crs, longitude)
    else:
        extent = bounds or _joined([view.bounds(grid_crs, longitude) for view in views], union, names)
        if limit:
            extent = _joined([extent, limit.bounds(grid_crs, longitude)], False, f"{limit.name} and {names}")
    if lattice and lattice.crs == grid_crs:
        res = res or lattice.transform.a
        if not bounds and math.isclose(res, lattice.transform.a, rel_tol=1e-5):
            return part_of_lattice(lattice, extent, names)
    return make_grid(grid_crs, res or native_resolution(views, grid_crs), extent, snap=not bounds, name=names)


def write_grid(path: Path, grid: Grid, meta: RasterMeta) -> None:
    """Write a GeoTIFF that has a grid and no pixels."""
    write_raster(path, Layout(grid, np.dtype(np.uint8), [""], 0, meta), [], {"SPARSE_OK": "TRUE"})


def _joined(boxes: Sequence[Bounds], union: bool, names: str) -> Bounds:
    """Return the box round all of `boxes` if `union`, and otherwise the box that they have in common."""
    lows, highs = np.hsplit(np.array(boxes), 2)
    low = lows.min(0) if union else lows.max(0)
    high = highs.max(0) if union else highs.min(0)
    if (low >= high).any():
        raise InputError(f"{names}: have no ground in common; give the views of one scene, --aoi or --union")
    return low[0], low[1], high[0], high[1]
