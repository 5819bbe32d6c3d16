"""The area of each class over several maps, with ground that more than one of them shows counted once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from matcli.geo.legends import ID_COUNT, UNLABELLED
from matcli.geo.rasters import Grid
from matcli.geo.regridding import geographic_bounds, may_overlap, regridded, window_in
from matcli.tiles import Window, map_tiles


@dataclass(frozen=True)
class MappedGround:
    """A map's place, and its pixel count for each id. Off any map, maps with the same `scene` show the same ground."""

    grid: Grid
    scene: object
    counts: np.ndarray
    read: Callable[[Window], np.ndarray]  # As `Mask.read`.


def shared_counts(maps: Sequence[MappedGround]) -> list[np.ndarray]:
    """Return each map's pixel count for each id, where a pixel that n maps classify counts as 1/n in each."""
    groups: dict[object, list[int]] = {}
    for index, one in enumerate(maps):
        place = (one.grid.crs.wkt, one.grid.transform) if one.grid.crs else one.scene
        groups.setdefault((one.grid.shape, place), []).append(index)
    placed = [members for members in groups.values() if maps[members[0]].grid.crs]
    bounds = np.array([geographic_bounds(maps[members[0]].grid) for members in placed])
    counts = [one.counts.astype(float) for one in maps]
    for members in groups.values():
        grid, neighbours = maps[members[0]].grid, []
        if grid.crs:
            near = [placed[number] for number in np.flatnonzero(may_overlap(geographic_bounds(grid), bounds))]
            touching = [group for group in near if group is not members and window_in(grid, maps[group[0]].grid).area]
            neighbours = [maps[index] for group in touching for index in group]
        if len(members) > 1 or neighbours:
            for index, weighted in zip(members, _weighted([maps[index] for index in members], neighbours), strict=True):
                counts[index] = weighted
    return counts


def _weighted(maps: Sequence[MappedGround], neighbours: Sequence[MappedGround]) -> np.ndarray:
    """Return maps x ids, for maps on one grid. `neighbours` lie on other grids that overlap it."""
    grid = maps[0].grid
    others = [regridded(one.read, one.grid, grid, np.array([UNLABELLED, 0], np.uint16)) for one in neighbours]

    def count(tile: Window) -> np.ndarray:
        ids = [one.read(tile)[0].ravel() for one in maps]
        cover = sum(own != UNLABELLED for own in ids) + sum(read(tile)[0].ravel() != UNLABELLED for read in others)
        weights = 1 / np.maximum(cover, 1)
        return np.array([np.bincount(own, weights, ID_COUNT) for own in ids])

    return sum((counts for _, counts in map_tiles(count, grid.shape, "measuring areas")), np.zeros(ID_COUNT))
