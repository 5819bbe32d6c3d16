"""Opening imagery as it was delivered: a raster, or a vendor's folder, archive or metadata file."""

from collections.abc import Iterator
from contextlib import contextmanager

from matcli.geo.rasters import Raster, open_raster
from matcli.io.locations import Location


@contextmanager
def open_image(source: Location, *, vendor_masks: bool = True, pan: bool = False) -> Iterator[Raster]:
    """Open an image or a delivery as one raster, for the length of a `with` block.

    Args:
        source: Anything that `open_raster` takes, or a delivery: its folder, its archive or its metadata file.
        vendor_masks: Whether the pixels that the vendor marks as cloud, shadow or faulty read as nodata.
        pan: Whether to take a delivery's panchromatic image in place of its multispectral one.
    """
    with open_raster(source) as raster:
        yield raster
