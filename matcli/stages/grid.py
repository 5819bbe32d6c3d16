"""The `grid` stage, which chooses the map grid that a scene's views share."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, UsageError, listing
from matcli.geo.geodesy import local_crs, parse_crs, reproject, wgs84, wrap_longitudes
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.grids import Bounds, GroundOutline, grid_outline, make_grid, native_resolution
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
    """Write an empty GeoTIFF on the map grid that the images share, for `orthorectify` to use as `like`.

    Args:
        images: The views of one scene, with RPCs or already on a map.
        output: The GeoTIFF to write. None is standard output.
        aoi: A vector file whose polygons the grid covers. By default it covers the ground that all the images show.
        dsm: A surface model. Without `aoi`, the grid ends where this does.
        res: The side of a cell, in the CRS's units. The default is the finest image's resolution.
        crs: The grid's CRS. The default is the scene's UTM zone.
        height: The rough height of the ground above the ellipsoid, in metres. Without it, each image's footprint spans
            its RPC's whole range of heights.
        union: Cover the ground that any image shows.
    """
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
    """Return the map grid for open views and an open surface model. The other arguments are those of `grid`."""
    footprints = [_footprint(view, height) for view in views]
    names = listing((view.name for view in views), 3)
    area = _area_of_interest(aoi) if aoi else None
    longitude, latitude = (area or footprints[0]).centre
    grid_crs = parse_crs(crs) if crs else local_crs(longitude, latitude)
    if area and aoi:
        _refuse_far_area(area, footprints, display_name(aoi))
        bounds = area.bounds(grid_crs, longitude)
    else:
        bounds = _joined([footprint.bounds(grid_crs, longitude) for footprint in footprints], union, names)
        if surface and surface.grid.crs:
            covered = grid_outline(surface.grid).bounds(grid_crs, longitude)
            bounds = _joined([bounds, covered], False, f"{surface.name} and {names}")
    return make_grid(grid_crs, res or native_resolution(footprints, grid_crs), bounds, snap=True, name=names)


def _footprint(view: Raster, height: float | None) -> GroundOutline:
    """Return the ground that a view may show, by its map grid or else by its RPCs."""
    if view.grid.crs:
        return grid_outline(view.grid)
    camera = camera_of(view)
    return camera_outline(camera, view.grid.shape, camera.height_range if height is None else (height, height))


def _area_of_interest(aoi: Location) -> GroundOutline:
    """Read the corners of the polygons in a vector file, as longitudes and latitudes."""
    import shapely

    from matcli.geo.vectors import read_outlines

    with seekable(aoi) as path:
        file = read_outlines(path, aoi)
    if file.crs is None:
        raise InputError(f"{file.name}: names no CRS; save it with one, or put its .prj file beside it")
    points = reproject(shapely.get_coordinates(file.shapes).T, file.crs, wgs84())
    if not np.isfinite(points).all():
        raise InputError(f"{display_name(aoi)}: its points lie outside its own CRS; export it again in WGS 84")
    return GroundOutline(points, resolution=0)


def _refuse_far_area(area: GroundOutline, footprints: Sequence[GroundOutline], name: str) -> None:
    """Raise InputError if the area of interest touches none of the footprints."""
    longitude = area.centre[0]
    left, bottom, right, top = area.bounds(wgs84(), longitude)
    for footprint in footprints:
        west, south, east, north = footprint.bounds(wgs84(), float(wrap_longitudes(footprint.centre[0], longitude)))
        if west <= right and left <= east and south <= top and bottom <= north:
            return
    raise InputError(f"{name}: lies outside every image; check its place, and that longitude comes before latitude")


def _joined(boxes: Sequence[Bounds], union: bool, names: str) -> Bounds:
    """Return the box round all of `boxes` if `union`, and otherwise the box that they have in common."""
    lows, highs = np.hsplit(np.array(boxes), 2)
    low = lows.min(0) if union else lows.max(0)
    high = highs.max(0) if union else highs.min(0)
    if (low >= high).any():
        raise InputError(f"{names}: have no ground in common; give the views of one scene, --aoi or --union")
    return low[0], low[1], high[0], high[1]
