"""The `radiance-calib` stage, which turns digital numbers into top-of-atmosphere reflectance or radiance."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.rasters import Raster, open_raster, single_pass_settings
from matcli.io.bands import common_name, describe_bands, match_bands
from matcli.io.locations import Location, display_name
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.satellite.calibration import UNITS, Calibration
from matcli.satellite.vendors.lookup import product_meta, product_of, read_product
from matcli.satellite.vendors.product import Product
from matcli.satellite.vendors.table import VENDORS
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
    co: Mapping[str, str] | None = None,
) -> None:
    """Turn a satellite image's digital numbers into top-of-atmosphere reflectance or radiance.

    Args:
        image: The vendor's image, or a copy of it that `orthorectify` or `align` has resampled.
        output: The float32 GeoTIFF to write. None is standard output.
        metadata: The vendor's metadata file. By default the metadata in the image or beside it is used.
        to: "reflectance", or "radiance" in W m-2 sr-1 um-1.
        table: A release of the vendor's built-in constants, or a CSV file of your own. The default is the newest.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(image))
        _refuse_other_units(raster)
        product = _find_product(stack, raster, metadata)
        scratch = stack.enter_context(raster_output(output))
        product.check_calibratable(raster)
        bands = _band_names(raster, product)
        calibration = product.calibration(bands, to, table)
        negative_counts: list[int] = []

        def calibrated(tile: Window) -> np.ndarray:
            values, below_zero = calibration.apply(raster.read(tile), raster.nodata)
            negative_counts.append(below_zero)
            return values

        meta = raster.meta | _calibration_meta(calibration, to) | product_meta(product)
        layout = Layout(raster.grid, np.dtype(np.float32), bands, np.nan, meta, like=raster, tags_from=raster)
        with single_pass_settings([raster]):
            write_raster(scratch, layout, map_tiles(calibrated, raster.grid.shape, "calibrating"), co)
    if sum(negative_counts):
        log.info(f"{sum(negative_counts):,} values are below zero, as the darkest pixels can be; they are kept")


def _refuse_other_units(raster: Raster) -> None:
    """Raise InputError unless the raster holds digital numbers."""
    units = raster.meta.get("units")
    if units not in (None, "DN", "8-bit"):
        raise InputError(f"{raster.name}: is calibrated already, to {units}; give the vendor's digital numbers")
    if raster.is_scaled:
        raise InputError(
            f"{raster.name}: has a band scale or offset, so it seems calibrated already; give the vendor's integers"
        )
    if units is None and raster.dtype.kind == "f":
        raise InputError(f"{raster.name}: holds floats, so it seems calibrated already; give the vendor's integers")


def _find_product(stack: ExitStack, raster: Raster, metadata: Location | None) -> Product:
    """Return the product that `metadata` describes, or else the raster's own."""
    if metadata:
        return read_product(stack.enter_context(seekable(metadata)), display_name(metadata))
    if product := product_of(raster):
        return product
    files = ", no ".join(dict.fromkeys(vendor.metadata_file for vendor in VENDORS.values()))
    raise InputError(f"{raster.name}: has no {files} beside it or inside it; give one with --metadata")


def _band_names(raster: Raster, product: Product) -> list[str]:
    """Return which of the product's bands each band of the raster is.

    An image that names its bands may hold any of the product's. One that does not must hold them all, in order.
    """
    listed = product.band_names
    if raster.has_own_names:
        if (matched := match_bands(listed, raster.bands)) is not None:
            return [listed[band] for band in matched]
        if any(common_name(name) in listed for name in raster.bands):
            raise InputError(
                f"{raster.name}: has {describe_bands(raster.bands)}, but {product.name} lists {listing(listed)}; "
                "name the bands alike, or give this image's own metadata"
            )
    if len(listed) != len(raster.bands):
        raise InputError(
            f"{raster.name}: has {len(raster.bands)} bands, but {product.name} lists {len(listed)} "
            f"({listing(listed)}); give this image's own metadata"
        )
    return listed


def _calibration_meta(calibration: Calibration, quantity: str) -> RasterMeta:
    """Return the entries of the output's description that say how it was calibrated."""
    return {
        "kind": "raster",
        **provenance("radiance-calib", to=quantity, table=calibration.table),
        "units": UNITS[quantity],
        "calibration": {
            "table": calibration.table,
            "scale": calibration.scale.tolist(),
            "offset": calibration.offset.tolist(),
        },
    }
