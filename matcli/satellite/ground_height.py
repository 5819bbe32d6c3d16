"""Finding the height of the ground from the parallax between views, where there is no surface model.

Put on a map at a wrong height, each raw view slides along its own direction of sight. The shifts between the views
then tell the error.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from rasterio.crs import CRS

from matcli.geo.geodesy import local_crs, reproject, wgs84
from matcli.geo.grids import Bounds, GroundOutline, make_grid
from matcli.geo.rasters import Grid, Raster
from matcli.imaging.grey import Grey
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.pyramid import register
from matcli.imaging.registration.rasters import grey_of, grey_sampler
from matcli.satellite.geoid import constant_geoid
from matcli.satellite.ortho import Projector
from matcli.satellite.reprojection import Reprojector
from matcli.satellite.rpc import camera_of, is_raw
from matcli.satellite.scene_grids import Coverage
from matcli.tiles import tiles

_MAX_VIEWS = 6
_SIDE_CELLS = 768  # Of the grid on which the views are compared.
_MAX_SIDE_PIXELS = 4096  # Of the part of a view that is read, unless the parallax needs more.
_RPC_ERROR = 3.0  # In metres on the ground. It is typical of today's satellites.
_MAX_PASSES = 3
_SETTLED_METRES = 2.0


def agreeing_height(views: Sequence[Raster], area: GroundOutline | None = None) -> float | None:
    """Return the height above the ellipsoid, in metres, at which the views agree best, or None if none match.

    At least one view is raw. With an `area`, the height is that of the ground there.
    """
    cameras = [camera_of(view) for view in views if is_raw(view)]
    height = float(np.median([camera.middle_height for camera in cameras]))
    doubt = max(camera.height_range[1] - camera.middle_height for camera in cameras)  # How wrong the height may be.
    crs = local_crs(*(area or Coverage.of_view(views[0], height)).centre)
    leans = np.array([_lean(view, crs) for view in views])
    chosen = _most_different(leans)
    views = [views[index] for index in chosen]
    parallaxes = leans[chosen] - leans[chosen[0]]
    # The ridge keeps views with nearly the same direction from turning their RPCs' errors into a wild height.
    ridge = (_RPC_ERROR / doubt) ** 2
    found = None
    for _ in range(_MAX_PASSES if len(views) > 1 else 0):
        grid = _comparison_grid(views, area, crs, height, reach=doubt * np.abs(parallaxes).max())
        shifts = _shifts([_grey_on(view, grid, height) for view in views], grid)
        if not (matched := np.isfinite(shifts[:, 0]))[1:].any():
            break
        # Least squares, in which the first view's own error is as unknown as the others'.
        slopes = parallaxes[matched] - parallaxes[matched].mean(0)
        correction = -float((slopes * shifts[matched]).sum() / (np.square(slopes).sum() + ridge))
        found = height = height + correction
        doubt = abs(correction) / 2
        if abs(correction) < _SETTLED_METRES:
            break
    return found


def _lean(view: Raster, crs: CRS) -> np.ndarray:
    """Return the metres east and north that a view slides on the map for each metre that is added to the height."""
    if not is_raw(view):
        return np.zeros(2)
    camera = camera_of(view)
    low, high = camera.height_range
    ends = reproject(np.transpose([camera.centre(view.grid.shape, height) for height in (low, high)]), wgs84(), crs)
    return (ends[:, 1] - ends[:, 0]) / (high - low)


def _most_different(leans: np.ndarray) -> list[int]:
    """Return the indices of a few views: the one nearest to vertical, and then each time the least like those."""
    chosen = [int(np.hypot(*leans.T).argmin())]
    while len(chosen) < min(len(leans), _MAX_VIEWS):
        distances = np.linalg.norm(leans[:, None] - leans[chosen], axis=2).min(1)
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return chosen


def _comparison_grid(
    views: Sequence[Raster], area: GroundOutline | None, crs: CRS, height: float, reach: float
) -> Grid:
    """Return a small grid over the middle of the area or of the first view, and as far round it as views may slide."""
    footprints = [Coverage.of_view(view, height) for view in views]
    longitude = footprints[0].centre[0]
    boxes = np.array([footprint.bounds(crs, longitude) for footprint in footprints])
    low, high = np.split(np.array(area.bounds(crs, longitude)) if area else boxes[0], 2)
    resolution = max(footprint.resolution for footprint in footprints)
    half_sides = np.clip((high - low) / 2, _SIDE_CELLS * resolution / 4, _MAX_SIDE_PIXELS * resolution / 2) + reach
    middle = (low + high) / 2
    low = np.maximum(middle - half_sides, np.minimum(boxes[:, :2].min(0), middle - resolution))
    high = np.minimum(middle + half_sides, np.maximum(boxes[:, 2:].max(0), middle + resolution))
    bounds: Bounds = (low[0], low[1], high[0], high[1])
    return make_grid(crs, max(resolution, (high - low).max() / _SIDE_CELLS), bounds, snap=False, name=views[0].name)


def _grey_on(view: Raster, grid: Grid, height: float) -> Grey:
    """Return a view's grey values on a grid, with its ground taken to lie at `height`."""
    shape = view.grid.shape
    tracer = (
        Projector(camera_of(view), shape, grid, height, constant_geoid(0), occlusion=False)
        if is_raw(view)
        else Reprojector(view.grid, grid, view.name)
    )
    sampler = grey_sampler(grey_of(view), tracer.pixels_per_cell)
    grey = np.empty(grid.shape, np.float32)
    for tile in tiles(grid.shape, (tracer.tile, tracer.tile)):
        traced = tracer.trace(tile)
        grey[tile.slices()] = sampler.sample(traced.positions, traced.origin)[0][0]
    return Grey.of(grey)


def _shifts(greys: Sequence[Grey], grid: Grid) -> np.ndarray:
    """Return how many metres east and north of the first image each lies (n x 2), with NaN where it does not match."""
    shifts = np.full((len(greys), 2), np.nan)
    shifts[0] = 0
    for index, grey in enumerate(greys[1:], 1):
        with suppress(RegistrationError):
            shifts[index] = register(greys[0], grey, "translation").matrix[:2, 2] * (grid.transform.a, grid.transform.e)
    return shifts
