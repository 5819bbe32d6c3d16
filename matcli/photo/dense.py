"""Asking a model that was trained on whole photos what each part of a photo shows.

A probe pools its features around each cell of a grid, which costs hardly more than one answer. Any other model is shown
overlapping crops.
"""

from collections.abc import Callable, Iterable, Iterator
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

_POOLING_SIGMA = 1.0  # In cells.
# A cell's logits are averaged with those of the cells that are near it and like it.
_NEIGHBOUR_SIGMA = 0.25  # As a share of the grid's side.
_LIKENESS_GAIN = 6.0
_CROP_GRID = 5
_CROP_SHARE = 0.35  # Of the photo's side.


class CellAnswers(NamedTuple):
    """The answer for a whole photo, its cells' probabilities as rows x columns x classes, and whether it is blank."""

    whole: Answer
    cells: np.ndarray
    is_blank: bool


def pictures_per_photo(model: Model) -> int:
    """Return how many pictures the encoder sees to map an ordinary photo."""
    assert model.encoder
    return 1 if model.encoder.pools_regions else 1 + _CROP_GRID**2


def cell_answers[Item](
    model: Model, engine: Engine, items: Iterable[Item], photo_of: Callable[[Item], np.ndarray], name: str
) -> Iterator[tuple[Item, CellAnswers]]:
    """Yield each item with the answers for its photo. `name` is what messages call the photos."""
    encoder = model.encoder
    assert encoder
    pools_regions = encoder.pools_regions

    def parts() -> Iterator[_Part[Item]]:
        for item in items:
            tiles, axis = _tiles(photo_of(item))
            pieces = tiles if pools_regions else [piece for tile in tiles for piece in (tile, *_crops(tile))]
            for number, piece in enumerate(pieces):
                yield _Part(item, piece, axis, is_last=number == len(pieces) - 1)

    def load(part: _Part[Item]) -> np.ndarray:
        picture = lone_picture(encoder.spec, part.pixels, name)
        part.is_blank = is_blank(picture)
        return picture

    vectors: list[np.ndarray] = []
    all_blank = True
    for part, part_vectors in engine.encode(parts(), load, _regions() if pools_regions else None):
        vectors.append(part_vectors)
        all_blank &= part.is_blank
        if part.is_last:
            side = GRID if pools_regions else _CROP_GRID
            by_tile = np.stack(vectors).reshape(-1, 1 + side**2, encoder.width)
            whole = model.answer(by_tile[:, 0].mean(0), colour_only=True, is_blank=all_blank)
            cells = np.concatenate([_cell_probabilities(model, tile[1:], side) for tile in by_tile], part.axis)
            yield part.item, CellAnswers(whole, cells, all_blank)
            vectors = []
            all_blank = True


@dataclass
class _Part[Item]:
    """A tile or a crop of an item's photo, whose tiles lie along `axis`."""

    item: Item
    pixels: np.ndarray
    axis: int
    is_last: bool
    is_blank: bool = False


def _tiles(photo: np.ndarray) -> tuple[list[np.ndarray], int]:
    """Return a long photo as nearly square tiles, or an ordinary one whole, and the axis along which they lie."""
    height, width = photo.shape[:2]
    axis = int(width > height)
    count = 1 if fold_count(height, width) == 1 else round(max(height, width) / min(height, width))
    return np.array_split(photo, count, axis), axis


def _crops(tile: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a crop around each cell of a tile, row by row. Those at its edges are moved inwards."""

    def spans(length: int) -> list[slice]:
        side = max(round(_CROP_SHARE * length), 1)
        starts = ((np.arange(_CROP_GRID) + 0.5) * length / _CROP_GRID - side / 2).clip(0, length - side)
        return [slice(start, start + side) for start in starts.round().astype(int)]

    return (tile[window] for window in product(*map(spans, tile.shape[:2])))


@cache
def _squared_distances(side: int) -> np.ndarray:
    """Return the squared distances between the cells of a square grid, as cells x cells."""
    places = np.indices((side, side), np.float32).reshape(2, -1)
    return np.square(places[:, None] - places[:, :, None]).sum(0)


@cache
def _regions() -> np.ndarray:
    """Return the whole picture and a Gaussian window around each cell, as the regions of a probe."""
    windows = softmax(np.maximum(_squared_distances(GRID) / (-2 * _POOLING_SIGMA**2), -30))
    return np.concatenate([WHOLE_PICTURE, windows.reshape(-1, GRID, GRID).astype(np.float32)])


def _cell_probabilities(model: Model, vectors: np.ndarray, side: int) -> np.ndarray:
    """Turn the cells x features of one tile into side x side x classes."""
    logits = np.array([model.logits(vector, colour_only=True) for vector in vectors])
    centred = vectors - vectors.mean(0)
    centred /= centred.std(0) + 1e-12
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    nearness = _squared_distances(side) / (-2 * (_NEIGHBOUR_SIGMA * side) ** 2)
    weights = softmax(_LIKENESS_GAIN * centred @ centred.T + nearness)
    return softmax(weights @ logits).reshape(side, side, -1).astype(np.float32)
