"""Polygons, lines and points on a pixel grid: placing and rasterising them."""

from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio import features
from rasterio.crs import CRS

from matcli.errors import InputError
from matcli.geo.geodesy import reproject
from matcli.geo.grids import cell_sides, to_pixels
from matcli.geo.lines import crossed_pixels, segments_of
from matcli.geo.rasters import Grid, Raster
from matcli.geo.vectors import POLYGON, Features, single_parts
from matcli.tiles import Window

_FAR_OUTSIDE = -1e9  # The pixel coordinate for a point that the raster's CRS does not reach.
_MIN_BOX_SIDE = 1e-5  # In pixels. It makes the box of a point on a pixel's edge overlap the pixel that it labels.


class PixelShapes:
    """The features of a file in the pixel coordinates of a raster, with (0, 0) at its top left corner.

    Args:
        layers: The features. They are numbered in this order, through all the layers.
        like: The raster.
        buffer: Widen points and lines by this many metres on every side.

    Attributes:
        shapes: Their shapely geometries.
        boxes: Their bounding boxes, as features x (left, top, right, bottom).
        inside: The indices of those whose boxes overlap the raster.
    """

    def __init__(self, layers: Sequence[Features], like: Raster, buffer: float | None = None) -> None:
        name = layers[0].name
        self.shapes = shapes = np.concatenate([_in_pixels(layer, like) for layer in layers])
        self.boxes = shapely.bounds(shapes)
        self.boxes[:, 2:] = np.maximum(self.boxes[:, 2:], self.boxes[:, :2] + _MIN_BOX_SIDE)
        self.inside = _touching(self.boxes, Window(0, 0, *like.grid.shape))
        if not len(self.inside):
            has_crs = layers[0].crs is not None
            remedy = "check its CRS, and that longitude comes before latitude" if has_crs else "save it with its CRS"
            raise InputError(f"{name}: lies outside {like.name}; {remedy}")

        # The parts are put in the order in which they are painted. An owner is the index of a part's feature.
        parts, owners = single_parts(shapes)
        is_polygon = shapely.get_dimensions(parts) == POLYGON
        polygons = np.flatnonzero(is_polygon)
        polygons = polygons[np.argsort(-shapely.area(shapes)[owners[polygons]], kind="stable")]
        thin = np.flatnonzero(~is_polygon)
        thin = thin[np.argsort(-shapely.length(parts[thin]), kind="stable")]
        self._areas = parts[polygons]
        self._area_owners = owners[polygons]
        if buffer and len(thin):
            self._areas = np.concatenate([self._areas, _widened(parts[thin], buffer, like)])
            self._area_owners = np.concatenate([self._area_owners, owners[thin]])
        self._area_boxes = shapely.bounds(self._areas)
        self._segments, self._segment_ranks = segments_of(parts[thin])
        self._thin_owners = owners[thin]

    def window_of(self, index: int) -> Window:
        """Return a window that holds one feature. It may reach beyond the raster."""
        left, top, right, bottom = self.boxes[index]
        return Window.around(top, left, bottom, right)

    def burn(self, window: Window) -> np.ndarray:
        """Rasterise the features as height x width int32, with 1 + the index of each pixel's feature, or 0.

        A polygon takes the pixels whose centres it holds, a line those that it passes through, and a point the one
        that it falls in. Points cover lines, and lines cover polygons. A smaller feature covers a larger one.
        """
        near = _touching(self._area_boxes, window)
        numbers = rasterised(self._areas[near], self._area_owners[near] + 1, window)
        segments, rows, columns = crossed_pixels(self._segments, window)
        if len(segments):
            top_ranks = np.full(window.shape, -1, np.int32)
            np.maximum.at(top_ranks, (rows, columns), self._segment_ranks[segments])
            numbers[rows, columns] = self._thin_owners[top_ranks[rows, columns]] + 1
        return numbers


def rasterised(polygons: np.ndarray, numbers: np.ndarray, window: Window) -> np.ndarray:
    """Return height x width int32 with the number of the last polygon that holds each pixel's centre, or 0."""
    if not len(polygons):
        return np.zeros(window.shape, np.int32)
    shapes = zip(polygons, numbers.tolist(), strict=True)
    transform = Affine.translation(window.left, window.top)
    return features.rasterize(shapes, window.shape, transform=transform, dtype="int32")


def _in_pixels(layer: Features, like: Raster) -> np.ndarray:
    """Return a layer's shapes in the pixel coordinates of a raster."""
    grid = like.grid
    if grid.transform.is_identity or (layer.crs and not grid.crs):
        raise InputError(f"{layer.name}: vector labels need a map grid, and {like.name} is on none; use a label raster")
    return in_pixels(layer.shapes, layer.crs, grid)


def in_pixels(shapes: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """Return shapely geometries that are in `crs` in a grid's pixel coordinates, with (0, 0) at its top left corner."""

    def moved(points: np.ndarray) -> np.ndarray:
        # A file that names no CRS, such as a Shapefile without its .prj, was drawn on the image if it lies on it.
        placed = reproject(points.T, crs, grid.crs) if crs and grid.crs else points.T
        return np.nan_to_num(to_pixels(grid, placed).T + 0.5, nan=_FAR_OUTSIDE)

    return shapely.transform(shapes, moved)


def _widened(parts: np.ndarray, metres: float, like: Raster) -> np.ndarray:
    """Return the polygons, in pixels, that hold the ground within `metres` of each line or point."""
    if not like.grid.crs:
        raise InputError(f"{like.name}: names no CRS, so --buffer cannot be measured on it; give it one")
    sides = np.array(cell_sides(like.grid))  # They differ on a grid of degrees.
    in_metres = shapely.transform(parts, lambda points: points * sides)
    return shapely.transform(shapely.buffer(in_metres, metres, quad_segs=16), lambda points: points / sides)


def _touching(boxes: np.ndarray, window: Window) -> np.ndarray:
    """Return the indices of the boxes, n x (left, top, right, bottom), that overlap a window."""
    left, top, right, bottom = boxes.T
    return np.flatnonzero((left < window.right) & (right > window.left) & (top < window.bottom) & (bottom > window.top))
