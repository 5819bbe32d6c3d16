"""What raw images and images on a map have in common when they are put on a map grid."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from matcli.errors import InputError
from matcli.tiles import Window

_MAX_OVERSAMPLING = 50  # Cells along the side of one pixel.


@dataclass(frozen=True)
class Traced:
    """Where the cells of one tile lie in the image.

    Attributes:
        positions: Image columns and rows as float32 (2 x height x width), with NaN for void and hidden cells.
        origin: The column and row from which `positions` count, which keeps float32 precise.
        voids: The number of cells without a height.
        hidden: The number of cells that the satellite could not see.
    """

    positions: np.ndarray
    origin: tuple[int, int]
    voids: int
    hidden: int


class Tracer(Protocol):
    """Finds the cells of a map grid in an image.

    Attributes:
        pixels_per_cell: How many of the image's columns and rows a cell spans.
        tile: The largest side of the tiles that `trace` takes, in cells.
    """

    pixels_per_cell: tuple[float, float]
    tile: int

    def trace(self, tile: Window) -> Traced:
        """Return where the cells of a tile of the grid lie in the image."""
        ...


def check_cell_size(cell_size: float, pixel_size: float, name: str) -> None:
    """Raise InputError if cells are absurdly small for the image of this name. Both sizes are in metres."""
    if not cell_size * _MAX_OVERSAMPLING >= pixel_size:
        raise InputError(
            f"{name}: has {pixel_size:.2g} m pixels, and cells of {cell_size:.2g} m make no sense for it; "
            "check the grid's CRS and resolution"
        )
