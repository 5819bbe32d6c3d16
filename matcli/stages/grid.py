"""The `grid` stage, which chooses the map grid that a scene's views share."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from matcli.errors import UsageError
from matcli.geo.geotiffs import raster_output
from matcli.geo.rasters import Raster, open_raster
from matcli.io.locations import Location, as_list
from matcli.io.metadata import RasterMeta, provenance
from matcli.progress import log
from matcli.satellite.images import open_image
from matcli.satellite.rpc import camera_of, is_raw
from matcli.satellite.scene_grids import Coverage, area_of_interest, shared_grid, write_grid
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
    find_height: bool = False,
    union: bool = False,
    pan: bool = False,
) -> None:
    """Write an empty GeoTIFF on the map grid that the images share, for `orthorectify` to use as `like`.

    Args:
        images: The views of one scene, with RPCs or already on a map. Each may be a vendor's delivery.
        output: The GeoTIFF to write. None is standard output.
        aoi: Polygons or a raster for the grid to cover. By default it covers the ground that all the images show.
        dsm: A surface model. Without `aoi`, the grid ends where this does.
        res: The side of a cell, in the CRS's units. The default is the finest image's resolution.
        crs: The grid's CRS. The default is the finest image's, if it is in true metres, or else the scene's UTM zone.
        height: The rough height of the ground above the ellipsoid, in metres. Without it, each image's footprint spans
            its RPC's whole range of heights.
        find_height: Find the height at which the raw views agree best, and store it for `orthorectify`.
        union: Cover the ground that any image shows.
        pan: Take each delivery's panchromatic image.
    """
    if aoi and union:
        raise UsageError("give --aoi or --union, not both")
    if find_height and height is not None:
        raise UsageError("give --height or --find-height, not both")
    with ExitStack() as stack:
        views = [stack.enter_context(open_image(image, pan=pan)) for image in as_list(images)]
        surface = stack.enter_context(open_raster(dsm)) if dsm else None
        area = area_of_interest(aoi) if aoi else None
        scratch = stack.enter_context(raster_output(output))
        meta: RasterMeta = {"kind": "grid", **provenance("grid", res=res, crs=crs, height=height, union=union)}
        if find_height and any(map(is_raw, views)):
            meta["ground_height"] = height = _ground_height(views, area)
        elif area and area.ground_height is not None:
            meta["ground_height"] = area.ground_height
        coverages = [Coverage.of_view(view, height, surface) for view in views]
        limit = Coverage.of_map(surface) if surface else None
        result = shared_grid(coverages, area, limit, res=res, crs=crs, union=union)
        write_grid(scratch, result, meta)
    log.info(str(result))


def _ground_height(views: Sequence[Raster], area: Coverage | None) -> float:
    """Return the height at which the views agree best, or else the one that their RPCs are centred on."""
    from matcli.satellite.ground_height import agreeing_height

    if (height := agreeing_height(views, area)) is not None:
        log.info(f"the views agree best at {height:.1f} m above the ellipsoid")
        return round(height, 1)
    raw = next(filter(is_raw, views))
    camera = camera_of(raw)
    error = 100 * np.tan(np.radians(camera.off_vertical(raw.grid.shape)))
    cause = "no two views match" if len(views) > 1 else "one view tells no height"
    log.warning(
        f"{cause}, so the ground is taken to lie at the RPCs' own {camera.middle_height:.0f} m; each 100 m of error "
        f"moves the map by {error:.0f} m, so give a DEM if you can"
    )
    return camera.middle_height
