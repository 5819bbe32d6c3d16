"""Where each cell of a map grid lies in a satellite image.

The RPC and the map projections are exact on a lattice of nodes, and interpolated between them. The lattice belongs
to the grid and not to a tile, so the result does not depend on the tiling.
"""

import math
from dataclasses import dataclass

import numpy as np

from matcli.errors import InputError
from matcli.geo.geodesy import near
from matcli.geo.grids import WGS84, cell_metres, outline, reproject, to_map
from matcli.geo.rasters import Grid
from matcli.imaging.warping import stretch
from matcli.satellite import sightlines
from matcli.satellite.geoid import Geoid
from matcli.satellite.rpc import Camera
from matcli.satellite.sightlines import COLUMN, DSM_COLUMN, DSM_ROW, GEOID, PLANES, ROW
from matcli.satellite.surface import Surface
from matcli.tiles import TILE, Shape, Window, tile_side

_MAX_NODE_CELLS = 64
_MAX_NODE_METRES = 64
_SIGHT_BLOCK = 2 * TILE  # Cells that share one direction to the satellite.
_TALLEST_OBSTACLE = 1000  # Metres above a tile's highest point, unless the RPC's own range reaches higher.
_MAX_OVERSAMPLING = 50
_NO_OCCLUSION = np.empty((0, 0), np.float32), (1, 0.0, 0.0)


@dataclass(frozen=True)
class Traced:
    """`positions` are image columns and rows counted from `origin` (column, row), which keeps them precise."""

    positions: np.ndarray
    origin: tuple[int, int]
    voids: int
    hidden: int


