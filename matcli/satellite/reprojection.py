"""Where each cell of a map grid lies in an image that is on another map grid."""

import numpy as np

from matcli.geo.grids import cell_metres
from matcli.geo.rasters import Grid
from matcli.geo.regridding import pixels_in_source, source_positions, window_in
from matcli.imaging.warping import reduction_of
from matcli.satellite.tracing import Traced, check_cell_size
from matcli.tiles import Window, tile_side

_LATTICE_TOLERANCE = 1e-3  # In pixels.


class Reprojector:
    """The `Tracer` for an image on a map.

    Args:
        source: The image's grid.
        grid: The map grid.
        name: What messages call the image.

    Attributes:
        overlaps: Whether the image reaches onto the grid.
        shares_lattice: Whether the cells are the image's own pixels, so that nothing needs interpolating.
    """

    def __init__(self, source: Grid, grid: Grid, name: str) -> None:
        self.source = source
        self.grid = grid
        check_cell_size(cell_metres(grid), cell_metres(source), name)
        self.overlaps = bool(window_in(source, grid).area or window_in(grid, source).area)
        height, width = grid.shape
        cell = pixels_in_source(width // 2 + np.array([0, 1, 0]), height // 2 + np.array([0, 0, 1]), grid, source)
        self.pixels_per_cell = reduction_of(cell)
        self.tile = tile_side(max(self.pixels_per_cell))
        corners = np.array([[0, width, 0], [0, 0, height]])
        offsets = pixels_in_source(corners[0], corners[1], grid, source) - corners
        is_whole_shift = bool(np.abs(offsets - offsets[:, :1].round()).max() < _LATTICE_TOLERANCE)
        self.shares_lattice = is_whole_shift and grid.crs == source.crs

    def trace(self, tile: Window) -> Traced:
        """Return where the cells of a tile of the grid lie in the image."""
        positions, origin = source_positions(tile, self.grid, self.source)
        return Traced(positions.round() if self.shares_lattice else positions, origin, voids=0, hidden=0)
