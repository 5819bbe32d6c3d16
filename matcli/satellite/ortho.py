"""Where each cell of a map grid lies in a satellite image.

The RPC and the map projections are exact on a lattice of nodes, and interpolated between them. The lattice belongs
to the grid and not to a tile, so the result does not depend on the tiling.
"""

import math

import numpy as np

from matcli.geo.geodesy import reproject, wgs84, wrap_longitudes
from matcli.geo.grids import cell_metres, outline, to_lonlat
from matcli.geo.rasters import Grid
from matcli.imaging.warping import reduction_of
from matcli.satellite import sightlines
from matcli.satellite.geoid import Geoid
from matcli.satellite.rpc import Camera
from matcli.satellite.sightlines import COLUMN, DSM_COLUMN, DSM_ROW, GEOID, PLANES, ROW, Sight
from matcli.satellite.surface import Surface
from matcli.satellite.tracing import Traced, check_cell_size
from matcli.tiles import TILE, Shape, Window, tile_side

# The largest distance between the lattice's nodes.
_MAX_NODE_CELLS = 64
_MAX_NODE_METRES = 64
_SIGHT_BLOCK = 2 * TILE  # The side of a block of cells that share one direction to the satellite.
_MAX_OBSTACLE_METRES = 1000  # Above a tile's highest point, unless the RPC's own range reaches higher.
_MAX_PIXELS_OUTSIDE = 20_000  # Further from the image than this, its RPC is not trusted.
_STEP_DEGREES = 1e-5  # For finite differences; about a metre.
_NO_OCCLUSION = np.empty((0, 0), np.float32), (1, 0.0, 0.0)  # An empty ceiling, and a sight that is never used.


