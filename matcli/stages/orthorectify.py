import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.geotiffs import Layout, check_size, fill_value, raster_output, write_raster
from matcli.geo.grids import Bounds, GroundOutline, local_crs, make_grid, native_resolution, parse_crs
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.imaging.warping import Sampler
from matcli.io.locations import Location
from matcli.io.metadata import provenance
from matcli.progress import log
from matcli.satellite.descriptions import carried_over
from matcli.satellite.geoid import Geoid, constant_geoid, geoid_for, grid_geoid
from matcli.satellite.ortho import Projector
from matcli.satellite.rpc import Camera, camera_of, camera_outline
from matcli.satellite.surface import Surface
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles


@stage_function
def orthorectify(
    image: Location,
    output: Location | None = None,
    *,
    dsm: Location | None = None,
    height: float | None = None,
    geoid: Location | float | None = None,
    like: Location | None = None,
    crs: str | None = None,
    res: float | None = None,
    bounds: Bounds | None = None,
    resampling: str = "bilinear",
    occlusion: bool = True,
    fill_voids: int = 0,
    as_float: bool = False,
    co: Mapping[str, str] | None = None,
) -> None:
    """Resample an image with RPCs onto a map grid, leaving the ground that the satellite could not see as nodata.

    `geoid` is "none", a geoid grid, or the geoid's height in metres. The arguments are `matcli orthorectify`'s.
    """
    if (dsm is None) == (height is None):
        raise UsageError("give a surface model with --dsm, or one height with --height")
    if like and (crs or res or bounds):
        raise UsageError("--like sets the whole grid; leave out --crs, --res and --bounds")
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(image))
        camera, shape = camera_of(raster), raster.grid.shape
        if dsm and not camera.depends_on_height:
            _explain_terrain_correction(raster.name, occlusion)
        centre = camera.locate(shape[1] / 2, shape[0] / 2, camera.ground_offset[2])
        model, template = (stack.enter_context(open_raster(file)) if file else None for file in (dsm, like))
        undulation, geoid_file = _given_geoid(stack, geoid)
        ground: Surface | float = Surface(model, centre, fill_voids) if model else float(height or 0)
        if model:
            undulation = geoid_for(model, undulation, geoid is not None and str(geoid).lower() == "none", centre)
        undulation = undulation or constant_geoid(0)
        scratch = stack.enter_context(raster_output(output))
        if template:
            grid = _grid_of(template)
        else:
            footprint = _footprint(camera, raster, ground, float(undulation(centre[:, None])[0]), exact=not bounds)
            chosen = parse_crs(crs) if crs else local_crs(*centre)
            extent = bounds or footprint.bounds(chosen, centre[0])
            grid = make_grid(chosen, res or native_resolution([footprint], chosen), extent, not bounds, raster.name)
        projector = Projector(camera, shape, grid, ground, undulation, occlusion)
        if model and not projector.has_ground():
            raise InputError(f"{model.name}: has no heights under this scene; give a surface model that covers it")
        settings: dict[str, object] = {
            "height": height,
            "resampling": resampling,
            "occlusion": occlusion,
            "fill_voids": fill_voids,
        }
        settings |= {"dsm": model and model.path.name, "geoid": geoid_file.path.name if geoid_file else geoid}
        bands, meta = carried_over(raster)
        # The RPCs no longer describe the pixels, so they are kept where GDAL will not apply them.
        meta |= {
            "kind": "raster",
            **provenance("orthorectify", **settings),
            "source_rpc": raster.dataset.tags(ns="RPC"),
        }
        dtype = np.dtype(np.float32) if as_float else raster.dtype
        fill = fill_value(dtype, raster)
        sampler = Sampler(
            raster.read, shape, len(bands), raster.nodata, dtype, fill, resampling, projector.pixels_per_cell
        )
        layout = Layout(grid, dtype, bands, fill, meta, carries=raster, keeps_scale=True)
        write_raster(scratch, layout, _tiles(projector, sampler, raster.name), co)


def _explain_terrain_correction(name: str, occlusion: bool) -> None:
    cause = (
        f"{name}: its RPCs do not depend on height, so the product is already terrain-corrected (as Maxar's "
        "Standard2A is) and cannot become a true ortho"
    )
    if occlusion:
        raise InputError(f"{cause}; order it as Basic or Ortho-Ready, or pass --no-occlusion to use it as it is")
    log.warning(f"{cause}; the surface model moves none of its pixels")


def _given_geoid(stack: ExitStack, geoid: Location | float | None) -> tuple[Geoid | None, Raster | None]:
    if geoid is None:
        return None, None
    try:
        metres = 0.0 if str(geoid).lower() == "none" else float(str(geoid))
    except ValueError:
        file = stack.enter_context(open_raster(geoid))  # type: ignore[arg-type]
        return grid_geoid(file), file
    return constant_geoid(metres), None


def _grid_of(template: Raster) -> Grid:
    if not template.grid.crs:
        raise InputError(f"{template.name}: is not on a map grid; make one with `matcli grid`")
    check_size(template.grid, template.name)
    return template.grid


def _footprint(
    camera: Camera, raster: Raster, ground: Surface | float, undulation: float, exact: bool
) -> GroundOutline:
    """If `exact`, between the heights that the surface model has under the image."""
    if not isinstance(ground, Surface):
        return camera_outline(camera, raster.grid.shape, (ground + undulation, ground + undulation))
    footprint = camera_outline(camera, raster.grid.shape, camera.height_range)
    for _ in range(2 * exact):  # The first heights may lie outside the RPC's nominal range, and move the footprint.
        limits = ground.height_range(ground.window_around(ground.pixels_of(footprint.points)))
        if limits:
            footprint = camera_outline(camera, raster.grid.shape, (limits[0] + undulation, limits[1] + undulation))
    return footprint


def _tiles(projector: Projector, sampler: Sampler, name: str) -> Iterator[tuple[Window, np.ndarray]]:
    def render(tile: Window) -> tuple[np.ndarray, tuple[int, int, int]]:
        traced = projector.trace(tile)
        pixels, valid = sampler.sample(traced.positions, traced.origin)
        return pixels, (valid, traced.hidden, traced.voids)

    totals, shape = np.zeros(3), projector.grid.shape
    for tile, (pixels, counts) in map_tiles(render, shape, "orthorectifying", (projector.tile, projector.tile)):
        totals += counts
        yield tile, pixels
    valid, hidden, voids = totals / math.prod(shape)
    if not valid:
        raise InputError(f"{name}: shows no part of the grid that has heights; check --like, --bounds and --dsm")
    looks_for_hidden = projector.occlusion and isinstance(projector.ground, Surface)
    hidden_share = f"{hidden:.1%} hidden, " if looks_for_hidden else ""
    log.info(f"{shape[1]} x {shape[0]} cells: {valid:.1%} valid, {hidden_share}{voids:.1%} without a height")
