"""Asking a model that was trained on whole photos what each part of a photo shows.

The encoder sees windows of the photo, and their logits are averaged where they overlap. A probe pools its features
around each cell of a window, so one window is enough for it. Any other model gives one answer for each of many.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from matcli.classifiers.calibration import softmax
from matcli.imaging.blank import is_blank
from matcli.imaging.resample import fold_count
from matcli.photo.array_input import lone_picture
from matcli.photo.inference import Engine
from matcli.photo.model import Answer, Model
from matcli.photo.sessions import GRID, WHOLE_PICTURE
from matcli.tiles import Window

_POOLING_SIGMA = 0.5  # In cells.
# A cell's logits are averaged with those of the cells that are near it and like it.
_NEIGHBOUR_SIGMA = 2.5  # In cells.
_LIKENESS_GAIN = 6.0
# A network spreads the gist of a photo into every cell, so this share of the mean logits is taken out again.
_GIST_SHARE = 0.3
_CROP_GRID = 12
_CROP_SIDE = 4
_MAX_TILES = 32


class CellAnswers(NamedTuple):
    """The answer for a whole photo, its cells' probabilities as rows x columns x classes, and whether it is blank."""

    whole: Answer
    cells: np.ndarray
    is_blank: bool


@dataclass
class _Part[Item]:
    """One window of one tile of an item's photo. The tiles lie along `axis`."""

    item: Item
    pixels: np.ndarray
    axis: int
    is_last: bool
    is_blank: bool = False


def windows_for(model: Model, quick: bool) -> list[Window]:
    """Return the windows that the encoder sees of an ordinary photo, in cells. The first is the whole photo."""
    assert model.encoder
    if not model.encoder.pools_regions:
        grid, side = _CROP_GRID, _CROP_SIDE
    elif quick:
        return [Window(0, 0, GRID, GRID)]
    else:
        grid, side = GRID * 3 // 2, GRID
    starts = range(0, grid - side + 1, side // 2)
    return [Window(0, 0, grid, grid), *(Window(top, left, side, side) for top, left in product(starts, starts))]


def cell_answers[Item](
    model: Model, engine: Engine, items: Iterable[Item], photo_of: Callable[[Item], np.ndarray], quick: bool
) -> Iterator[tuple[Item, CellAnswers]]:
    """Yield each item with the answers for its photo. If `quick`, a probe looks at each photo only once."""
    encoder = model.encoder
    assert encoder
    windows = windows_for(model, quick)

    def parts() -> Iterator[_Part[Item]]:
        for item in items:
            tiles, axis = _tiles(photo_of(item))
            pieces = [_cut(tile, window, windows[0].height) for tile in tiles for window in windows]
            for number, piece in enumerate(pieces):
                yield _Part(item, piece, axis, is_last=number == len(pieces) - 1)

    def load(part: _Part[Item]) -> np.ndarray:
        picture = lone_picture(encoder.spec, part.pixels, "a part of the photo")
        part.is_blank = is_blank(picture)
        return picture

    wholes, grids = [], []
    by_window: list[np.ndarray] = []
    all_blank = True
    for part, vectors in engine.encode(parts(), load, _regions() if encoder.pools_regions else None):
        vectors = np.atleast_2d(vectors)
        if not by_window:
            wholes.append(vectors[0])
            all_blank &= part.is_blank
        by_window.append(_cell_logits(model, vectors))
        if len(by_window) == len(windows):
            logits = _mean_over_windows(by_window, windows)
            grids.append(logits - _GIST_SHARE * logits.mean((0, 1)))
            by_window = []
        if part.is_last:
            whole = model.answer(np.mean(wholes, axis=0), colour_only=True, is_blank=all_blank)
            yield part.item, CellAnswers(whole, softmax(np.concatenate(grids, part.axis)), all_blank)
            wholes, grids = [], []
            all_blank = True


def _tiles(photo: np.ndarray) -> tuple[list[np.ndarray], int]:
    """Return a long photo as nearly square tiles, or an ordinary one whole, and the axis along which they lie."""
    height, width = photo.shape[:2]
    axis = int(width > height)
    count = 1 if fold_count(height, width) == 1 else min(round(max(height, width) / min(height, width)), _MAX_TILES)
    return np.array_split(photo, count, axis), axis


def _cut(tile: np.ndarray, window: Window, grid: int) -> np.ndarray:
    """Return the pixels under a window of a tile that is `grid` cells a side. There is at least one."""
    rows, columns = (
        slice(cells.start * length // grid, -(-cells.stop * length // grid))
        for cells, length in zip(window.slices(), tile.shape, strict=False)
    )
    return tile[rows, columns]


def _mean_over_windows(logits: Sequence[np.ndarray], windows: Sequence[Window]) -> np.ndarray:
    """Return the mean logits of each cell, from each window's own rows x columns x classes."""
    total = np.zeros((*windows[0].shape, logits[0].shape[2]))
    counts = np.zeros((*windows[0].shape, 1))
    for window, values in zip(windows, logits, strict=True):
        nearest = (np.arange(window.height) * 2 + 1) * len(values) // (2 * window.height)
        total[window.slices()] += values[np.ix_(nearest, nearest)]
        counts[window.slices()] += 1
    return total / counts


@cache
def _squared_distances() -> np.ndarray:
    """Return the squared distances between the cells of a probe's grid, as cells x cells."""
    places = np.indices((GRID, GRID), np.float32).reshape(2, -1)
    return np.square(places[:, None] - places[:, :, None]).sum(0)


@cache
def _regions() -> np.ndarray:
    """Return the whole picture and a Gaussian window around each cell, as the regions of a probe."""
    windows = softmax(np.maximum(_squared_distances() / (-2 * _POOLING_SIGMA**2), -30))
    return np.concatenate([WHOLE_PICTURE, windows.reshape(-1, GRID, GRID).astype(np.float32)])


def _cell_logits(model: Model, vectors: np.ndarray) -> np.ndarray:
    """Return one window's logits as rows x columns x classes, from its vector and any of its cells after that."""
    if len(vectors) == 1:
        return model.logits(vectors[0], colour_only=True)[None, None]
    cells = vectors[1:]
    logits = np.array([model.logits(vector) for vector in cells])
    centred = cells - cells.mean(0)
    centred /= centred.std(0) + 1e-12
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    weights = softmax(_LIKENESS_GAIN * centred @ centred.T - _squared_distances() / (2 * _NEIGHBOUR_SIGMA**2))
    return (weights @ logits).reshape(GRID, GRID, -1)
