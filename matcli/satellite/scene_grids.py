"""Choosing the map grid for a scene's views, whether they are raw or on a map already."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.crs import CRS

from matcli.errors import InputError, listing
from matcli.geo.geodesy import local_crs, parse_crs, reproject, wgs84, wrap_longitudes
from matcli.geo.grids import (
    Bounds,
    GroundOutline,
    grid_outline,
    is_usual_map,
    make_grid,
    native_resolution,
    part_of_lattice,
)
from matcli.geo.rasters import Grid, Raster
from matcli.io.locations import Location
from matcli.io.streams import seekable
from matcli.satellite.rpc import camera_of, camera_outline, is_raw
from matcli.satellite.surface import Surface

_MAX_READ_HEIGHTS = 1 << 18
_MAX_UNDULATION = 110  # In metres. A surface model's heights lie within this of ellipsoidal ones, whatever its datum.
_SAME_RESOLUTION = 0.01  # Cell sizes that differ by less than this share count as equal.


@dataclass(frozen=True)
class AreaOfInterest(GroundOutline):
    """The corners of the polygons in a vector file, which messages call `name`."""

    name: str


def shared_grid(
    views: Sequence[Raster],
    area: AreaOfInterest | None = None,
    surface: Raster | None = None,
    *,
    res: float | None = None,
    crs: str | None = None,
    height: float | None = None,
    union: bool = False,
) -> Grid:
    """Return the map grid for open views, an area and an open surface model. The options are those of `grid`."""
    footprints = [footprint_of(view, height, surface) for view in views]
    names = listing((view.name for view in views), 3)
    centre = (area or footprints[0]).centre
    lattice = finest_map(views, footprints)
    grid_crs = chosen_crs(crs, lattice, centre)
    if area:
        if not any(touches(area, footprint) for footprint in footprints):
            raise InputError(
                f"{area.name}: lies outside every image; check its place, and that longitude comes before latitude"
            )
        bounds = area.bounds(grid_crs, centre[0])
    else:
        bounds = joined([footprint.bounds(grid_crs, centre[0]) for footprint in footprints], union, names)
        if surface and surface.grid.crs:
            covered = grid_outline(surface.grid).bounds(grid_crs, centre[0])
            bounds = joined([bounds, covered], False, f"{surface.name} and {names}")
    return snapped_grid(grid_crs, res, bounds, footprints, lattice, names)


def footprint_of(view: Raster, height: float | None = None, surface: Raster | None = None) -> GroundOutline:
    """Return the ground that a view may show, by its map grid or else by its RPCs.

    The ground lies at `height`, or else at the heights that `surface` has there, or else at any that the RPCs allow.
    """
    if view.grid.crs:
        return grid_outline(view.grid)
    camera = camera_of(view)
    shape = view.grid.shape
    footprint = camera_outline(camera, shape, camera.height_range if height is None else (height, height))
    if height is None and surface:
        heights = Surface(surface, footprint.centre)
        window = heights.window_around(heights.pixels_of(footprint.points))
        # A small part of a coarse DEM is quick to read. A larger scene gains little from a tighter outline.
        if 0 < window.area <= _MAX_READ_HEIGHTS and np.isfinite(under := heights.heights(window)).any():
            low, high = float(np.nanmin(under)), float(np.nanmax(under))
            return camera_outline(camera, shape, (low - _MAX_UNDULATION, high + _MAX_UNDULATION))
    return footprint


def finest_map(views: Sequence[Raster], footprints: Sequence[GroundOutline]) -> Grid | None:
    """Return the grid of the finest view if that is on a usual map, since keeping its cells spares it resampling."""
    limit = min(footprint.resolution for footprint in footprints) * (1 + _SAME_RESOLUTION)
    finest = (view for view, footprint in zip(views, footprints, strict=True) if footprint.resolution <= limit)
    return next((view.grid for view in finest if not is_raw(view) and is_usual_map(view.grid)), None)


def chosen_crs(crs: str | None, lattice: Grid | None, centre: np.ndarray) -> CRS:
    """Return the CRS that `--crs` names, or else that of `finest_map`, or else the UTM zone of the scene's centre."""
    if crs:
        return parse_crs(crs)
    return lattice.crs if lattice and lattice.crs else local_crs(*centre)


def snapped_grid(
    crs: CRS, res: float | None, bounds: Bounds, footprints: Sequence[GroundOutline], lattice: Grid | None, name: str
) -> Grid:
    """Return a grid over `bounds`. It has the cells of `lattice`, from `finest_map`, if `crs` and `res` allow."""
    if lattice and lattice.crs == crs and (res is None or math.isclose(res, lattice.transform.a, rel_tol=1e-5)):
        return part_of_lattice(lattice, bounds, name)
    return make_grid(crs, res or native_resolution(footprints, crs), bounds, snap=True, name=name)


def area_of_interest(aoi: Location) -> AreaOfInterest:
    """Read the corners of the polygons in a vector file, as longitudes and latitudes."""
    import shapely

    from matcli.geo.vectors import read_outlines

    with seekable(aoi) as path:
        file = read_outlines(path, aoi)
    if file.crs is None:
        raise InputError(f"{file.name}: names no CRS; save it with one, or put its .prj file beside it")
    points = reproject(shapely.get_coordinates(file.shapes).T, file.crs, wgs84())
    if not np.isfinite(points).all():
        raise InputError(f"{file.name}: its points lie outside its own CRS; export it again in WGS 84")
    return AreaOfInterest(points, resolution=0, name=file.name)


def touches(area: GroundOutline, footprint: GroundOutline) -> bool:
    """Return whether the two outlines' boxes of longitude and latitude meet."""
    longitude = area.centre[0]
    left, bottom, right, top = area.bounds(wgs84(), longitude)
    west, south, east, north = footprint.bounds(wgs84(), float(wrap_longitudes(footprint.centre[0], longitude)))
    return west <= right and left <= east and south <= top and bottom <= north


def joined(boxes: Sequence[Bounds], union: bool, names: str) -> Bounds:
    """Return the box round all of `boxes` if `union`, and otherwise the box that they have in common."""
    lows, highs = np.hsplit(np.array(boxes), 2)
    low = lows.min(0) if union else lows.max(0)
    high = highs.max(0) if union else highs.min(0)
    if (low >= high).any():
        raise InputError(f"{names}: have no ground in common; give the views of one scene, --aoi or --union")
    return low[0], low[1], high[0], high[1]
