"""Hiding the pixels of a raster that another raster marks, such as clouds."""

from collections.abc import Callable

import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.rasters import Grid, Raster
from matcli.geo.regridding import regridded, window_in
from matcli.tiles import Window

# Takes a mask's stored numbers (bands x height x width), and returns which pixels it marks (height x width booleans).
MaskRule = Callable[[np.ndarray], np.ndarray]


def hide_marked(image: Raster, mask: Raster, is_marked: MaskRule) -> None:
    """Make `image` read as nodata wherever `is_marked` holds for `mask`, which must stay open as long as it does.

    If both are on a map, the mask may have any grid, and ground that it lacks stays visible. Otherwise it must cover
    the same pixels as the image, at any resolution.
    """

    def read_marks(window: Window) -> np.ndarray:
        return is_marked(mask.read(window))[None]

    read = regridded(read_marks, *_comparable_grids(image, mask), np.zeros(1, bool))
    image.hide(lambda window: read(window)[0])


def _comparable_grids(image: Raster, mask: Raster) -> tuple[Grid, Grid]:
    """Return the grids of the mask and of the image in a common frame."""
    if image.grid.crs and mask.grid.crs:
        if not window_in(mask.grid, image.grid).area:
            raise InputError(f"{mask.name}: covers none of the ground of {image.name}; give that image's own mask")
        return mask.grid, image.grid
    down, across = np.divide(image.grid.shape, mask.grid.shape)
    # A reduced mask may be rounded by one of its own pixels along each side.
    if abs(down / across - 1) > 1 / mask.grid.shape[0] + 1 / mask.grid.shape[1]:
        raise InputError(
            f"{mask.name}: is {mask.grid}, and {image.name} is {image.grid}; "
            "give a mask of the image's shape, or put both on a map"
        )
    return Grid(mask.grid.shape, Affine.scale(across, down), None), Grid(image.grid.shape, Affine.identity(), None)
