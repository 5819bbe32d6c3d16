from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, UsageError, listing
from matcli.geo.geodesy import near
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.grids import (
    WGS84,
    Bounds,
    GroundOutline,
    grid_outline,
    local_crs,
    make_grid,
    native_resolution,
    parse_crs,
    reproject,
)
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.satellite.rpc import camera_of, camera_outline
from matcli.stages import stage_function


@stage_function
def grid(
    images: Location | Sequence[Location],
    output: Location | None = None,
    *,
    aoi: Location | None = None,
    dsm: Location | None = None,
    res: float | None = None,
    crs: str | None = None,
    height: float | None = None,
    union: bool = False,
) -> None:
    """Write an empty GeoTIFF on the map grid that the images share: over `aoi`, or else over what they all cover."""
    if aoi and union:
        raise UsageError("give --aoi or --union, not both")
    images = as_list(images)
    with ExitStack() as stack:
        views = [stack.enter_context(open_raster(image)) for image in images]
        surface = stack.enter_context(open_raster(dsm)) if dsm else None
        scratch = stack.enter_context(raster_output(output))
        result = shared_grid(views, aoi, surface, res, crs, height, union)
        meta: RasterMeta = {"kind": "grid", **provenance("grid", res=res, crs=crs, height=height, union=union)}
        write_raster(scratch, Layout(result, np.dtype(np.uint8), [""], 0, meta), [], {"SPARSE_OK": "TRUE"})
    log.info(str(result))


def shared_grid(
    views: Sequence[Raster],
    aoi: Location | None,
    surface: Raster | None,
    res: float | None,
    crs: str | None,
    height: float | None,
    union: bool,
) -> Grid:
    """Without an area of interest, it ends where the surface model does."""
    footprints = [_footprint(view, height) for view in views]
    names = listing((view.name for view in views), 3)
    area = _area_of_interest(aoi) if aoi else None
    longitude, latitude = (area or footprints[0]).centre
    chosen = parse_crs(crs) if crs else local_crs(longitude, latitude)
    if area and aoi:
        _refuse_far_area(area, footprints, display_name(aoi))
        bounds = area.bounds(chosen, longitude)
    else:
        bounds = _joined([footprint.bounds(chosen, longitude) for footprint in footprints], union, names)
        if surface and surface.grid.crs:
            covered = grid_outline(surface.grid).bounds(chosen, longitude)
            bounds = _joined([bounds, covered], False, f"{surface.name} and {names}")
    return make_grid(chosen, res or native_resolution(footprints, chosen), bounds, snap=True, name=names)


def _footprint(view: Raster, height: float | None) -> GroundOutline:
    if view.grid.crs:
        return grid_outline(view.grid)
    camera = camera_of(view)
    return camera_outline(camera, view.grid.shape, camera.height_range if height is None else (height, height))


def _area_of_interest(aoi: Location) -> GroundOutline:
    import shapely

    from matcli.geo.vectors import read_outlines

    with seekable(aoi) as path:
        file = read_outlines(path, aoi)
    if file.crs is None:
        raise InputError(f"{file.name}: names no CRS; save it with one, or put its .prj file beside it")
    points = reproject(shapely.get_coordinates(file.polygons).T, file.crs, WGS84)
    if not np.isfinite(points).all():
        raise InputError(f"{display_name(aoi)}: its points lie outside its own CRS; export it again in WGS 84")
    return GroundOutline(points, resolution=0)


def _refuse_far_area(area: GroundOutline, footprints: Sequence[GroundOutline], name: str) -> None:
    longitude = area.centre[0]
    left, bottom, right, top = area.bounds(WGS84, longitude)
    for footprint in footprints:
        west, south, east, north = footprint.bounds(WGS84, float(near(footprint.centre[0], longitude)))
        if west <= right and left <= east and south <= top and bottom <= north:
            return
    raise InputError(f"{name}: lies outside every image; check its place, and that longitude comes before latitude")


def _joined(boxes: Sequence[Bounds], union: bool, names: str) -> Bounds:
    corners = np.array(boxes).reshape(-1, 2, 2)
    low, high = (corners[:, 0].min(0), corners[:, 1].max(0)) if union else (corners[:, 0].max(0), corners[:, 1].min(0))
    if (low >= high).any():
        raise InputError(f"{names}: have no ground in common; give the views of one scene, --aoi or --union")
    return low[0], low[1], high[0], high[1]
