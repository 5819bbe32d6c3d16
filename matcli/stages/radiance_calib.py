"""The `radiance-calib` stage, which turns digital numbers into reflectance or radiance."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.rasters import Raster
from matcli.geo.view_sets import single_pass_settings
from matcli.io.locations import Location, display_name
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.satellite.calibration import UNITS, Calibration
from matcli.satellite.images import open_image
from matcli.satellite.vendors.fitness import bands_to_calibrate, require_digital_numbers
from matcli.satellite.vendors.lookup import product_meta, read_product, require_product
from matcli.satellite.vendors.product import Product
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles


@stage_function
def radiance_calib(
    image: Location,
    output: Location | None = None,
    *,
    metadata: Location | None = None,
    to: str = "reflectance",
    table: Location | None = None,
    vendor_masks: bool = True,
    pan: bool = False,
    co: Mapping[str, str] | None = None,
) -> None:
    """Turn a satellite image's digital numbers into reflectance or radiance.

    The reflectance is that at the top of the atmosphere, unless the vendor has corrected for the atmosphere.

    Args:
        image: A delivery (its folder, archive or metadata file), one of its images, or a copy that `orthorectify` or
            `align` has resampled.
        output: The float32 GeoTIFF to write. None is standard output.
        metadata: The vendor's metadata file. By default the metadata in the image or beside it is used.
        to: "reflectance", or "radiance" in W m-2 sr-1 um-1.
        table: A release of the vendor's built-in constants, or a CSV file of your own. The default is the newest.
        vendor_masks: Whether the pixels that the vendor marks as cloud, shadow or faulty become nodata.
        pan: Whether to take a delivery's panchromatic image in place of its multispectral one.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_image(image, vendor_masks=vendor_masks, pan=pan))
        require_digital_numbers(raster)
        product = _find_product(stack, raster, metadata)
        scratch = stack.enter_context(raster_output(output))
        bands = bands_to_calibrate(raster, product)
        calibration = product.calibration(bands, to, table)
        negative_counts: list[int] = []

        def calibrated(tile: Window) -> np.ndarray:
            values, below_zero = calibration.apply(raster.read(tile), raster.nodata)
            negative_counts.append(below_zero)
            return values

        meta = raster.meta | _calibration_meta(calibration, to, product.level) | product_meta(product)
        layout = Layout(raster.grid, np.dtype(np.float32), bands, np.nan, meta, like=raster, tags_from=raster)
        with single_pass_settings([raster]):
            write_raster(scratch, layout, map_tiles(calibrated, raster.grid.shape, "calibrating"), co)
    if sum(negative_counts):
        log.info(f"{sum(negative_counts):,} values are below zero, as the darkest pixels can be; they are kept")


def _find_product(stack: ExitStack, raster: Raster, metadata: Location | None) -> Product:
    """Return the product that `metadata` describes, or else the raster's own."""
    if not metadata:
        return require_product(raster)
    product = read_product(stack.enter_context(seekable(metadata)), display_name(metadata))
    return product.for_file(Path(raster.name))


def _calibration_meta(calibration: Calibration, quantity: str, level: str) -> RasterMeta:
    """Return the entries of the output's description that say how it was calibrated."""
    return {
        "kind": "raster",
        **provenance("radiance-calib", to=quantity, table=calibration.table),
        "units": UNITS[quantity],
        "calibration": {
            "level": level,
            "table": calibration.table,
            "scale": calibration.scale.tolist(),
            "offset": calibration.offset.tolist(),
        },
    }