class Projector:
    """`ground` is a surface model, or one height for the whole grid."""

    def __init__(
        self, camera: Camera, image: Shape, grid: Grid, ground: Surface | float, geoid: Geoid, occlusion: bool
    ) -> None:
        self.camera, self.image, self.grid = camera, image, grid
        self.ground, self.geoid, self.occlusion = ground, geoid, occlusion
        self._middle, self._half = camera.ground_offset[2], max(abs(camera.ground_scale[2]), 100)
        self._centre = camera.locate(image[1] / 2, image[0] / 2, self._middle)
        longitudes, latitudes = self._centre[:, None] + 1e-5 * np.eye(2)
        nearby = camera.project(longitudes, latitudes, self._middle)
        self._pixels_per_degree = (nearby - np.array([[image[1] / 2], [image[0] / 2]])) / 1e-5
        metres = cell_metres(grid)
        resolution = camera.ground_resolution(image[1] / 2, image[0] / 2, self._middle)
        if not metres * _MAX_OVERSAMPLING >= resolution:
            raise InputError(
                f"{camera.name}: has {resolution:.2g} m pixels, and cells of {metres:.2g} m make no sense for it; "
                "check the grid's CRS and resolution"
            )
        assert grid.crs
        origin = reproject(self._centre[:, None], WGS84, grid.crs)
        steps = np.array([[0, grid.transform.a, grid.transform.b], [0, grid.transform.d, grid.transform.e]])
        cell = reproject(origin + steps, grid.crs, WGS84)
        self.pixels_per_cell = stretch(camera.project(cell[0], cell[1], self._middle))
        finest = max(self.pixels_per_cell + (stretch(ground.pixels_of(cell)) if isinstance(ground, Surface) else ()))
        self.tile = tile_side(finest)
        self._spacing = min(2 ** max(int(math.log2(_MAX_NODE_METRES / metres)), 0), _MAX_NODE_CELLS, self.tile)

    def _on_ground(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        assert self.grid.crs
        return reproject(to_map(self.grid, columns, rows), self.grid.crs, WGS84)

    def has_ground(self) -> bool:
        if not isinstance(self.ground, Surface):
            return True
        edge = self._on_ground(*outline(Window(0, 0, *self.grid.shape)))
        return self.ground.has_heights(self.ground.window_around(self.ground.pixels_of(edge)))

    def trace(self, tile: Window) -> Traced:
        spacing = self._spacing
        rows = tile.top + spacing * np.arange(math.ceil(tile.height / spacing) + 1)
        columns = tile.left + spacing * np.arange(math.ceil(tile.width / spacing) + 1)
        points = self._on_ground(columns[None], rows[:, None])
        lattice = np.zeros((len(rows), len(columns), PLANES))
        lattice[..., GEOID] = self.geoid(points)
        low, middle, high = self._project(points, self._middle + self._half * np.array([-1, 0, 1]))
        terms = np.stack([middle, (high - low) / (2 * self._half), (high + low - 2 * middle) / (2 * self._half**2)], -1)
        # A fixed origin for each block keeps the rounding of float32 the same whatever the tile.
        block = Window(tile.top // _SIGHT_BLOCK, tile.left // _SIGHT_BLOCK, 1, 1).scaled(_SIGHT_BLOCK)
        block = block.clipped(self.grid.shape)
        centre = self._on_ground(np.array([block.left + block.width / 2]), np.array([block.top + block.height / 2]))
        origin = np.nan_to_num(self.camera.project(centre[0], centre[1], self._middle)[:, 0]).clip(0, self.image[::-1])
        terms[..., 0] -= origin.astype(int)[:, None, None]
        lattice[..., COLUMN : COLUMN + 3], lattice[..., ROW : ROW + 3] = terms
        dsm, (bound, sight) = self._heights(points, centre, lattice)
        positions = np.empty((2, *tile.shape), np.float32)
        voids, hidden = sightlines.trace(lattice, spacing, self._middle, dsm, bound, sight, positions)
        return Traced(positions, (int(origin[0]), int(origin[1])), voids, hidden)

    def _project(self, points: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Heights x 2 x the points' shape. Far from the scene an RPC's cubics fold back into the image; there, NaN."""
        offsets = np.array([near(points[0], self._centre[0]) - self._centre[0], points[1] - self._centre[1]])
        is_far = np.abs(np.tensordot(self._pixels_per_degree, offsets, 1)).max(0) > max(self.image) + 20_000
        return np.where(is_far, np.nan, self.camera.project(points[0], points[1], heights[:, None, None])).swapaxes(
            0, 1
        )

    def _heights(
        self, points: np.ndarray, centre: np.ndarray, lattice: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, tuple[int, float, float]]]:
        """The heights under a tile and towards the satellite, whose coordinates go into `lattice`; and how to look."""
        surface = self.ground
        if not isinstance(surface, Surface):
            return np.full((2, 2), surface, np.float32), _NO_OCCLUSION
        pixels = surface.pixels_of(points)
        window = surface.window_around(pixels)
        limits = surface.height_range(window)
        if limits is None:
            return np.full((1, 1), np.nan, np.float32), _NO_OCCLUSION
        direction = self._towards_satellite(surface, centre) if self.occlusion else np.zeros(2)
        is_oblique = np.abs(direction).max() > 1e-9
        if is_oblique:
            top = max(limits[1] + _TALLEST_OBSTACLE, self.camera.height_range[1])
            for _ in range(3):  # What stands within reach bounds the reach in turn.
                ends = pixels + (direction * (top - limits[0]))[:, None, None]
                window = surface.window_around(np.concatenate([pixels, ends], axis=1))
                top = min(top, (surface.height_range(window) or limits)[1])
        dsm, pixels = surface.heights(window), pixels - np.array([window.left, window.top])[:, None, None]
        if abs(direction[0]) > abs(direction[1]):  # The kernels walk from row to row.
            dsm, pixels, direction = np.ascontiguousarray(dsm.T), pixels[::-1], direction[::-1]
        lattice[..., DSM_COLUMN], lattice[..., DSM_ROW] = pixels
        if not is_oblique:
            return dsm, _NO_OCCLUSION
        sight = 1 if direction[1] > 0 else -1, float(direction[0] / abs(direction[1])), float(1 / abs(direction[1]))
        return dsm, (sightlines.ceiling(dsm, *sight), sight)

    def _towards_satellite(self, surface: Surface, point: np.ndarray) -> np.ndarray:
        """The surface model's columns and rows that a line of sight crosses for each metre that it rises."""
        step = 1e-5
        around = point + step * np.array([[0, 1, 0, 0], [0, 0, 1, 0]])
        in_image = self.camera.project(around[0], around[1], self._middle + np.array([0, 0, 0, 1]))
        in_image, in_model = (values[:, 1:] - values[:, :1] for values in (in_image, surface.pixels_of(around)))
        if not abs(np.linalg.det(np.nan_to_num(in_image[:, :2]))) > 0:
            return np.zeros(2)
        return np.nan_to_num(-in_model[:, :2] @ np.linalg.solve(in_image[:, :2], in_image[:, 2]))
