"""Polygons on a pixel grid: burning them in, and holding some out in spatial blocks."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from matcli.errors import InputError
from matcli.geo.grids import reproject, to_pixels
from matcli.geo.rasters import Raster
from matcli.geo.vectors import Outlines
from matcli.tiles import Window

_POLYGONS_PER_BLOCK = 6
_DRAWS = 300


class PixelPolygons:
    """The outlines of a file in the pixel coordinates of a raster."""

    def __init__(self, file: Outlines, like: Raster) -> None:
        grid = like.grid
        if grid.transform.is_identity or (file.crs and not grid.crs):
            raise InputError(f"{file.name}: polygons need a map grid, and {like.name} is on none; use a label raster")

        def in_pixels(points: np.ndarray) -> np.ndarray:
            # A file that names no CRS, such as a Shapefile without its .prj, was drawn on the image if it lies on it.
            placed = reproject(points.T, file.crs, grid.crs) if file.crs and grid.crs else points.T
            return np.nan_to_num(to_pixels(grid, placed).T + 0.5, nan=-1e9)

        self.polygons = shapely.transform(file.polygons, in_pixels)
        self.boxes = shapely.bounds(self.polygons)  # left, top, right, bottom
        self.areas = shapely.area(self.polygons)
        self.inside = self.touching(Window(0, 0, *grid.shape))
        if not len(self.inside):
            remedy = "check its CRS, and that longitude comes before latitude" if file.crs else "save it with its CRS"
            raise InputError(f"{file.name}: lies outside {like.name}; {remedy}")

    def touching(self, window: Window) -> np.ndarray:
        left, top, right, bottom = self.boxes.T
        return np.flatnonzero(
            (left < window.right) & (right > window.left) & (top < window.bottom) & (bottom > window.top)
        )

    def window_of(self, index: int) -> Window:
        left, top, right, bottom = self.boxes[index]
        return Window.around(top, left, bottom, right)

    def burn(self, window: Window, chosen: Sequence[int] | None = None) -> np.ndarray:
        """1 + the index of the polygon that holds each pixel's centre, or 0. A smaller one lies on top of a larger."""
        indices = self.touching(window) if chosen is None else np.array(chosen)
        largest_first = indices[np.argsort(-self.areas[indices], kind="stable")].tolist()
        shapes = [(self.polygons[index], index + 1) for index in largest_first]
        if not shapes:
            return np.zeros(window.shape, np.int32)
        return features.rasterize(
            shapes, window.shape, transform=Affine.translation(window.left, window.top), dtype="int32"
        )


def held_out_polygons(boxes: np.ndarray, classes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Which polygons to test on: whole blocks of neighbours, with about `fraction` of each class.

    Neighbours look alike, so a split by single polygons would flatter the model. Every class keeps one to train on.
    """
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    per_side = min(max(round(math.sqrt(len(boxes) / _POLYGONS_PER_BLOCK)), 3), 12)
    cells = ((centres - centres.min(0)) / (np.ptp(centres, axis=0).max() + 1e-6) * per_side).astype(int)
    blocks = np.unique(cells @ [1, per_side], return_inverse=True)[1]
    kinds = np.unique(classes, return_inverse=True)[1]
    counts = np.zeros((blocks.max() + 1, kinds.max() + 1))
    np.add.at(counts, (blocks, kinds), 1)
    random, best, least = np.random.default_rng(seed), np.zeros(0, int), math.inf
    for _ in range(_DRAWS):
        order = random.permutation(len(counts))
        shares = counts[order].cumsum(0) / counts.sum(0)
        misses = np.square(shares - fraction).sum(1) + (shares == 0).sum(1) + np.where((shares == 1).any(1), np.inf, 0)
        if misses.min() < least:
            best, least = order[: misses.argmin() + 1], misses.min()
    return np.isin(blocks, best)
