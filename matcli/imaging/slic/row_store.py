"""An image that is written tile by tile and read by rows."""

import math
import os
import tempfile
from contextlib import ExitStack

import numpy as np

from matcli.tiles import Shape, Window, tiles

_MAX_BYTES_IN_MEMORY = 256 << 20


class RowStore:
    """An image as rows x bands x width, for SLIC's several passes: in memory if small, else in a temporary file."""

    def __init__(self, stack: ExitStack, shape: Shape, tile_size: Shape, bands: int, dtype: np.dtype) -> None:
        self.shape, self.tile_size, self.dtype = (shape[0], bands, shape[1]), tile_size, dtype
        is_small = math.prod(self.shape) * dtype.itemsize <= _MAX_BYTES_IN_MEMORY
        self.array = np.empty(self.shape, dtype) if is_small else None
        self.file = stack.enter_context(tempfile.TemporaryFile(prefix="matcli-"))  # noqa: SIM115

    def put(self, tile: Window, rows: np.ndarray) -> None:
        if self.array is not None:
            self.array[tile.top : tile.bottom, :, tile.left : tile.right] = rows
            return
        data, start = np.ascontiguousarray(rows).data.cast("B"), self._offset(tile, tile.top)
        while data:  # A nearly full disk takes a part, and raises on the rest.
            written = os.pwrite(self.file.fileno(), data, start)
            data, start = data[written:], start + written

    def _offset(self, tile: Window, row: int) -> int:
        """Tiles lie one after another in reading order."""
        pixels = tile.top * self.shape[2] + tile.left * tile.height + (row - tile.top) * tile.width
        return pixels * self.shape[1] * self.dtype.itemsize

    def rows(self, top: int, bottom: int) -> np.ndarray:
        if self.array is not None:
            return self.array[top:bottom]
        height, bands, width = self.shape
        wanted, result = Window(top, 0, bottom - top, width), np.empty((bottom - top, bands, width), self.dtype)
        for tile in tiles((height, width), self.tile_size):
            if (shared := tile.overlap(wanted)).area:
                rows, columns = shared.slices(wanted)
                part = np.empty((shared.height, bands, shared.width), self.dtype)
                os.preadv(self.file.fileno(), [part.data], self._offset(tile, shared.top))
                result[rows, :, columns] = part
        return result
