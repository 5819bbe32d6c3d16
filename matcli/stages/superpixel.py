"""The `superpixel` stage."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from matcli.errors import UsageError
from matcli.geo.geotiffs import raster_output
from matcli.geo.view_sets import open_views
from matcli.io.locations import Location, as_list
from matcli.progress import log
from matcli.scene.superpixels import write_superpixels
from matcli.stages import stage_function


@stage_function
def superpixel(
    images: Location | Sequence[Location],
    output: Location | None = None,
    *,
    segments: int | None = None,
    size: float | None = None,
    compactness: float | None = None,
    co: Mapping[str, str] | None = None,
) -> None:
    """Write the SLIC superpixels of one image, or of the mean of aligned views, as ids from 1 with 0 for nodata.

    Args:
        images: One raster or photo, or several views on one grid with the same bands.
        output: The GeoTIFF to write. None or `-` is standard output.
        segments: About how many superpixels to make. Give this or `size`, not both.
        size: The area of a superpixel in pixels. The default is 125.
        compactness: The weight of distance against colour; a higher one gives squarer superpixels. The default is 20.
        co: GeoTIFF creation options.
    """
    if segments and size:
        raise UsageError("give --segments or --size, not both")
    with ExitStack() as stack:
        views = open_views(stack, as_list(images))
        scratch = stack.enter_context(raster_output(output))
        count = write_superpixels(scratch, views, segments, size, compactness, co)
    log.info(f"{count:,} segments")