class Projector:
    """The `Tracer` for a raw image, which projects the cells of a map grid into it, tile by tile.

    Args:
        camera: The image's camera.
        image_shape: The image's height and width.
        grid: The map grid.
        ground: A surface model, or one height in metres for the whole grid.
        geoid: The geoid that those heights are measured from.
        occlusion: Whether to look for the cells that the surface model hides from the satellite.
    """

    def __init__(
        self, camera: Camera, image_shape: Shape, grid: Grid, ground: Surface | float, geoid: Geoid, occlusion: bool
    ) -> None:
        self.camera = camera
        self.image_shape = image_shape
        self.grid = grid
        self.ground = ground
        self.geoid = geoid
        self.occlusion = occlusion
        self._middle_height = camera.middle_height
        self._half_height_range = max(abs(camera.ground_scale[2]), 100)
        column, row = image_shape[1] / 2, image_shape[0] / 2
        self._centre = camera.centre(image_shape)
        longitudes, latitudes = self._centre[:, None] + _STEP_DEGREES * np.eye(2)
        nearby = camera.project(longitudes, latitudes, self._middle_height)
        self._pixels_per_degree = (nearby - np.array([[column], [row]])) / _STEP_DEGREES

        cell_size = cell_metres(grid)
        check_cell_size(cell_size, camera.ground_resolution(column, row, self._middle_height), camera.name)
        cell = self._cell_at_centre()
        self.pixels_per_cell = reduction_of(camera.project(cell[0], cell[1], self._middle_height))
        dsm_pixels_per_cell = reduction_of(ground.pixels_of(cell)) if isinstance(ground, Surface) else ()
        self.tile = tile_side(max(*self.pixels_per_cell, *dsm_pixels_per_cell))
        power_of_two = 2 ** max(int(math.log2(_MAX_NODE_METRES / cell_size)), 0)
        self._node_spacing = min(power_of_two, _MAX_NODE_CELLS, self.tile)

    def has_ground(self) -> bool:
        """Return whether there is any height under the grid."""
        if not isinstance(self.ground, Surface):
            return True
        edge = to_lonlat(self.grid, *outline(Window(0, 0, *self.grid.shape)))
        return self.ground.has_heights(self.ground.window_around(self.ground.pixels_of(edge)))

    def trace(self, tile: Window) -> Traced:
        """Return where the cells of a tile of the grid lie in the image."""
        spacing = self._node_spacing
        rows = tile.top + spacing * np.arange(math.ceil(tile.height / spacing) + 1)
        columns = tile.left + spacing * np.arange(math.ceil(tile.width / spacing) + 1)
        nodes = to_lonlat(self.grid, columns[None], rows[:, None])
        lattice = np.zeros((len(rows), len(columns), PLANES))
        lattice[..., GEOID] = self.geoid(nodes)
        # A fixed origin for each block keeps the rounding of float32 the same whatever the tile.
        centre = self._block_centre(tile)
        centre_pixel = self.camera.project(centre[0], centre[1], self._middle_height)[:, 0]
        origin = np.nan_to_num(centre_pixel).clip(0, self.image_shape[::-1]).astype(int)
        quadratics = self._quadratics_in_height(nodes)
        quadratics[..., 0] -= origin[:, None, None]
        lattice[..., COLUMN : COLUMN + 3], lattice[..., ROW : ROW + 3] = quadratics
        dsm, (ceiling, sight) = self._heights(nodes, centre, lattice)
        positions = np.empty((2, *tile.shape), np.float32)
        voids, hidden = sightlines.trace(lattice, spacing, self._middle_height, dsm, ceiling, sight, positions)
        return Traced(positions, (int(origin[0]), int(origin[1])), voids, hidden)

    def _cell_at_centre(self) -> np.ndarray:
        """Return the longitudes and latitudes (2 x 3) of the image's centre, of one cell across and of one down."""
        assert self.grid.crs
        transform = self.grid.transform
        origin = reproject(self._centre[:, None], wgs84(), self.grid.crs)
        steps = np.array([[0, transform.a, transform.b], [0, transform.d, transform.e]])
        return reproject(origin + steps, self.grid.crs, wgs84())

    def _block_centre(self, tile: Window) -> np.ndarray:
        """Return the longitude and latitude (2 x 1) of the centre of the block that holds a tile."""
        block = Window(tile.top // _SIGHT_BLOCK, tile.left // _SIGHT_BLOCK, 1, 1).scaled(_SIGHT_BLOCK)
        block = block.clipped(self.grid.shape)
        return to_lonlat(self.grid, [block.left + block.width / 2], [block.top + block.height / 2])

    def _quadratics_in_height(self, nodes: np.ndarray) -> np.ndarray:
        """Return each node's image column and row as quadratics in its height above the middle one.

        `nodes` are longitudes and latitudes (2 x rows x columns). The result is 2 x rows x columns x 3, with the
        constant term first. Far from the scene an RPC's cubics fold back into the image, so there it is NaN.
        """
        half_range = self._half_height_range
        heights = self._middle_height + half_range * np.array([-1, 0, 1])
        pixels = self.camera.project(nodes[0], nodes[1], heights[:, None, None])
        longitude, latitude = self._centre
        offsets = np.array([wrap_longitudes(nodes[0], longitude) - longitude, nodes[1] - latitude])
        pixels_from_centre = np.abs(np.tensordot(self._pixels_per_degree, offsets, 1)).max(0)
        is_far = pixels_from_centre > max(self.image_shape) + _MAX_PIXELS_OUTSIDE
        low, middle, high = np.where(is_far, np.nan, pixels).swapaxes(0, 1)
        slope = (high - low) / (2 * half_range)
        curvature = (high + low - 2 * middle) / (2 * half_range**2)
        return np.stack([middle, slope, curvature], -1)

    def _heights(
        self, nodes: np.ndarray, centre: np.ndarray, lattice: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, Sight]]:
        """Return the heights under a tile and towards the satellite, with the ceiling and sight for `sightlines`.

        The columns and rows of the nodes in those heights are written into `lattice`.
        """
        surface = self.ground
        if not isinstance(surface, Surface):
            return np.full((2, 2), surface, np.float32), _NO_OCCLUSION
        pixels = surface.pixels_of(nodes)
        window = surface.window_around(pixels)
        limits = surface.height_range(window)
        if limits is None:
            return np.full((1, 1), np.nan, np.float32), _NO_OCCLUSION
        direction = self._towards_satellite(surface, centre) if self.occlusion else np.zeros(2)
        is_oblique = np.abs(direction).max() > 1e-9
        if is_oblique:
            window = self._window_with_obstacles(surface, pixels, direction, limits)
        dsm = surface.heights(window)
        pixels = pixels - np.array([window.left, window.top])[:, None, None]
        if abs(direction[0]) > abs(direction[1]):  # The kernels walk from row to row, so rows and columns swap.
            dsm = np.ascontiguousarray(dsm.T)
            pixels = pixels[::-1]
            direction = direction[::-1]
        lattice[..., DSM_COLUMN], lattice[..., DSM_ROW] = pixels
        if not is_oblique:
            return dsm, _NO_OCCLUSION
        forward = 1 if direction[1] > 0 else -1
        drift = float(direction[0] / abs(direction[1]))
        rise = float(1 / abs(direction[1]))
        return dsm, (sightlines.ceiling(dsm, forward, drift, rise), (forward, drift, rise))

    def _window_with_obstacles(
        self, surface: Surface, pixels: np.ndarray, direction: np.ndarray, limits: tuple[float, float]
    ) -> Window:
        """Return the part of the surface model that holds `pixels` and everything that could hide them.

        `direction` is from `_towards_satellite`, and `limits` are the lowest and highest heights at `pixels`.
        """
        lowest, highest = limits
        top = max(highest + _MAX_OBSTACLE_METRES, self.camera.height_range[1])
        for _ in range(3):  # What stands within reach bounds the reach in turn.
            ends = pixels + (direction * (top - lowest))[:, None, None]
            window = surface.window_around(np.concatenate([pixels, ends], axis=1))
            top = min(top, (surface.height_range(window) or limits)[1])
        return window

    def _towards_satellite(self, surface: Surface, point: np.ndarray) -> np.ndarray:
        """Return the surface model's columns and rows that a line of sight crosses for each metre that it rises."""
        # The point itself, and a step to the east, to the north and upwards.
        probes = point + _STEP_DEGREES * np.array([[0, 1, 0, 0], [0, 0, 1, 0]])
        in_image = self.camera.project(probes[0], probes[1], self._middle_height + np.array([0, 0, 0, 1]))
        in_dsm = surface.pixels_of(probes)
        image_steps = in_image[:, 1:] - in_image[:, :1]
        dsm_steps = in_dsm[:, 1:] - in_dsm[:, :1]
        if not abs(np.linalg.det(np.nan_to_num(image_steps[:, :2]))) > 0:
            return np.zeros(2)
        return np.nan_to_num(-dsm_steps[:, :2] @ np.linalg.solve(image_steps[:, :2], image_steps[:, 2]))
