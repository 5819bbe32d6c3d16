"""The pixels and the area of each class of a map within each of many zones, which may overlap.

A zone holds the pixels whose centres lie inside it. No zone is rasterised. Along a row of pixels, a zone's outline is
crossed where the zone begins and where it ends, so its share of a class is the sum of the differences between that
class's running total at those crossings. The work thus grows with the zones' outlines, and not with their areas.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import warp

from matcli.errors import InputError
from matcli.geo.class_areas import ClassMap
from matcli.geo.grids import outline, to_map
from matcli.geo.legends import UNLABELLED
from matcli.geo.polygons import in_pixels
from matcli.geo.rasters import Raster
from matcli.geo.vectors import POLYGON, Features, repaired, single_parts
from matcli.tiles import Window

_DECIMALS = 6  # Pixel coordinates are rounded, so that the noise of a transformation moves no edge across a centre.
_MARGIN = 0.05  # Zones are cut off this far beyond the map, as a share of its size.
_MAX_EDGE_METRES = 100  # A straight edge of this length bends by under a millimetre in another CRS.
_MAX_PIECES = 5000  # But no edge across the whole map is cut into more than this.
_METRES_PER_DEGREE = 111_000
_ZONES_AT_ONCE = 500  # In one tile, each may have two crossings or more in every row.


@dataclass(frozen=True)
class ZoneExtents:
    """What a map has in each zone.

    Attributes:
        by_id: For each class id that occurs in a zone, its extents in every zone, as 2 x zones.
        is_tiny: Whether each zone holds no pixel's centre. Its extents are then those of the one pixel under it.
        meet_map: Whether any zone lies on the map at all, even if only on nodata.
    """

    by_id: dict[int, np.ndarray]
    is_tiny: np.ndarray
    meet_map: bool


def zone_extents(mapped: ClassMap, zones: Features) -> ZoneExtents:
    """Return the extents of the map's classes in each zone. A zone that is no polygon has none."""
    count = len(zones.shapes)
    parts, owners = _placed_parts(zones, mapped.raster)
    by_id = _extents_by_id(mapped, _Outlines(parts, owners), count)
    is_tiny = np.zeros(count, bool)
    is_tiny[owners] = True
    for pixels, _ in by_id.values():
        is_tiny &= pixels == 0
    if is_tiny.any():
        under_tiny = _extents_by_id(mapped, _pixels_under(parts[is_tiny[owners]], owners[is_tiny[owners]]), count)
        for class_id, extents in under_tiny.items():
            by_id[class_id] += extents
    return ZoneExtents({key: value for key, value in by_id.items() if key != UNLABELLED}, is_tiny, bool(by_id))


