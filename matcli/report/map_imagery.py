"""The imagery that a report draws under a map: finding it, and reading it on the cells of the map's preview."""

import math
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from affine import Affine
from PIL import Image

from matcli.errors import InputError
from matcli.evaluation.map_comparison import MapComparison
from matcli.geo.imagery_links import find_image
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.geo.regridding import regridded, window_in
from matcli.io.locations import Location
from matcli.io.protection import note_read
from matcli.report.pictures import NODATA_COLOUR, display_bands
from matcli.report.raster_views import RasterView
from matcli.tiles import TILE, Window, map_tiles

_NODATA_COLOUR = np.array(NODATA_COLOUR, np.uint8)
_MAX_GAPS = 0.02  # The share of a picture that may stay without data before another view is read to fill it.


class GivenImage(NamedTuple):
    """An image of `--imagery`, and where its content can be read any number of times."""

    source: Location
    path: Path


class Backdrop(NamedTuple):
    """A picture with a pixel for each cell of a preview, or None, and a sentence on what it is or why it is missing."""

    picture: np.ndarray | None
    note: str


def backdrop_of(comparison: MapComparison, step: int, given: GivenImage | None) -> Backdrop:
    """Return the given image, or else the images that the map leads to, reduced to cells of `step` x `step` pixels.

    A given image that does not fit the map raises InputError. Trouble with any other is only told in the note.
    """
    if given:
        with open_raster(*given) as image:
            note = "The imagery came through a pipe." if image.is_piped else _credit([given.source])
            return Backdrop(_on_cells(image, comparison, step), note)
    if not comparison.imagery:
        return _missing("the map does not say what it was made from")
    found = (find_image(link, *comparison.pair) for link in comparison.imagery)
    files = [file for file in found if file]
    if not files:
        return _missing(f"{PurePath(comparison.imagery[0]['path']).name} was not found, or has changed")
    note_read(files)  # Outside the `try`, since the report must not replace one of them.
    try:
        return _mosaic(files, comparison, step)
    except InputError:
        return _missing(f"{files[0].name} could not be read, or does not fit the map")


def _credit(files: Sequence[Location]) -> str:
    return f"The imagery is {', '.join(PurePath(file).name for file in files)}."


def _missing(cause: str) -> Backdrop:
    return Backdrop(None, f"There is no imagery, because {cause}. Give it to matcli evaluate with --imagery FILE.")


def _mosaic(files: Sequence[Path], comparison: MapComparison, step: int) -> Backdrop:
    """Return the first view, with its clouds and other gaps filled from the next ones."""
    picture = _NODATA_COLOUR
    used: list[Path] = []
    for file in files:
        is_gap = (picture == _NODATA_COLOUR).all(-1, keepdims=True)
        if is_gap.mean() <= _MAX_GAPS:
            break
        with open_raster(file) as image:
            view = _on_cells(image, comparison, step)
        picture = np.where(is_gap, view, picture) if used else view
        used.append(file)
    return Backdrop(picture, _credit(used))


def _on_cells(image: Raster, comparison: MapComparison, step: int) -> np.ndarray:
    """Return an image as a picture on the cells of a map's preview. Raise InputError if it shows something else."""
    grid = comparison.grid
    whole = Window(0, 0, *grid.shape)
    are_on_maps = not (image.grid.transform.is_identity or grid.transform.is_identity)
    if image.grid.matches(grid) or (not are_on_maps and image.grid.shape == grid.shape):
        return _reduced(image, whole, step)
    window = window_in(image.grid, grid) if are_on_maps else None
    if not (window and window.area):
        raise InputError(
            f"{image.name}: does not show the ground of {comparison.name} ({image.grid} against {grid}); "
            "give --imagery the image that was mapped"
        )
    cells = _coarser(grid, whole, step)
    image_step = max(math.isqrt(window.area // math.prod(cells.shape)), 1)
    bands = np.moveaxis(_reduced(image, window, image_step), 2, 0)
    read = regridded(
        lambda part: bands[:, *part.slices()], _coarser(image.grid, window, image_step), cells, _NODATA_COLOUR
    )
    return np.moveaxis(read(Window(0, 0, *cells.shape)), 0, 2)


def _reduced(image: Raster, window: Window, step: int) -> np.ndarray:
    """Return a picture of a window, in which each pixel is the mean of `step` x `step` of the image's."""
    if image.dtype == np.uint8 and len(image.bands) == 3 and not image.is_scaled:
        return _reduced_colours(image, window, step)
    view = RasterView(image, (window.left, window.top, window.width, window.height), max(window.shape))
    view.step = step
    return view.imagery()


def _reduced_colours(image: Raster, window: Window, step: int) -> np.ndarray:
    """Return `_reduced` for 8-bit colours. They need no stretching, so Pillow can average them far more quickly."""

    bands = display_bands(image.bands)

    def reduce(tile: Window) -> np.ndarray:
        values = image.read_float(tile._replace(top=window.top + tile.top, left=window.left + tile.left), bands)
        is_valid = np.isfinite(values).all(0)
        planes = [*np.where(is_valid, values, 0).astype(np.uint8), is_valid * np.uint8(255)]
        means = np.asarray(Image.merge("RGBA", [Image.fromarray(plane) for plane in planes]).reduce(step))
        return np.where(means[..., 3:] > 0, means[..., :3], _NODATA_COLOUR)

    picture = np.empty((*_coarser(image.grid, window, step).shape, 3), np.uint8)
    side = step * max(TILE // step, 1)
    for tile, part in map_tiles(reduce, window.shape, "drawing", (side, side)):
        picture[Window(tile.top // step, tile.left // step, *part.shape[:2]).slices()] = part
    return picture


def _coarser(grid: Grid, window: Window, step: int) -> Grid:
    """Return the grid that covers a window of another with cells of `step` x `step` of its pixels."""
    shape = math.ceil(window.height / step), math.ceil(window.width / step)
    return Grid(shape, grid.transform @ Affine.translation(window.left, window.top) @ Affine.scale(step), grid.crs)
