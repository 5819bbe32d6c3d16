"""Looking at one raster through a motion, on the grid of another."""

from dataclasses import dataclass

import numpy as np
from affine import Affine

from matcli.geo.rasters import Grid, Raster
from matcli.geo.regridding import pixels_in_source, source_positions
from matcli.imaging.grey import Grey, sampled, transform_points
from matcli.imaging.histograms import luminance_bands
from matcli.imaging.remapping import RemapSampler
from matcli.imaging.warping import Sampler, reduction_of
from matcli.tiles import Window

# Columns and rows as 2 x height x width float32, and the column and row from which they count. That origin lies near
# them, so that float32 is precise enough.
Positions = tuple[np.ndarray, tuple[int, int]]

_MAX_MARGIN = 4096  # In pixels. No trusted fit moves a part of a tile further from the rest than this.


def grey_bands(raster: Raster) -> list[int]:
    """Return up to three middle bands, which tell as much about position as all of them."""
    bands = luminance_bands(raster.bands)
    first = max(len(bands) // 2 - 1, 0) if len(bands) > 3 else 0
    return bands[first : first + 3]


def grey_of(raster: Raster) -> Grey:
    """Return the mean of a raster's `grey_bands`."""
    bands = grey_bands(raster)
    return Grey(raster.grid.shape, lambda window: raster.read_float(window, bands).mean(0))


def grey_sampler(image: Grey, reduction: tuple[float, float]) -> Sampler:
    """Return a bilinear sampler of a grey image, whose results have one float32 band."""
    dtype = np.dtype(np.float32)
    return RemapSampler(
        lambda window: image.read(window)[None], image.shape, 1, np.nan, dtype, np.nan, "bilinear", reduction
    )


@dataclass(frozen=True)
class Warp:
    """The way from a reference's pixels to an image's: a motion, and then the georeferencing if both have one.

    Attributes:
        reference: The reference's grid.
        image: The image's grid.
        motion: A 3 x 3 matrix on the reference's pixel centres.
    """

    reference: Grid
    image: Grid
    motion: np.ndarray

    @property
    def is_on_map(self) -> bool:
        """Whether both grids are georeferenced."""
        return bool(self.reference.crs and self.image.crs)

    @property
    def matrix(self) -> np.ndarray:
        """The whole way as a 3 x 3 matrix. Between two CRSs it is exact only at the reference's centre."""
        if not self.is_on_map:
            return self.motion
        if self.reference.crs == self.image.crs:
            half = Affine.translation(0.5, 0.5)
            placement = ~half @ ~self.image.transform @ self.reference.transform @ half
            return np.reshape(tuple(placement), (3, 3)) @ self.motion
        cell = self._middle_cell()
        in_image = pixels_in_source(cell[0], cell[1], self.reference, self.image)
        return np.vstack([in_image, np.ones(3)]) @ np.linalg.inv(np.vstack([cell, np.ones(3)])) @ self.motion

    @property
    def reduction(self) -> tuple[float, float]:
        """How many of the image's columns and rows one pixel at the reference's centre spans."""
        return reduction_of(transform_points(self.matrix, *self._middle_cell()))

    def positions(self, window: Window, flow: np.ndarray | None = None) -> Positions:
        """Return where a window's pixels fall in the image. `flow` (2 x height x width) moves them first."""
        if not self.is_on_map or self.reference.crs == self.image.crs:
            return _moved(self.matrix, window, flow)
        (columns, rows), (x, y) = _moved(self.motion, window, flow)
        lows, highs = np.percentile([rows, columns], [0, 100], axis=(1, 2)).clip(-_MAX_MARGIN, _MAX_MARGIN)
        reached = Window.around(*np.add(lows, (y, x)), *np.add(highs, (y, x))).grown(1)
        in_image, origin = source_positions(reached, self.reference, self.image)
        columns, rows = columns + np.float32(x - reached.left), rows + np.float32(y - reached.top)
        return np.array([sampled(plane, columns, rows) for plane in in_image]), origin

    def grey(self, image: Grey) -> Grey:
        """Return the image as it looks on the reference's grid."""
        sampler = grey_sampler(image, self.reduction)
        return Grey(self.reference.shape, lambda window: sampler.sample(*self.positions(window))[0][0])

    def _middle_cell(self) -> np.ndarray:
        """Return the columns and rows (2 x 3) of the reference's centre, of one pixel across and of one down."""
        height, width = self.reference.shape
        return np.array([[width / 2], [height / 2]]) + np.eye(2, 3, 1)


def _moved(matrix: np.ndarray, window: Window, flow: np.ndarray | None) -> Positions:
    """Return a window's pixels after `flow` and then `matrix`."""
    corner = transform_points(matrix, np.array(window.left), np.array(window.top))
    x, y = np.nan_to_num(corner).clip(-1e6, 1e6).astype(int).tolist()
    from_window = np.array([[1, 0, window.left], [0, 1, window.top], [0, 0, 1]])
    to_origin = np.array([[1, 0, -x], [0, 1, -y], [0, 0, 1]])
    local = to_origin @ matrix @ from_window
    rows, columns = np.indices(window.shape, np.float32, sparse=True)
    if flow is not None:
        columns, rows = columns + flow[0], rows + flow[1]
    return transform_points(local.astype(np.float32), columns, rows), (x, y)