class _Outlines:
    """The edges of valid single polygons in pixel coordinates. `owners` has the index of each polygon's zone."""

    def __init__(self, parts: np.ndarray, owners: np.ndarray) -> None:
        self.owners = owners
        self._tree = shapely.STRtree(parts)
        rings, part_of_ring = shapely.get_rings(shapely.orient_polygons(parts), return_index=True)
        points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
        points = points.round(_DECIMALS)
        starts = np.flatnonzero(ring_of_point[:-1] == ring_of_point[1:])
        self._edges = np.hstack([points[starts], points[starts + 1]])
        self._first_edges = np.searchsorted(part_of_ring[ring_of_point[starts]], np.arange(len(parts) + 1))

    def near(self, window: Window) -> np.ndarray:
        """Return the indices of the polygons whose boxes meet a window."""
        return self._tree.query(shapely.box(window.left, window.top, window.right, window.bottom))

    def crossings(self, chosen: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where the outlines of the `chosen` polygons cross the middle lines of a window's rows.

        For each crossing, that is the polygon's index in `chosen`, the flat index in the window of the first pixel
        beyond it, and a sign: -1 where the polygon begins and 1 where it ends. A centre on an edge belongs to the
        polygon on the right of it or below it, so that neighbours never share a pixel.
        """
        polygon_of_edge, edges = _ranges(self._first_edges[chosen], self._first_edges[chosen + 1])
        x0, y0, x1, y1 = self._edges[edges].T
        row0, row1 = np.ceil([y0 - 0.5, y1 - 0.5]).clip(window.top, window.bottom).astype(np.int64)
        edge, rows = _ranges(np.minimum(row0, row1), np.maximum(row0, row1))
        x = x0[edge] + (x1 - x0)[edge] * (rows + 0.5 - y0[edge]) / (y1 - y0)[edge]
        columns = np.ceil(x.round(_DECIMALS) - 0.5).clip(window.left, window.right).astype(np.int64)
        places = (rows - window.top) * window.width + columns - window.left
        return polygon_of_edge[edge], places, np.sign(y1 - y0)[edge]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for all the whole numbers in several ranges, the index of the range and the number."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(lengths)), lengths)
    return which, np.arange(len(which)) + (stops - lengths.cumsum())[which]


def _extents_by_id(mapped: ClassMap, outlines: _Outlines, zone_count: int) -> defaultdict[int, np.ndarray]:
    """Return 2 x zones extents for each id that occurs in a zone, UNLABELLED too. Tiles without a zone are not read."""

    def measure(tile: Window) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        near = outlines.near(tile)
        return outlines.owners[near], _tile_extents(mapped, outlines, near, tile) if len(near) else {}

    totals: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros((2, zone_count)))
    for _, (owners, by_id) in mapped.map_tiles(measure, "measuring"):
        for class_id, extents in by_id.items():
            np.add.at(totals[class_id].T, owners, extents.T)
    return totals


def _tile_extents(mapped: ClassMap, outlines: _Outlines, near: np.ndarray, tile: Window) -> dict[int, np.ndarray]:
    """Return the extents of each id that the polygons `near` hold within one tile, as 2 x polygons."""
    runs = mapped.read(tile)
    by_id = {class_id: np.zeros((2, len(near))) for class_id in np.flatnonzero(np.bincount(runs.ids)).tolist()}
    for first in range(0, len(near), _ZONES_AT_ONCE):
        chosen = slice(first, first + _ZONES_AT_ONCE)
        polygons, places, signs = outlines.crossings(near[chosen], tile)
        crossed = np.searchsorted(runs.starts, places, "right") - 1
        starts = runs.starts[crossed]
        within_run = places - starts, mapped.pixel_areas.of_runs(tile, starts, places - starts)
        for class_id, extents in by_id.items():
            has_class = runs.ids == class_id
            for row, sizes, within in zip(extents, runs.extents, within_run, strict=True):
                before_run = np.concatenate([[0], (sizes * has_class).cumsum()])
                running_totals = before_run[crossed] + within * has_class[crossed]
                row[chosen] = np.bincount(polygons, signs * running_totals, len(row[chosen]))
    # Where no pixel is left, neither is the rounding error of the areas.
    return {key: np.where(extents[0] > 0, extents, 0) for key, extents in by_id.items() if extents[0].any()}


def _pixels_under(parts: np.ndarray, owners: np.ndarray) -> _Outlines:
    """Return, for each zone that owns some of these polygons, the outline of the pixel under its largest one."""
    order = np.argsort(-shapely.area(parts), kind="stable")
    zones, first = np.unique(owners[order], return_index=True)
    left, top = np.floor(shapely.get_coordinates(shapely.point_on_surface(parts[order[first]]))).T
    return _Outlines(shapely.box(left, top, left + 1, top + 1), zones)


def _placed_parts(zones: Features, raster: Raster) -> tuple[np.ndarray, np.ndarray]:
    """Return the zones as valid single polygons in the raster's pixel coordinates, and the index of each one's zone."""
    grid = raster.grid
    is_drawn_on_pixels = grid.transform.is_identity and not zones.crs
    if zones.crs and not grid.crs:
        raise InputError(f"{raster.name}: has no CRS, so {zones.name} cannot be placed on it; map imagery that has one")
    parts, owners = _polygons_in(zones.shapes, np.arange(len(zones.shapes)))
    if zones.crs and zones.crs != grid.crs:
        parts, owners = _prepared_for_reprojection(parts, owners, zones, raster)
    if not is_drawn_on_pixels:
        parts = repaired(in_pixels(parts, zones.crs, grid))
    return _polygons_in(parts, owners)


def _polygons_in(shapes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the single polygons in some geometries, each with the owner of its geometry."""
    parts, indices = single_parts(shapes)
    is_polygon = shapely.get_dimensions(parts) == POLYGON
    return parts[is_polygon], owners[indices[is_polygon]]


def _prepared_for_reprojection(
    parts: np.ndarray, owners: np.ndarray, zones: Features, raster: Raster
) -> tuple[np.ndarray, np.ndarray]:
    """Cut off what lies far from the map, where its CRS may not reach, and divide long edges, which bend in it."""
    assert zones.crs
    grid = raster.grid
    x, y = to_map(grid, *outline(Window(0, 0, *grid.shape).grown(int(_MARGIN * max(grid.shape)) + 1)))
    left, bottom, right, top = warp.transform_bounds(grid.crs, zones.crs, x.min(), y.min(), x.max(), y.max())
    if not np.isfinite([left, bottom, right, top]).all():
        return parts, owners
    spans = [(left, right)] if left < right else [(left, 180), (-180, right)]  # The map may cross the antimeridian.
    surroundings = shapely.MultiPolygon([shapely.box(west, bottom, east, top) for west, east in spans])
    shapely.prepare(surroundings)
    parts = parts.copy()
    reaches_out = ~shapely.contains_properly(surroundings, parts)
    parts[reaches_out] = shapely.intersection(parts[reaches_out], surroundings)
    parts, owners = _polygons_in(parts, owners)
    metres_per_unit = _METRES_PER_DEGREE if zones.crs.is_geographic else zones.crs.linear_units_factor[1]
    max_edge = max(_MAX_EDGE_METRES / metres_per_unit, (top - bottom) / _MAX_PIECES)
    is_long = shapely.length(parts) > 2 * max_edge
    parts[is_long] = shapely.segmentize(parts[is_long], max_edge)
    return parts, owners
