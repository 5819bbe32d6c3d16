"""Windows, which are rectangles of pixels, and covering an image with them as tiles."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from matcli.progress import track
from matcli.threads import ordered_map

Shape = tuple[int, int]  # height, width

TILE = 512  # The default side of a tile, in pixels.
_MAX_SOURCE_SIDE = 4 * TILE


class Window(NamedTuple):
    """A rectangle of pixels. `top` and `left` are its first row and column, and may lie outside the image."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def around(cls, top: float, left: float, bottom: float, right: float) -> Window:
        """Return the window needed to interpolate anywhere between these pixel centres."""
        first_row, first_column = math.floor(top), math.floor(left)
        return cls(first_row, first_column, math.floor(bottom) + 2 - first_row, math.floor(right) + 2 - first_column)

    @property
    def bottom(self) -> int:
        """Return the first row below the window."""
        return self.top + self.height

    @property
    def right(self) -> int:
        """Return the first column to the right of the window."""
        return self.left + self.width

    @property
    def shape(self) -> Shape:
        """Return the height and the width."""
        return self.height, self.width

    @property
    def area(self) -> int:
        """Return the number of pixels."""
        return self.height * self.width

    def grown(self, margin: int) -> Window:
        """Return the window with `margin` more pixels on every side."""
        return Window(self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin)

    def scaled(self, factor: int) -> Window:
        """Return the same area in an image whose resolution is `factor` times as fine."""
        return Window(*(factor * value for value in self))

    def overlap(self, other: Window) -> Window:
        """Return the part that two windows share. Its area is 0 if they do not meet."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(bottom - top, 0), max(right - left, 0))

    def clipped(self, shape: Shape) -> Window:
        """Return the part of the window that lies inside an image of this shape."""
        return self.overlap(Window(0, 0, *shape))

    def slices(self, within: Window | None = None) -> tuple[slice, slice]:
        """Return the window's rows and columns in an array that holds `within`, or by default the whole image."""
        top, left = (self.top - within.top, self.left - within.left) if within else (self.top, self.left)
        return slice(top, top + self.height), slice(left, left + self.width)


def tiles(shape: Shape, size: Shape = (TILE, TILE)) -> Iterator[Window]:
    """Yield the tiles that cover an image, row by row. Those at the right and bottom edges may be smaller."""
    for top in range(0, shape[0], size[0]):
        for left in range(0, shape[1], size[1]):
            yield Window(top, left, *size).clipped(shape)


def blocks_touching(window: Window, size: Shape = (TILE, TILE)) -> Iterator[Window]:
    """Yield the blocks that a window touches, row by row, from an endless lattice that has a corner at (0, 0)."""
    if not window.area:
        return
    for top in range(window.top // size[0] * size[0], window.bottom, size[0]):
        for left in range(window.left // size[1] * size[1], window.right, size[1]):
            yield Window(top, left, *size)


def map_tiles[Result](
    function: Callable[[Window], Result], shape: Shape, label: str, size: Shape = (TILE, TILE)
) -> Iterator[tuple[Window, Result]]:
    """Yield each tile with `function(tile)`, row by row, computed on all threads. `label` names the progress bar."""
    count = math.ceil(shape[0] / size[0]) * math.ceil(shape[1] / size[1])
    yield from track(ordered_map(lambda tile: (tile, function(tile)), tiles(shape, size)), label, count)


def tile_side(pixels_per_cell: float) -> int:
    """Return a tile side, in output cells, for which the tile's source pixels fit in memory.

    It is a power of two up to `TILE`. `pixels_per_cell` is the number of source pixels along one side of a cell.
    """
    max_side = _MAX_SOURCE_SIDE / max(pixels_per_cell, 1)
    exponent = max(math.floor(math.log2(max_side)), 0)
    return int(min(TILE, 2**exponent))
