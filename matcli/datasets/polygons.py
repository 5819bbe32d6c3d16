"""Polygons on a pixel grid: burning them in, and holding some out in spatial blocks."""

import math
from collections.abc import Sequence

import numpy as np
from affine import Affine
from rasterio import features

from matcli.errors import InputError
from matcli.io.geojson import Outlines
from matcli.io.rasters import Raster
from matcli.satellite.grids import reproject, to_pixels
from matcli.tiles import Window

_POLYGONS_PER_BLOCK = 6
_DRAWS = 300


class PixelPolygons:
    """The outlines of a file in the pixel coordinates of a raster."""

    def __init__(self, file: Outlines, like: Raster) -> None:
        if not like.grid.crs:
            raise InputError(f"{file.name}: polygons need a map grid, and {like.name} is on none; use a label raster")
        rings = [ring for outline in file.outlines for polygon in outline.polygons for ring in polygon]
        points = to_pixels(like.grid, reproject(np.concatenate(rings).T, file.crs, like.grid.crs)).T + 0.5
        moved = iter(np.split(np.nan_to_num(points, nan=-1e9), np.cumsum([len(ring) for ring in rings])))
        self.polygons = [[[next(moved) for _ in polygon] for polygon in outline.polygons] for outline in file.outlines]
        hulls = [np.concatenate([polygon[0] for polygon in polygons]) for polygons in self.polygons]
        self.boxes = np.array([[*hull.min(0), *hull.max(0)] for hull in hulls])  # left, top, right, bottom
        self.areas = np.array([sum(_area(polygon[0]) for polygon in polygons) for polygons in self.polygons])
        self.inside = self.touching(Window(0, 0, *like.grid.shape))
        if not len(self.inside):
            raise InputError(
                f"{file.name}: lies outside {like.name}; check its CRS, and that longitude comes before latitude"
            )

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
        shapes = [
            ({"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()] for ring in polygon]}, index + 1)
            for index in indices[np.argsort(-self.areas[indices], kind="stable")].tolist()
            for polygon in self.polygons[index]
        ]
        if not shapes:
            return np.zeros(window.shape, np.int32)
        return features.rasterize(
            shapes, window.shape, transform=Affine.translation(window.left, window.top), dtype="int32"
        )


def _area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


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
