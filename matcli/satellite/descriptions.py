"""What a resampled copy of a satellite image must carry with it."""

from matcli.geo.rasters import Raster
from matcli.io.metadata import RasterMeta
from matcli.satellite.vendors.maxar_metadata import metadata_of


def carried_over(image: Raster) -> tuple[list[str], RasterMeta]:
    """The band names and the description that a resampled copy needs, since it leaves the vendor's files behind."""
    bands = image.bands
    meta = image.meta.copy()
    if vendor := metadata_of(image):
        meta |= {"angles": vendor.angles(), "vendor": vendor.fields}
        if not image.has_own_names and len(vendor.band_names) == len(bands):
            bands = vendor.band_names
    if image.holds_digital_numbers or "units" in meta:
        meta["units"] = image.units or ("DN" if image.holds_digital_numbers else None)
    return bands, meta
