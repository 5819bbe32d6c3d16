"""Footprints: the pixels that a scene model learned from, kept by map position so that no score counts them.

A model holds the footprints of all its scenes, and each map holds those that touch it.
"""

import base64
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from matcli.geo.legends import UNLABELLED
from matcli.geo.rasters import Grid, Raster
from matcli.geo.regridding import geographic_bounds, may_overlap, regridded, window_in
from matcli.hashing import short_hash
from matcli.tiles import Window, tiles

_MAX_CELLS = 1 << 28  # A larger scene is remembered in blocks of pixels, which leaves a few more out of its scores.
_STRIP_PIXELS = 1 << 22  # The pixels that are worked on at once, which bounds the memory.


@dataclass(frozen=True)
class Footprint:
    """The pixels of one scene that a model was trained on. Models and maps store these fields as JSON.

    Attributes:
        shape: The height and width in cells. A cell is one pixel, or in a very large scene a square of pixels.
        transform: The six affine coefficients that place the cells.
        crs: The coordinate system as WKT, or None for a scene that is on no map.
        bounds: West, south, east and north in degrees, or None for a scene that is on no map.
        views: The `content_key` of each image, by which a scene that is on no map is recognised.
        bits: One bit for each cell, packed along the rows, compressed with zlib and encoded as base64.
    """

    shape: tuple[int, int]
    transform: tuple[float, ...]
    crs: str | None
    bounds: tuple[float, float, float, float] | None
    views: list[str]
    bits: str

    @classmethod
    def of(cls, labels: np.ndarray, grid: Grid, views: list[str]) -> Footprint:
        """Return the footprint of the labelled pixels in `labels`, height x width class ids on `grid`."""
        step = math.ceil(math.sqrt(labels.size / _MAX_CELLS))  # The side of a cell, in pixels.
        rows = step * max(_STRIP_PIXELS // labels.shape[1] // step, 1)
        compressor = zlib.compressobj()
        parts = []
        for top in range(0, labels.shape[0], rows):
            cells = labels[top : top + rows] != UNLABELLED
            if step > 1:
                for axis in (0, 1):
                    cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], step), axis)
            parts.append(compressor.compress(np.packbits(cells, axis=1).tobytes()))
        return cls(
            shape=(math.ceil(labels.shape[0] / step), math.ceil(labels.shape[1] / step)),
            transform=(grid.transform @ Affine.scale(step))[:6],
            crs=grid.crs.to_wkt() if grid.crs else None,
            bounds=geographic_bounds(grid) if grid.crs else None,
            views=views,
            bits=base64.b64encode(b"".join([*parts, compressor.flush()])).decode(),
        )

    @cached_property
    def grid(self) -> Grid:
        """The grid of its cells."""
        height, width = self.shape
        return Grid((height, width), Affine(*self.transform), CRS.from_wkt(self.crs) if self.crs else None)

    def reader(self, grid: Grid) -> Callable[[Window], np.ndarray]:
        """Return a function that gives, as 1 x height x width booleans, the pixels it covers in a window of `grid`."""
        height, width = self.shape
        size = height * math.ceil(width / 8)
        if not 0 < size <= _MAX_CELLS:
            raise ValueError("its size is impossible")
        content = zlib.decompressobj().decompress(base64.b64decode(self.bits), size)
        packed = np.frombuffer(content, np.uint8).reshape(height, -1)

        def read(window: Window) -> np.ndarray:
            cells = np.unpackbits(packed[window.top : window.bottom, window.left // 8 : window.right // 8 + 1], axis=1)
            return cells[None, :, window.left % 8 :][..., : window.width].view(bool)

        return regridded(read, self.grid, grid, np.zeros(1, bool))


def content_key(view: Raster) -> str:
    """Return a hash of an image's values, which tells a scene that is on no map from all others."""
    width = view.grid.shape[1]
    rows = max(_STRIP_PIXELS // 8 // width, 1)
    strips = tiles(view.grid.shape, (rows, width))
    return short_hash(view.read_float(strip).data for strip in strips)


def footprints_under(views: Sequence[Raster], footprints: Sequence[Footprint]) -> list[Footprint]:
    """Return those of a model's footprints that lie on the ground that these views of one scene show."""
    grid = views[0].grid
    if not grid.crs:
        unplaced = [footprint for footprint in footprints if footprint.views]
        keys = set(map(content_key, views)) if unplaced else set()
        return [footprint for footprint in unplaced if keys.intersection(footprint.views)]
    placed = [footprint for footprint in footprints if footprint.bounds]
    is_near = may_overlap(geographic_bounds(grid), np.array([footprint.bounds for footprint in placed]))
    return [footprint for footprint in compress(placed, is_near) if window_in(grid, footprint.grid).area]


def sampled_pixels_under(views: Sequence[Raster], samples: dict[str, np.ndarray]) -> list[list[int]]:
    """Return the row and column of each training pixel that a model of version 0.2.0 remembers of this scene.

    Such a model has no footprints, only a few pixels of each scene under a hash of its grid or of its middle.
    """
    if not samples:
        return []
    for view in views:
        grid = view.grid
        middle = Window(grid.shape[0] // 2, grid.shape[1] // 2, 0, 0).grown(32)
        content = str(grid).encode() if grid.crs else view.read_float(middle).tobytes()
        if (key := short_hash([str(grid.shape).encode(), content])) in samples:
            return samples[key].tolist()
    return []
