"""Polygons on a pixel grid: rasterising them, and holding some out in spatial blocks."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from matcli.errors import InputError
from matcli.geo.geodesy import reproject
from matcli.geo.grids import to_pixels
from matcli.geo.rasters import Raster
from matcli.geo.vectors import Outlines
from matcli.tiles import Window

_POLYGONS_PER_BLOCK = 6  # On average, within the two limits below.
_MIN_BLOCKS_PER_SIDE = 3
_MAX_BLOCKS_PER_SIDE = 12
_RANDOM_TRIALS = 300
_FAR_OUTSIDE = -1e9  # The pixel coordinate for a point that the raster's CRS does not reach.


class PixelPolygons:
    """The polygons of a file in the pixel coordinates of a raster, with (0, 0) at its top left corner.

    Attributes:
        polygons: The shapely geometries, in the file's order.
        boxes: Their bounding boxes, as polygons x (left, top, right, bottom).
        areas: Their areas in pixels.
        inside: The indices of those whose boxes overlap the raster.
    """

    def __init__(self, file: Outlines, like: Raster) -> None:
        grid = like.grid
        if grid.transform.is_identity or (file.crs and not grid.crs):
            raise InputError(f"{file.name}: polygons need a map grid, and {like.name} is on none; use a label raster")

        def in_pixels(points: np.ndarray) -> np.ndarray:
            # A file that names no CRS, such as a Shapefile without its .prj, was drawn on the image if it lies on it.
            placed = reproject(points.T, file.crs, grid.crs) if file.crs and grid.crs else points.T
            return np.nan_to_num(to_pixels(grid, placed).T + 0.5, nan=_FAR_OUTSIDE)

        self.polygons = shapely.transform(file.polygons, in_pixels)
        self.boxes = shapely.bounds(self.polygons)
        self.areas = shapely.area(self.polygons)
        self.inside = self.touching(Window(0, 0, *grid.shape))
        if not len(self.inside):
            remedy = "check its CRS, and that longitude comes before latitude" if file.crs else "save it with its CRS"
            raise InputError(f"{file.name}: lies outside {like.name}; {remedy}")

    def touching(self, window: Window) -> np.ndarray:
        """Return the indices of the polygons whose bounding boxes overlap a window."""
        left, top, right, bottom = self.boxes.T
        return np.flatnonzero(
            (left < window.right) & (right > window.left) & (top < window.bottom) & (bottom > window.top)
        )

    def window_of(self, index: int) -> Window:
        """Return a window that holds one polygon. It may reach beyond the raster."""
        left, top, right, bottom = self.boxes[index]
        return Window.around(top, left, bottom, right)

    def burn(self, window: Window, chosen: Sequence[int] | None = None) -> np.ndarray:
        """Rasterise all the polygons, or those with the `chosen` indices, as height x width int32.

        A pixel gets 1 + the index of the polygon that holds its centre, or 0. A smaller polygon covers a larger one.
        """
        indices = self.touching(window) if chosen is None else np.array(chosen)
        largest_first = indices[np.argsort(-self.areas[indices], kind="stable")].tolist()
        shapes = [(self.polygons[index], index + 1) for index in largest_first]
        if not shapes:
            return np.zeros(window.shape, np.int32)
        return features.rasterize(
            shapes, window.shape, transform=Affine.translation(window.left, window.top), dtype="int32"
        )


def held_out_polygons(boxes: np.ndarray, classes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return a boolean for each polygon, which is true for those to test on: about `fraction` of each class.

    `boxes` is polygons x (left, top, right, bottom), and `classes` has their class ids. Whole blocks of neighbours are
    held out, because neighbours look alike and a split by single polygons would flatter the model. Every class keeps
    at least one polygon to train on.
    """
    blocks = _spatial_blocks(boxes)
    class_indices = np.unique(classes, return_inverse=True)[1]
    counts = np.zeros((blocks.max() + 1, class_indices.max() + 1))  # Polygons, as blocks x classes.
    np.add.at(counts, (blocks, class_indices), 1)

    # Random search: shuffle the blocks, and consider holding out the first one, the first two, and so on.
    random = np.random.default_rng(seed)
    best_blocks = np.zeros(0, int)
    min_cost = math.inf
    for _ in range(_RANDOM_TRIALS):
        order = random.permutation(len(counts))
        test_shares = counts[order].cumsum(0) / counts.sum(0)
        untested_classes = (test_shares == 0).sum(1)
        costs = np.square(test_shares - fraction).sum(1) + untested_classes
        costs[(test_shares == 1).any(1)] = np.inf  # A class would have nothing to train on.
        if costs.min() < min_cost:
            best_blocks = order[: costs.argmin() + 1]
            min_cost = costs.min()
    return np.isin(blocks, best_blocks)


def _spatial_blocks(boxes: np.ndarray) -> np.ndarray:
    """Lay a square grid over the boxes, and return the block of each box's centre. Occupied blocks count from 0."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    per_side = round(math.sqrt(len(boxes) / _POLYGONS_PER_BLOCK))
    per_side = min(max(per_side, _MIN_BLOCKS_PER_SIDE), _MAX_BLOCKS_PER_SIDE)
    extent = np.ptp(centres, axis=0).max() + 1e-6
    columns, rows = ((centres - centres.min(0)) / extent * per_side).astype(int).T
    return np.unique(rows * per_side + columns, return_inverse=True)[1]
