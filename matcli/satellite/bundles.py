"""Placing a multispectral image under its panchromatic one, by their map grids, their RPCs or their common extent."""

import copy
from collections.abc import Callable

import numpy as np

from matcli.errors import InputError
from matcli.geo.hiding import have_same_proportions
from matcli.geo.rasters import Raster
from matcli.geo.regridding import pixels_in_source
from matcli.imaging.sharpening import Pair
from matcli.satellite.rpc import camera_of
from matcli.tiles import Window

# Takes columns and rows of the panchromatic image, and returns those of the multispectral one (2 x ...).
PixelMapping = Callable[[np.ndarray, np.ndarray], np.ndarray]

MIN_RATIO = 1.2  # Of the two images' pixel sizes.
_MAX_RATIO = 64
_MAX_MISFIT = 0.05  # In multispectral pixels. Within this, a scale and an offset for each axis place the image.
_NODES_PER_SIDE = 9


def pair_of(image: Raster, pan: Raster) -> Pair:
    """Return two images as a `Pair`, or raise InputError if they cannot be one. It reads the image's stored numbers.

    If the image's axes do not run along the panchromatic image's, it is resampled as it is read.
    """
    image = copy.copy(image)  # So that the caller's keeps its scale.
    image.ignore_scale()
    mapping = _pixel_mapping(image, pan)
    height, width = pan.grid.shape
    nodes = np.array(np.meshgrid(*(np.linspace(0, side, _NODES_PER_SIDE) for side in (width, height)))).reshape(2, -1)
    placed = mapping(*(nodes - 0.5)) + 0.5  # Both count from the top left corner.
    last_corner = np.array(image.grid.shape[::-1])
    if not (np.isfinite(placed).all() and (placed.max(1) > 0).all() and (placed.min(1) < last_corner).all()):
        raise no_common_ground(image, pan)
    fit = np.linalg.lstsq(np.column_stack([*nodes, np.ones(nodes.shape[1])]), placed.T)[0]
    ratio = abs(np.linalg.det(fit[:2])) ** -0.5
    if not MIN_RATIO <= ratio <= _MAX_RATIO:
        raise InputError(
            f"{pan.name}: is {ratio:.3g} times as fine as {image.name}, not {MIN_RATIO} to {_MAX_RATIO} times; "
            "give both images at their own resolutions"
        )

    def read_pan(window: Window) -> np.ndarray:
        return pan.read_float(window)[0]

    # Rounding takes off the fit's noise, which would widen the margins by a pixel here and there.
    step = np.diag(fit).round(12)
    origin = fit[2].round(6)
    if (step > 0).all() and np.abs(origin[:, None] + step[:, None] * nodes - placed).max() < _MAX_MISFIT:
        return Pair(image.read_float, read_pan, pan.grid.shape, (origin[1], origin[0]), (step[1], step[0]))
    return Pair(_resampled(image, mapping, ratio), read_pan, pan.grid.shape, (0, 0), (1 / ratio, 1 / ratio))


def no_common_ground(image: Raster, pan: Raster) -> InputError:
    """Return the error for two images that have no valid pixel in common."""
    return InputError(f"{pan.name}: shows none of the ground of {image.name}; give that image's own panchromatic one")


def _pixel_mapping(image: Raster, pan: Raster) -> PixelMapping:
    """Return where the panchromatic image's pixels lie in the other."""
    are_on_map = [not raster.grid.transform.is_identity for raster in (image, pan)]
    if all(are_on_map):
        return lambda columns, rows: pixels_in_source(columns, rows, pan.grid, image.grid)
    if any(are_on_map):
        placed, other = (image, pan) if are_on_map[0] else (pan, image)
        raise InputError(f"{other.name}: is on no map, and {placed.name} is; orthorectify both images, or neither")
    if image.dataset.tags(ns="RPC") and pan.dataset.tags(ns="RPC"):
        camera = camera_of(image)
        pan_camera = camera_of(pan)
        height = sum(pan_camera.height_range) / 2  # Both look along the same line, so the true height hardly matters.

        def by_cameras(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
            longitudes, latitudes = pan_camera.locate(columns, rows, height)
            return camera.project(longitudes, latitudes, height)

        return by_cameras
    if not have_same_proportions(image.grid.shape, pan.grid.shape):
        raise InputError(
            f"{pan.name}: is {pan.grid}, and {image.name} is {image.grid}; "
            "give images of the same extent, or ones that both have RPCs or a map grid"
        )
    down, across = np.divide(image.grid.shape, pan.grid.shape)
    return lambda columns, rows: np.array([(columns + 0.5) * across, (rows + 0.5) * down]) - 0.5


def _resampled(image: Raster, mapping: PixelMapping, ratio: float) -> Callable[[Window], np.ndarray]:
    """Return a reader of the image on the grid whose pixels are `ratio` panchromatic ones, from the same corner."""
    from matcli.imaging.warping import Sampler

    dtype = np.dtype(np.float32)
    sampler = Sampler(image.read_float, image.grid.shape, len(image.bands), np.nan, dtype, np.nan, "cubic")

    def read(window: Window) -> np.ndarray:
        rows, columns = (np.mgrid[window.slices()] + 0.5) * ratio - 0.5
        return sampler.sample(mapping(columns, rows).astype(np.float32))[0]

    return read
