"""An image that is written tile by tile and read by rows."""

import math
import os
import tempfile
from contextlib import ExitStack

import numpy as np

from matcli.tiles import Shape, Window, tiles

_MAX_BYTES_IN_MEMORY = 256 << 20


class RowStore:
    """An image as rows x bands x width, for SLIC's several passes.

    It is kept in memory if it is small, and otherwise in a temporary file that is removed when `stack` closes.
    """

    def __init__(self, stack: ExitStack, shape: Shape, tile_size: Shape, bands: int, dtype: np.dtype) -> None:
        self.shape = (shape[0], bands, shape[1])
        self.tile_size = tile_size
        self.dtype = dtype
        is_small = math.prod(self.shape) * dtype.itemsize <= _MAX_BYTES_IN_MEMORY
        self.array = np.empty(self.shape, dtype) if is_small else None
        self.file = stack.enter_context(tempfile.TemporaryFile(prefix="matcli-"))  # noqa: SIM115

    def put(self, tile: Window, rows: np.ndarray) -> None:
        """Store one tile's rows x bands x width values. Several threads may store tiles at once."""
        if self.array is not None:
            self.array[tile.top : tile.bottom, :, tile.left : tile.right] = rows
            return
        data = np.ascontiguousarray(rows).data.cast("B")
        start = self._offset(tile, tile.top)
        while data:  # A nearly full disk takes a part, and raises on the rest.
            written = os.pwrite(self.file.fileno(), data, start)
            data = data[written:]
            start = start + written

    def _offset(self, tile: Window, row: int) -> int:
        """Return the byte at which a row of a tile begins. The tiles lie one after another, in reading order."""
        pixels = tile.top * self.shape[2] + tile.left * tile.height + (row - tile.top) * tile.width
        return pixels * self.shape[1] * self.dtype.itemsize

    def rows(self, top: int, bottom: int) -> np.ndarray:
        """Return the rows from `top` up to but not including `bottom`, as rows x bands x width."""
        if self.array is not None:
            return self.array[top:bottom]
        height, bands, width = self.shape
        wanted = Window(top, 0, bottom - top, width)
        result = np.empty((bottom - top, bands, width), self.dtype)
        for tile in tiles((height, width), self.tile_size):
            if (shared := tile.overlap(wanted)).area:
                rows, columns = shared.slices(wanted)
                part = np.empty((shared.height, bands, shared.width), self.dtype)
                os.preadv(self.file.fileno(), [part.data], self._offset(tile, shared.top))
                result[rows, :, columns] = part
        return result
