"""Checking that a raster holds digital numbers, and that its bands are those of its vendor's metadata."""

from matcli.errors import InputError, listing
from matcli.geo.rasters import Raster
from matcli.io.bands import common_name, describe_bands, match_bands
from matcli.satellite.vendors.product import Product


def require_digital_numbers(raster: Raster) -> None:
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


def bands_to_calibrate(raster: Raster, product: Product) -> list[str]:
    """Return which of the product's bands each band of the raster is. Raise InputError if they do not fit.

    An image that names its bands may hold any of the product's. One that does not must hold them all, in order.
    """
    product.check_calibratable(raster)
    listed = product.band_names
    if raster.has_own_names:
        for names in (listed, product.known_bands):
            if (matched := match_bands(names, raster.bands)) is not None:
                return [names[band] for band in matched]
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
