"""Blending a map with its image: telling which of two files is which, and opening the map on the image's grid."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from matcli.errors import InputError, UsageError
from matcli.geo.legends import Legend
from matcli.geo.mask_files import open_mask
from matcli.geo.masks import Mask
from matcli.geo.rasters import Raster
from matcli.io.locations import Location
from matcli.report.raster_views import Panel, RasterView

DEFAULT_OPACITY = 0.5
OVERLAY_USAGE = "--overlay takes one image and one map, as in `matcli show IMAGE MAP --overlay`"


@dataclass(frozen=True)
class Overlay:
    """An image, the classes to lay over it on the same grid, and their opacity from 0 to 1."""

    image: Raster
    mask: Mask
    opacity: float

    def panel(self, view: RasterView) -> Panel:
        """Return the blended picture for a view of the image."""
        return view.classes(self.mask, view.imagery(), self.opacity)


def open_overlay(
    stack: ExitStack, rasters: Sequence[Raster], labels: Location | None, legend: Legend, opacity: float
) -> Overlay:
    """Return the overlay of an image and a map in either order, or of an image and `labels`. It closes with `stack`."""
    if len(rasters) != (1 if labels else 2):
        raise UsageError(OVERLAY_USAGE)
    image, *others = sorted(rasters, key=_signs_of_classes)
    if "classes" in image.meta:
        raise InputError(f"{image.name}: holds classes, and --overlay needs an image under the map; give the image")
    if not labels:
        [mapped] = others
        if _signs_of_classes(image) == _signs_of_classes(mapped):
            raise InputError(f"{image.name}, {mapped.name}: cannot tell which is the map; give that one as --labels")
        labels = mapped.path if mapped.is_piped else mapped.source  # A pipe can be read only once.
    return Overlay(image, open_mask(stack, labels, image, legend), opacity)


def _signs_of_classes(raster: Raster) -> tuple[bool, ...]:
    """Return the signs that a raster is a map, with the surest first, so that the likelier map sorts last."""
    has_ids = len(raster.bands) == 1 and raster.dtype.kind in "iu"
    return "classes" in raster.meta, raster.palette is not None, has_ids, has_ids and raster.dtype.itemsize == 1
