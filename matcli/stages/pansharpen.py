"""The `pansharpen` stage, which gives a multispectral image the resolution of its panchromatic one."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.geotiffs import Layout, fill_value, raster_output, write_raster
from matcli.geo.rasters import Raster
from matcli.imaging.sharpening import fit_gains, sharpened
from matcli.io.bands import describe_bands
from matcli.io.locations import Location, is_plain_file
from matcli.io.metadata import provenance
from matcli.progress import log
from matcli.satellite.bundles import no_common_ground, pair_of
from matcli.satellite.descriptions import carried_over
from matcli.satellite.images import open_image
from matcli.stages import stage_function
from matcli.threads import single_threaded_libraries
from matcli.tiles import TILE, map_tiles

_TILE_SIZE = (TILE, 2 * TILE)
_WEAK_CORRELATION = 0.5  # If no band reaches this, the user is warned that the images do not fit.


@stage_function
def pansharpen(
    image: Location,
    output: Location | None = None,
    *,
    pan: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> None:
    """Write a multispectral image on the grid of its panchromatic one, with that one's detail and in its own units.

    Args:
        image: The multispectral image, or a delivery.
        output: The GeoTIFF to write, which has the type of `image`. None is standard output.
        pan: The panchromatic image, in any units. The default is that of the delivery.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_image(image))
        panchromatic = _open_pan(stack, raster, image, pan)
        scratch = stack.enter_context(raster_output(output))
        pair = pair_of(raster, panchromatic)
        stack.enter_context(single_threaded_libraries())
        gains = fit_gains(pair)
        if gains is None:
            raise no_common_ground(raster, panchromatic)
        fill = fill_value(raster.dtype, raster)
        bands, meta = carried_over(raster)
        meta |= {"kind": "raster", **provenance("pansharpen")}
        grid = panchromatic.grid
        layout = Layout(grid, raster.dtype, bands, fill, meta, like=panchromatic, tags_from=raster, keeps_scale=True)
        render = partial(sharpened, pair, gains, dtype=raster.dtype, fill=fill)
        write_raster(scratch, layout, map_tiles(render, grid.shape, "sharpening", _TILE_SIZE), co)
    fits = (f"{name or f'band {band + 1}'} {gains.correlations[band]:.2f}" for band, name in enumerate(bands))
    log.info(f"{1 / np.mean(pair.step):.3g} times as fine; correlation with the panchromatic detail: {listing(fits)}")
    if gains.correlations.max() < _WEAK_CORRELATION:
        log.warning(
            f"{panchromatic.name}: hardly resembles {raster.name}, so little detail was added; "
            "check that both are of one acquisition, and aligned"
        )


def _open_pan(stack: ExitStack, raster: Raster, image: Location, pan: Location | None) -> Raster:
    """Open `pan`, or else the panchromatic image of the delivery `image`, which is open as `raster`."""
    open_pan = partial(open_image, vendor_masks=False, pan=True)  # What is masked in the bands is in the result too.
    if pan is None:
        own = stack.enter_context(open_pan(image)) if is_plain_file(image) else None
        if own is None or len(own.bands) > 1 or own.bands == raster.bands:
            raise InputError(f"{raster.name}: comes with no panchromatic image; give one with --pan")
        return own
    given = stack.enter_context(open_pan(pan))
    if len(given.bands) != 1:
        raise InputError(f"{given.name}: has {describe_bands(given.bands)}; give --pan an image with one band")
    return given
