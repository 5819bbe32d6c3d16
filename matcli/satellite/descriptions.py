"""What a resampled copy of a satellite image must carry with it."""

from matcli.geo.rasters import Raster
from matcli.io.bands import common_name
from matcli.io.metadata import RasterMeta
from matcli.satellite.calibration import units_of
from matcli.satellite.vendors.lookup import product_meta, product_of


def carried_over(image: Raster) -> tuple[list[str], RasterMeta]:
    """Return the band names and the description for a resampled copy, which leaves the vendor's files behind."""
    bands = image.bands
    meta = image.meta.copy()
    if product := product_of(image):
        meta |= product_meta(product)
        are_respelled = list(map(common_name, bands)) == product.band_names
        if are_respelled or (not image.has_own_names and len(product.band_names) == len(bands)):
            bands = product.band_names
    if image.holds_digital_numbers or "units" in meta:
        meta["units"] = units_of(image)
    return bands, meta
