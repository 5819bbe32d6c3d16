"""Reducing a map and its truth to a size that a report can hold, without losing their thin errors.

A preview is a grid of *cells*, each of `step` x `step` pixels. A *pair* is a pixel's true id with its mapped id.
"""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcli.geo.legends import ID_COUNT, UNLABELLED
from matcli.tiles import Shape, Window

# The scenes of a report share a number of cells, but each gets between these two limits.
_SHARED_CELLS = 48 << 20
_MIN_CELLS = 1 << 20
_MAX_CELLS = 4 << 20
_MAX_SIDE = 8192  # In cells. Browsers draw no longer picture reliably.

# A labelled pixel's key is rank * _PAIRS + pair, and a cell keeps its highest. Rarity adds up to _RARITIES to a rank.
_PAIRS = ID_COUNT * ID_COUNT
_RARITIES = 32
_UNMAPPED_RANK = 1
_CORRECT_RANK = _UNMAPPED_RANK + _RARITIES
_WRONG_RANK = _CORRECT_RANK + _RARITIES


def preview_step(shape: Shape, scene_count: int) -> int:
    """Return the side in pixels of the cells for a map of this shape, in a report on so many scenes."""
    cells = min(max(_SHARED_CELLS // scene_count, _MIN_CELLS), _MAX_CELLS)
    return math.ceil(max(math.sqrt(shape[0] * shape[1] / cells), max(shape) / _MAX_SIDE))


@dataclass(frozen=True)
class MapPreview:
    """A map and its truth as planes of cells. They are compressed, since a report may have hundreds of scenes.

    The first two planes have the true and the mapped id of one pixel of each cell. If `step` is above 1, two more have
    the pair of the cell's rarest error, or else of its rarest label, and a fifth has the percentage of its scored
    pixels that are wrong, rounded up.
    """

    step: int
    shape: Shape
    compressed: bytes

    def planes(self, truth_numbers: np.ndarray, map_numbers: np.ndarray) -> np.ndarray:
        """Return the planes x height x width as uint8, with the ids looked up in tables of ID_COUNT class numbers."""
        stored = np.frombuffer(zlib.decompress(self.compressed), np.uint16).reshape(-1, *self.shape)
        planes = stored.astype(np.uint8)
        planes[0:4:2] = truth_numbers.astype(np.uint8)[stored[0:4:2]]
        planes[1:4:2] = map_numbers.astype(np.uint8)[stored[1:4:2]]
        return planes


class ReducedTile(NamedTuple):
    """What one tile adds to a preview. A cell may lie in several tiles.

    Attributes:
        tile: The tile, in pixels.
        corners: The pairs of the top left pixels of the cells that begin in the tile, as 2 x height x width.
        summary: For the cells that the tile touches, the highest key and the numbers of scored and of wrong pixels, as
            3 x height x width. It is None if the tile has no labels, or if each cell is one pixel.
    """

    tile: Window
    corners: np.ndarray
    summary: np.ndarray | None


class PreviewBuilder:
    """Makes the preview of a map of `shape` from its tiles. `codes` are the `common_codes` of the truth and the map."""

    def __init__(self, shape: Shape, step: int, codes: np.ndarray) -> None:
        self._step = step
        self._codes = codes
        self._shape = math.ceil(shape[0] / step), math.ceil(shape[1] / step)
        self._corners = np.empty((2, *self._shape), np.uint16)
        self._summary = np.zeros((3, *self._shape), np.int32)

    def reduce(self, tile: Window, true_ids: np.ndarray, mapped_ids: np.ndarray) -> ReducedTile:
        """Return a tile's share of the preview, given its height x width ids. Any thread may call this."""
        step = self._step
        rows, columns = (slice(-start % step, None, step) for start in (tile.top, tile.left))
        corners = np.array([true_ids[rows, columns], mapped_ids[rows, columns]])
        if step == 1 or (true_ids == UNLABELLED).all():
            return ReducedTile(tile, corners, None)
        keys = self._keys(true_ids.astype(np.intp) * ID_COUNT + mapped_ids)
        summary = [
            self._by_cell(np.maximum, keys, tile),
            self._by_cell(np.add, keys >= _CORRECT_RANK * _PAIRS, tile),
            self._by_cell(np.add, keys >= _WRONG_RANK * _PAIRS, tile),
        ]
        return ReducedTile(tile, corners, np.array(summary))

    def add(self, reduced: ReducedTile) -> None:
        """Merge a reduced tile into the preview, combining the cells that it shares with its neighbours."""
        tile, corners, summary = reduced
        step = self._step
        begun = Window(math.ceil(tile.top / step), math.ceil(tile.left / step), *corners.shape[1:])
        self._corners[:, *begun.slices()] = corners
        if summary is not None:
            touched = self._summary[:, *Window(tile.top // step, tile.left // step, *summary.shape[1:]).slices()]
            np.maximum(touched[0], summary[0], out=touched[0])
            touched[1:] += summary[1:]

    def finished(self) -> MapPreview:
        """Return the preview, once every tile has been added."""
        planes = self._corners
        if self._step > 1:
            keys, scored, wrong = self._summary
            rarest = np.where(keys > 0, np.divmod(keys % _PAIRS, ID_COUNT), planes)
            # A line or a point of labels would mostly miss the corners of the cells.
            sampled = np.where(planes[0] == UNLABELLED, rarest, planes)
            planes = np.array([*sampled, *rarest, np.ceil(100 * wrong / np.maximum(scored, 1))], np.uint16)
        return MapPreview(self._step, self._shape, zlib.compress(planes.tobytes(), 1))

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        """Return the key of each pixel of a tile, which is 0 without a label. Rarity is judged within the tile."""
        counts = np.bincount(pairs.ravel())
        present = np.flatnonzero(counts)
        true_ids, mapped_ids = np.divmod(present, ID_COUNT)
        is_correct = self._codes[0, true_ids] == self._codes[1, mapped_ids]
        rarity = _RARITIES - 1 - np.log2(counts[present]).astype(int)
        ranks = np.where(is_correct, _CORRECT_RANK, _WRONG_RANK) + rarity
        ranks[mapped_ids == UNLABELLED] = _UNMAPPED_RANK
        key_of_pair = np.zeros(len(counts), np.int32)
        key_of_pair[present] = np.where(true_ids == UNLABELLED, 0, ranks * _PAIRS + present)
        return key_of_pair[pairs]

    def _by_cell(self, operation: np.ufunc, values: np.ndarray, tile: Window) -> np.ndarray:
        """Return the maximum or the sum of a tile's values in each cell that it touches."""
        step = self._step
        for start in (tile.top, tile.left):
            before = start % step
            padded = np.pad(values, [(before, -(before + len(values)) % step), (0, 0)])
            values = operation.reduce(padded.reshape(-1, step, padded.shape[1]), axis=1, dtype=np.int32).T
        return values
