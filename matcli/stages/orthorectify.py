"""The `orthorectify` stage, which puts a satellite image on a map grid."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.geodesy import local_crs, parse_crs
from matcli.geo.geotiffs import Layout, check_size, fill_value, raster_output, write_raster
from matcli.geo.grids import Bounds, GroundOutline, make_grid, native_resolution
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
from matcli.satellite.vendors.lookup import product_of
from matcli.satellite.vendors.product import Product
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

    Args:
        image: A satellite image with RPCs.
        output: The GeoTIFF to write. None is standard output.
        dsm: A surface model, in any CRS and resolution. Give this or `height`.
        height: One height in metres for the whole scene, above the ellipsoid or above `geoid`.
        geoid: What the heights are measured from: "none" for the ellipsoid, a geoid grid, or the geoid's height in
            metres. It is needed with a surface model whose CRS does not say.
        like: A raster whose grid the output takes, in place of `crs`, `res` and `bounds`.
        crs: The output's CRS. The default is the scene's UTM zone.
        res: The side of a cell, in the CRS's units. The default is the image's own resolution.
        bounds: The left, bottom, right and top edges, in the CRS's units. The default is the image's footprint.
        resampling: "nearest", "bilinear" or "cubic".
        occlusion: Whether hidden ground becomes nodata. Otherwise it is filled from the image, and tall buildings
            appear twice.
        fill_voids: Fill the surface model's voids up to this many cells in from their edges.
        as_float: Write float32 in place of the image's own type, so that nothing is rounded.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.
    """
    if (dsm is None) == (height is None):
        raise UsageError("give a surface model with --dsm, or one height with --height")
    if like and (crs or res or bounds):
        raise UsageError("--like sets the whole grid; leave out --crs, --res and --bounds")
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(image))
        camera = camera_of(raster)
        shape = raster.grid.shape
        if dsm and not camera.depends_on_height:
            _explain_terrain_correction(raster, occlusion)
        centre = camera.locate(shape[1] / 2, shape[0] / 2, camera.ground_offset[2])
        dsm_raster = stack.enter_context(open_raster(dsm)) if dsm else None
        template = stack.enter_context(open_raster(like)) if like else None
        given_geoid, geoid_file = _given_geoid(stack, geoid)
        ground: Surface | float
        if dsm_raster:
            ground = Surface(dsm_raster, centre, fill_voids)
            undulation = geoid_for(dsm_raster, given_geoid, _means_ellipsoid(geoid), centre)
        else:
            ground = float(height or 0)
            undulation = given_geoid or constant_geoid(0)
        scratch = stack.enter_context(raster_output(output))
        if template:
            grid = _grid_of(template)
        else:
            footprint = _footprint(camera, raster, ground, float(undulation(centre[:, None])[0]), exact=not bounds)
            grid_crs = parse_crs(crs) if crs else local_crs(*centre)
            extent = bounds or footprint.bounds(grid_crs, centre[0])
            resolution = res or native_resolution([footprint], grid_crs)
            grid = make_grid(grid_crs, resolution, extent, snap=not bounds, name=raster.name)
        projector = Projector(camera, shape, grid, ground, undulation, occlusion)
        if dsm_raster and not projector.has_ground():
            raise InputError(f"{dsm_raster.name}: has no heights under this scene; give a surface model that covers it")
        made_by = provenance(
            "orthorectify",
            height=height,
            resampling=resampling,
            occlusion=occlusion,
            fill_voids=fill_voids,
            dsm=dsm_raster.path.name if dsm_raster else None,
            geoid=geoid_file.path.name if geoid_file else geoid,
        )
        bands, meta = carried_over(raster)
        # The RPCs no longer describe the pixels, so they are kept where GDAL will not apply them.
        meta |= {"kind": "raster", **made_by, "source_rpc": raster.dataset.tags(ns="RPC")}
        dtype = np.dtype(np.float32) if as_float else raster.dtype
        fill = fill_value(dtype, raster)
        sampler = Sampler(
            raster.read, shape, len(bands), raster.nodata, dtype, fill, resampling, projector.pixels_per_cell
        )
        layout = Layout(grid, dtype, bands, fill, meta, tags_from=raster, keeps_scale=True)
        write_raster(scratch, layout, _tiles(projector, sampler, raster.name), co)


