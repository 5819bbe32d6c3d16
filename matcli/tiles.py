"""The one tiling helper: rectangles of pixels, and covering an image with them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from matcli.progress import track
from matcli.threads import ordered_map

Result = TypeVar("Result")
Shape = tuple[int, int]  # height, width

TILE = 512


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @classmethod
    def around(cls, top: float, left: float, bottom: float, right: float) -> "Window":
        """The pixels needed to interpolate anywhere between these pixel centres."""
        first_row, first_column = math.floor(top), math.floor(left)
        return cls(first_row, first_column, math.floor(bottom) + 2 - first_row, math.floor(right) + 2 - first_column)

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def shape(self) -> Shape:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin)

    def scaled(self, factor: int) -> "Window":
        return Window(*(factor * value for value in self))

    def overlap(self, other: "Window") -> "Window":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(bottom - top, 0), max(right - left, 0))

    def clipped(self, shape: Shape) -> "Window":
        return self.overlap(Window(0, 0, *shape))

    def slices(self, within: "Window | None" = None) -> tuple[slice, slice]:
        """Its place in an array that holds `within`, or the whole image."""
        top, left = (self.top - within.top, self.left - within.left) if within else (self.top, self.left)
        return slice(top, top + self.height), slice(left, left + self.width)


def tiles(shape: Shape, size: Shape = (TILE, TILE)) -> Iterator[Window]:
    for top in range(0, shape[0], size[0]):
        for left in range(0, shape[1], size[1]):
            yield Window(top, left, *size).clipped(shape)


def map_tiles(
    function: Callable[[Window], Result], shape: Shape, label: str, size: Shape = (TILE, TILE)
) -> Iterator[tuple[Window, Result]]:
    """Each tile with its result, in reading order, computed on all allotted cores."""
    count = math.ceil(shape[0] / size[0]) * math.ceil(shape[1] / size[1])
    yield from track(ordered_map(lambda tile: (tile, function(tile)), tiles(shape, size)), label, count)


def tile_side(pixels_per_cell: float) -> int:
    """A power of two, smaller where each cell draws on many source pixels, so that a tile's source fits in memory."""
    return int(min(TILE, 2 ** max(math.floor(math.log2(4 * TILE / max(pixels_per_cell, 1))), 0)))
