"""Making the parts of one view, such as the tiles of a date or the scenes of a strip, ready to be joined."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError
from matcli.geo.band_choice import pick_bands
from matcli.geo.rasters import Raster
from matcli.io.bands import describe_bands
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta
from matcli.satellite.descriptions import carried_over


def prepare_part(stack: ExitStack, part: Raster, masks: Sequence[Location], bands: Sequence[str]) -> RasterMeta:
    """Name an open image's bands, apply masks, keep the wanted bands, and return the description for its copy."""
    part.bands, meta = carried_over(part)
    for mask in masks:
        from matcli.satellite.user_masks import apply_user_mask

        apply_user_mask(stack, part, mask)
    if bands:
        part.select_bands(pick_bands(part, bands))
    return meta


def joined_description(parts: Sequence[Raster], descriptions: Sequence[RasterMeta]) -> RasterMeta:
    """Return the description of the parts together, or raise InputError if their numbers mean different things."""
    first, *others = parts
    meta = descriptions[0].copy()
    for part, description in zip(others, descriptions[1:], strict=True):
        is_alike = (part.bands, part.dtype, part.units) == (first.bands, first.dtype, first.units)
        if not (is_alike and np.array_equal([part.scales, part.offsets], [first.scales, first.offsets])):
            raise InputError(
                f"{part.name}: has {_content(part)}, but {first.name} has {_content(first)}; "
                "join only the parts of one view"
            )
        if meta.get("units") in ("DN", "8-bit") and description.get("vendor") != descriptions[0].get("vendor"):
            meta.pop("vendor", None)  # Otherwise `radiance-calib` would apply the first part's factors to them all.
    return meta


def _content(part: Raster) -> str:
    scale = f", scaled by {part.scales[0]:g}" if part.is_scaled else ""
    return f"{describe_bands(part.bands)} of {part.dtype} in {part.units or 'unknown units'}{scale}"