def _explain_terrain_correction(raster: Raster, occlusion: bool) -> None:
    """Refuse an image that its vendor has put on a DEM, or only warn if no true ortho was asked for."""
    cause = (
        f"{raster.name}: its RPCs do not depend on height, so the product is already terrain-corrected and cannot "
        "become a true ortho"
    )
    if occlusion:
        advice = (product_of(raster) or Product).uncorrected_order
        raise InputError(f"{cause}; order it {advice}, or pass --no-occlusion to use it as it is")
    log.warning(f"{cause}; the surface model moves none of its pixels")


def _means_ellipsoid(geoid: Location | float | None) -> bool:
    """Return whether the option is `--geoid none`."""
    return geoid is not None and str(geoid).lower() == "none"


def _given_geoid(stack: ExitStack, geoid: Location | float | None) -> tuple[Geoid | None, Raster | None]:
    """Return the geoid that `--geoid` names, if it is given, and its grid, if it names a file."""
    if geoid is None:
        return None, None
    try:
        metres = 0.0 if _means_ellipsoid(geoid) else float(str(geoid))
    except ValueError:
        file = stack.enter_context(open_raster(geoid))  # type: ignore[arg-type]
        return grid_geoid(file), file
    return constant_geoid(metres), None


def _grid_of(template: Raster) -> Grid:
    """Return the grid of `--like`, which must be a map grid of a usable size."""
    if not template.grid.crs:
        raise InputError(f"{template.name}: is not on a map grid; make one with `matcli grid`")
    check_size(template.grid, template.name)
    return template.grid


def _footprint(
    camera: Camera, raster: Raster, ground: Surface | float, undulation: float, exact: bool
) -> GroundOutline:
    """Return the ground that the image shows. `undulation` is the geoid's height at the scene, in metres.

    If `exact`, it spans the heights that the surface model has under the image, and otherwise the RPC's whole range.
    """
    if not isinstance(ground, Surface):
        return camera_outline(camera, raster.grid.shape, (ground + undulation, ground + undulation))
    footprint = camera_outline(camera, raster.grid.shape, camera.height_range)
    if not exact:
        return footprint
    for _ in range(2):  # The first heights may lie outside the RPC's nominal range, and move the footprint.
        limits = ground.height_range(ground.window_around(ground.pixels_of(footprint.points)))
        if limits:
            footprint = camera_outline(camera, raster.grid.shape, (limits[0] + undulation, limits[1] + undulation))
    return footprint


def _tiles(projector: Projector, sampler: Sampler, name: str) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield each tile of the ortho with its pixels, and then report how much of it is valid."""

    def render(tile: Window) -> tuple[np.ndarray, tuple[int, int, int]]:
        traced = projector.trace(tile)
        pixels, valid = sampler.sample(traced.positions, traced.origin)
        return pixels, (valid, traced.hidden, traced.voids)

    totals = np.zeros(3)
    shape = projector.grid.shape
    for tile, (pixels, counts) in map_tiles(render, shape, "orthorectifying", (projector.tile, projector.tile)):
        totals += counts
        yield tile, pixels
    valid, hidden, voids = totals / math.prod(shape)
    if not valid:
        raise InputError(f"{name}: shows no part of the grid that has heights; check --like, --bounds and --dsm")
    looks_for_hidden = projector.occlusion and isinstance(projector.ground, Surface)
    hidden_share = f"{hidden:.1%} hidden, " if looks_for_hidden else ""
    log.info(f"{shape[1]} x {shape[0]} cells: {valid:.1%} valid, {hidden_share}{voids:.1%} without a height")
