"""Opening the views of a scene that have different bands, as dates from Landsat 7 and Landsat 8 do."""

from collections.abc import Sequence
from contextlib import ExitStack

from matcli.errors import InputError
from matcli.geo.rasters import Raster, open_raster
from matcli.geo.view_sets import matched_views, open_views
from matcli.io.bands import common_name, describe_bands, is_named
from matcli.io.locations import Location


def open_scene_views(
    stack: ExitStack, sources: Sequence[Location], wanted: Sequence[str], applies_scale: bool = True
) -> list[Raster]:
    """Do what `open_views` does, for views that need only have the `wanted` bands in common.

    They present the bands that they all have, in the order of the first. Bands that are wanted by number, or that have
    no names, cannot be told apart in that way, so the views must then agree in all their bands.
    """
    if not are_band_names(wanted):
        return open_views(stack, sources, applies_scale)
    views = [stack.enter_context(open_raster(source)) for source in sources]
    shared = _shared_bands(views, wanted)
    for view in views:
        order = view.bands_like(shared)
        if order is None:
            raise _lacking_bands_error(view, shared)
        view.select_bands(order)
    return matched_views(views, applies_scale)


def are_band_names(bands: Sequence[str]) -> bool:
    """Return whether there are any bands, and each is given by a name of its own and not by its position."""
    return 0 < len(set(bands)) == len(bands) and all(is_named(name) and not name.isdecimal() for name in bands)


def _shared_bands(views: Sequence[Raster], wanted: Sequence[str]) -> list[str]:
    """Return the names of the first view's bands that all the views have. If they differ, those include `wanted`."""
    names = views[0].bands
    if all(view.bands_like(names) is not None for view in views):
        return names
    for view in views:
        if not set(map(common_name, wanted)) <= set(map(common_name, view.bands)):
            raise _lacking_bands_error(view, wanted)
    shared = set.intersection(*({common_name(name) for name in view.bands} for view in views))
    return [name for name in names if is_named(name) and common_name(name) in shared]


def _lacking_bands_error(view: Raster, wanted: Sequence[str]) -> InputError:
    return InputError(
        f"{view.name}: has {describe_bands(view.bands)}, but {describe_bands(wanted)} are needed; "
        "give like views, or choose bands that they all have with --bands"
    )
