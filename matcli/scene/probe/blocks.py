"""Blocks: the fixed pieces in which a scene goes through the frozen encoder.

A transformer's features depend on all that it sees. The blocks therefore depend only on the size of the scene, and
never on the tiles of a map, so that a pixel has the same features in training and in every map.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from matcli.nets.cell_encoder import CELL, CellEncoder, in_whole_cells
from matcli.scene.model import SceneModel
from matcli.scene.planes import colours_of
from matcli.scene.views import Views
from matcli.tiles import Shape, Window, blocks_touching, tiles
from matcli.training.placement import Placement

# In cells. Attention costs the square of the area, so larger windows would be slower for each cell.
_MAX_WINDOW = 32
_MARGIN = 2  # What the encoder sees around a block.
_MAX_CACHED_BLOCKS = 64


class Blocks:
    """The blocks of a scene of this `shape` in pixels. All their windows are in cells.

    Attributes:
        cells: The window of all the scene's cells. The last row and column may reach past its edge.
        shape: The shape of a block. Those at the right and the bottom may be smaller.
        seen_shape: The shape of what the encoder sees for any block.
    """

    def __init__(self, shape: Shape) -> None:
        self.cells = cells_over(Window(0, 0, *shape))
        rows, columns = (_block_length(length) for length in self.cells.shape)
        self.shape = (rows, columns)
        self.seen_shape = (min(rows + 2 * _MARGIN, self.cells.height), min(columns + 2 * _MARGIN, self.cells.width))
        self.all = list(tiles(self.cells.shape, self.shape))

    def numbers_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the index in `all` of the block under each pixel."""
        across = math.ceil(self.cells.width / self.shape[1])
        return rows // (CELL * self.shape[0]) * across + columns // (CELL * self.shape[1])

    def seen_for(self, block: Window) -> Window:
        """Return the block with its margin, moved inside the scene."""
        height, width = self.seen_shape
        top = min(max(block.top - _MARGIN, 0), self.cells.height - height)
        left = min(max(block.left - _MARGIN, 0), self.cells.width - width)
        return Window(top, left, height, width)


def _block_length(cells: int) -> int:
    """Return the length of the blocks that divide one side of a scene about evenly."""
    return cells if cells <= _MAX_WINDOW else math.ceil(cells / math.ceil(cells / (_MAX_WINDOW - 2 * _MARGIN)))


def cells_over(window: Window) -> Window:
    """Return the cells that cover a window of pixels."""
    top, left = window.top // CELL, window.left // CELL
    return Window(top, left, math.ceil(window.bottom / CELL) - top, math.ceil(window.right / CELL) - left)


class CellFeatures:
    """The frozen features of a scene's cells, computed a block at a time and cached.

    Args:
        shape: The scene's height and width in pixels.
        encode: Returns features x rows x columns for a window of cells.
    """

    def __init__(self, shape: Shape, encode: Callable[[Window], Tensor]) -> None:
        self.blocks = blocks = Blocks(shape)

        @lru_cache(_MAX_CACHED_BLOCKS)
        def of_block(block: Window) -> Tensor:
            seen = blocks.seen_for(block)
            return encode(seen)[:, *block.slices(seen)]

        self._of_block = of_block

    @classmethod
    def of_views(cls, model: SceneModel, encoder: CellEncoder, views: Views, placement: Placement) -> CellFeatures:
        """Return the features of the picture of a scene's mean view."""

        def encode(cells: Window) -> Tensor:
            window = cells.scaled(CELL).clipped(views.shape)
            colours = colours_of(model, (torch.from_numpy(read(window)).to(placement.device) for read in views.readers))
            with placement.autocast():
                return encoder(in_whole_cells(colours))

        return cls(views.shape, encode)

    def read(self, cells: Window) -> Tensor:
        """Return features x rows x columns for a window of cells inside the scene."""
        rows: dict[int, list[Tensor]] = {}
        for block in blocks_touching(cells, self.blocks.shape):
            block = block.overlap(self.blocks.cells)
            rows.setdefault(block.top, []).append(self._of_block(block)[:, *block.overlap(cells).slices(block)])
        return torch.cat([torch.cat(row, 2) for row in rows.values()], 1)


def choose_blocks(counts: np.ndarray, limit: int, random: np.random.Generator) -> np.ndarray:
    """Return the indices of up to `limit` blocks with labels, in order, given blocks x classes counts of those.

    If there are more, a block's chance grows with its share of each class, so that rare classes are kept.
    """
    weights = (counts / np.maximum(counts.sum(0), 1)).sum(1)
    labelled = np.flatnonzero(weights)
    keys = random.exponential(size=len(labelled)) / weights[labelled]
    keys[np.isin(labelled, counts.argmax(0))] = 0  # No class is lost.
    return np.sort(labelled[np.argsort(keys, kind="stable")[:limit]])
