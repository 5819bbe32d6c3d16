"""Reading several rasters together: checking that they agree, and choosing the tiles to read them in."""

from collections.abc import Sequence
from contextlib import ExitStack

import rasterio

from matcli.errors import InputError
from matcli.geo.rasters import Raster, open_raster
from matcli.io.bands import describe_bands
from matcli.io.locations import Location
from matcli.tiles import TILE, Shape

_SINGLE_PASS_CACHE_BYTES = 4 << 20


def open_views(stack: ExitStack, sources: Sequence[Location], applies_scale: bool = True) -> list[Raster]:
    """Open the views of one scene, which must agree in grid, bands and units. They close with `stack`.

    Each presents its bands in the order of the first. Without `applies_scale`, the stored numbers are the values.
    """
    return matched_views([stack.enter_context(open_raster(source)) for source in sources], applies_scale)


def matched_views(views: list[Raster], applies_scale: bool) -> list[Raster]:
    """Give open views the band order of the first, or raise InputError if they differ in grid, bands or units."""
    if not applies_scale:
        for view in views:
            view.ignore_scale()
    first, *others = views
    for view in others:
        require_same_grid(view, first)
        order = view.bands_like(first.bands)
        if order is None or len(view.bands) != len(first.bands) or not have_same_units(view, first):
            raise InputError(
                f"{view.name}: has {_describe_content(view)}, but {first.name} has {_describe_content(first)}; "
                "give like views"
            )
        view.select_bands(order)
    return views


def have_same_units(view: Raster, other: Raster) -> bool:
    """Return whether two views' values can be compared. Integers with a scale and integers without one cannot."""
    are_integers = view.dtype.kind != "f" and other.dtype.kind != "f"
    if are_integers and view.holds_digital_numbers != other.holds_digital_numbers:
        return False
    return view.units == other.units and len({view.level, other.level} - {None}) < 2


def _describe_content(raster: Raster) -> str:
    """Return a raster's bands and units as a phrase for a message."""
    scale = " with a scale" if raster.is_scaled else ""
    level = f" ({raster.level})" if raster.level else ""
    return f"{describe_bands(raster.bands)} in {raster.units or 'unknown units'}{level}{scale}"


def require_same_grid(raster: Raster, reference: Raster) -> None:
    """Raise InputError unless `raster` lies on the grid of `reference`."""
    if not raster.grid.matches(reference.grid):
        raise InputError(
            f"{raster.name}: is on another grid ({raster.grid}) than {reference.name} ({reference.grid}); "
            "use `orthorectify --like` or `align --ref`"
        )


def reading_size(views: Sequence[Raster]) -> Shape:
    """Return the height and width of the tiles in which to read all of these rasters.

    If at least half are stored in strips, the tiles are strips too. Square tiles would decode each strip once for
    every column of tiles.
    """
    striped = sum(view.is_striped for view in views)
    if 2 * striped < len(views):
        return TILE, TILE
    width = views[0].grid.shape[1]
    return max(TILE * TILE // width, 1), width


def single_pass_settings(views: Sequence[Raster]) -> rasterio.Env:
    """Return the GDAL environment for reading each default tile of these rasters once.

    If no block of a file spans two tiles, no block is read twice, and a large cache only costs the time to fill it.
    """
    is_aligned = all(TILE % side == 0 for view in views for side in view.dataset.block_shapes[0])
    return rasterio.Env(GDAL_CACHEMAX=_SINGLE_PASS_CACHE_BYTES) if is_aligned else rasterio.Env()
