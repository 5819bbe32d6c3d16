"""The area of each class over several maps, with ground that more than one of them shows counted once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from matcli.geo.class_areas import class_extents
from matcli.geo.legends import ID_COUNT, UNLABELLED
from matcli.geo.pixel_areas import PixelAreas
from matcli.geo.rasters import Grid
from matcli.geo.regridding import geographic_bounds, may_overlap, regridded, window_in
from matcli.tiles import Window, map_tiles


@dataclass(frozen=True)
class MappedGround:
    """What is needed of a map to measure its classes' areas.

    Attributes:
        grid: Where the map lies.
        scene: For maps without a CRS, a key that is equal for those that show the same ground.
        extents: The number of its pixels with each id, and their area, as 2 x ID_COUNT.
        read: Reads a window of it, as `Mask.read` does.
    """

    grid: Grid
    scene: Hashable
    extents: np.ndarray
    read: Callable[[Window], np.ndarray]


def shared_extents(maps: Sequence[MappedGround]) -> list[np.ndarray]:
    """Return each map's extents, where a pixel that n maps classify counts as 1/n in each."""
    groups = _group_by_grid(maps)
    grids = [maps[group[0]].grid for group in groups]
    extents = [ground.extents for ground in maps]
    for group, overlapping in zip(groups, _overlapping_grids(grids), strict=True):
        members = [maps[index] for index in group]
        neighbours = [maps[index] for other in overlapping for index in groups[other]]
        if len(members) > 1 or neighbours:
            for index, weighted in zip(group, _weighted_extents(members, neighbours), strict=True):
                extents[index] = weighted
    return extents


def _group_by_grid(maps: Sequence[MappedGround]) -> list[list[int]]:
    """Return the maps' indices, in groups that show the same ground pixel for pixel."""
    groups: dict[Hashable, list[int]] = {}
    for index, ground in enumerate(maps):
        grid = ground.grid
        place = (grid.crs.wkt, grid.transform) if grid.crs else ground.scene
        groups.setdefault((grid.shape, place), []).append(index)
    return list(groups.values())


def _overlapping_grids(grids: Sequence[Grid]) -> Iterator[list[int]]:
    """Yield, for each grid, the indices of the others that overlap it. A grid without a CRS overlaps none."""
    placed = [index for index, grid in enumerate(grids) if grid.crs]
    bounds = np.array([geographic_bounds(grids[index]) for index in placed])
    for index, grid in enumerate(grids):
        nearby = compress(placed, may_overlap(geographic_bounds(grid), bounds)) if grid.crs else ()
        yield [other for other in nearby if other != index and window_in(grid, grids[other]).area]


def _weighted_extents(maps: Sequence[MappedGround], neighbours: Sequence[MappedGround]) -> np.ndarray:
    """Return the shared extents of maps on one grid, as maps x 2 x ID_COUNT. `neighbours` overlap that grid."""
    grid = maps[0].grid
    pixel_areas = PixelAreas(grid)
    no_class = np.array([UNLABELLED, 0], np.uint16)
    neighbour_readers = [regridded(ground.read, ground.grid, grid, no_class) for ground in neighbours]

    def count(tile: Window) -> np.ndarray:
        ids_by_map = [ground.read(tile)[0] for ground in maps]
        times_mapped = sum(ids != UNLABELLED for ids in ids_by_map)
        times_mapped += sum(read(tile)[0] != UNLABELLED for read in neighbour_readers)
        weights = 1 / np.maximum(times_mapped, 1)
        areas = pixel_areas.read(tile)
        return np.array([class_extents(ids, areas, weights) for ids in ids_by_map])

    return sum((extents for _, extents in map_tiles(count, grid.shape, "measuring areas")), np.zeros(ID_COUNT))
