"""Removing an RPC's bias with ground control points.

A satellite sees a scene within a fraction of a degree, so an error in its attitude moves the whole image alike.
"""

from itertools import compress

import numpy as np

from matcli.errors import InputError, listing
from matcli.progress import log
from matcli.satellite.control_points import ControlPoints
from matcli.satellite.rpc import Camera
from matcli.satellite.surface import Surface
from matcli.satellite.terrain import Terrain
from matcli.tiles import Shape

# A point is a blunder if it is further from the median bias than both of these.
_MIN_BLUNDER_PIXELS = 2
_MIN_BLUNDER_RATIO = 4  # Times the median of those distances.
_MAX_DISAGREEMENT_PIXELS = 10  # The largest root mean square that the other points may leave.
_MAX_BIAS_METRES = 1000  # Ten times the error of the least accurate satellites.
_MAX_HEIGHT_GAP = 40  # In metres, at the median point. Even a coarse DEM under forest is not so wrong.
_MIN_TELLING_UNDULATION = 8  # In metres. Below it, a DEM's own errors hide what heights are measured from.


def without_bias(camera: Camera, shape: Shape, points: ControlPoints, terrain: Terrain) -> Camera:
    """Return the camera that fits the points of an image of this shape best."""
    longitudes, latitudes, _ = points.ground
    errors = points.pixels - camera.project(longitudes, latitudes, _heights(points, terrain))
    is_usable = np.isfinite(errors).all(0)
    if not is_usable.any():
        raise InputError(f"{points.name}: no point has a height, or lies on the surface model; add a `height` field")
    if not is_usable.all():
        log.warning(f"{points.name}: left out the points with no height: {listing(compress(points.ids, ~is_usable))}")
    distances = np.hypot(*(errors - np.median(errors[:, is_usable], axis=1, keepdims=True)))
    is_blunder = distances > max(_MIN_BLUNDER_PIXELS, _MIN_BLUNDER_RATIO * np.nanmedian(distances))
    errors = errors[:, is_usable & ~is_blunder]
    bias = errors.mean(1)
    disagreement = float(np.sqrt(np.square(errors - bias[:, None]).sum(0).mean()))
    pixel_size = camera.ground_resolution(shape[1] / 2, shape[0] / 2, camera.middle_height)
    if disagreement > _MAX_DISAGREEMENT_PIXELS or np.hypot(*bias) * pixel_size > _MAX_BIAS_METRES:
        raise InputError(
            f"{points.name}: its points lie {np.hypot(*errors).mean():,.0f} px from where the RPCs of {camera.name} "
            "put them, which is no bias; check that they are this image's, and that columns and rows are not swapped"
        )
    if is_blunder.any():
        log.warning(
            f"{points.name}: left out the points that fit no others: {listing(compress(points.ids, is_blunder))}"
        )
    count = errors.shape[1]
    # Leaving a point out of a mean enlarges its residual by this factor.
    check = f"; each left out in turn is {disagreement * count / (count - 1):.2f} px off (RMS)" if count > 1 else ""
    log.info(f"the control points ({count}) move the RPCs by {bias[0]:+.2f}, {bias[1]:+.2f} px{check}")
    return camera.shifted(bias)


def _heights(points: ControlPoints, terrain: Terrain) -> np.ndarray:
    """Return the points' heights above the ellipsoid. Those without one get the terrain's."""
    places, given = points.ground[:2], points.ground[2]
    ground = terrain.heights_at(places)
    undulation = terrain.geoid(places)
    if (is_known := np.isfinite(given + ground)).any():
        typical = np.median(undulation[is_known])
        shortfall = np.median((ground - given)[is_known])
        if abs(typical) > _MIN_TELLING_UNDULATION and abs(shortfall - typical) < abs(typical) / 3:
            log.info(f"{points.name}: its heights match the terrain's above the geoid, and are taken as such")
            given = given + undulation
        elif isinstance(terrain.ground, Surface) and abs(shortfall) > _MAX_HEIGHT_GAP:
            raise InputError(
                f"{points.name}: its heights differ from those of {terrain.ground.name} by {abs(shortfall):.0f} m; "
                "give them in metres above the ellipsoid or leave them out, and check --geoid"
            )
    return np.where(np.isfinite(given), given, ground)
