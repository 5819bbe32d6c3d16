"""Hiding the pixels of a raster that another raster marks, such as clouds."""

from collections.abc import Callable

import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.rasters import Grid, Raster
from matcli.geo.regridding import regridded, window_in
from matcli.tiles import Shape, Window

# Takes a mask's stored numbers (bands x height x width), and returns which pixels it marks (height x width booleans).
MaskRule = Callable[[np.ndarray], np.ndarray]
# Takes a window of an image, and returns which of its pixels to hide (height x width booleans).
Marks = Callable[[Window], np.ndarray]


def marks_on(image: Raster, mask: Raster, is_marked: MaskRule) -> Marks:
    """Return the pixels of `image` at which `is_marked` holds for `mask`, which must stay open while they are read.

    If both are on a map, the mask may have any grid, and ground that it lacks is not marked. Otherwise it must cover
    the same pixels as the image, at any resolution.
    """

    def read_marks(window: Window) -> np.ndarray:
        return is_marked(mask.read(window))[None]

    read = regridded(read_marks, *_comparable_grids(image, mask), np.zeros(1, bool))
    return lambda window: read(window)[0]


def grown(marks: Marks, margin: int, shape: Shape) -> Marks:
    """Return the pixels within `margin` pixels of a marked one, in an image of this shape."""
    import cv2

    def read_grown(window: Window) -> np.ndarray:
        around = window.grown(margin).clipped(shape)
        distances = cv2.distanceTransform((~marks(around)).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return distances[window.slices(around)] <= margin

    return read_grown


def have_same_proportions(reduced: Shape, shape: Shape) -> bool:
    """Return whether an image may be a reduced copy of another. Each side may be rounded by one of its own pixels."""
    down, across = np.divide(shape, reduced)
    return bool(abs(down / across - 1) <= 1 / reduced[0] + 1 / reduced[1])


def _comparable_grids(image: Raster, mask: Raster) -> tuple[Grid, Grid]:
    """Return the grids of the mask and of the image in a common frame."""
    if image.grid.crs and mask.grid.crs:
        if not window_in(mask.grid, image.grid).area:
            raise InputError(f"{mask.name}: covers none of the ground of {image.name}; give that image's own mask")
        return mask.grid, image.grid
    down, across = np.divide(image.grid.shape, mask.grid.shape)
    # A map and a raw image show the ground in different geometries, even if both happen to be square.
    has_other_geometry = mask.grid.crs and not image.is_photo and mask.grid.shape != image.grid.shape
    if has_other_geometry or not have_same_proportions(mask.grid.shape, image.grid.shape):
        raise InputError(
            f"{mask.name}: is {mask.grid}, and {image.name} is {image.grid}; "
            "give a mask of the image's shape, or put both on a map"
        )
    return Grid(mask.grid.shape, Affine.scale(across, down), None), Grid(image.grid.shape, Affine.identity(), None)
