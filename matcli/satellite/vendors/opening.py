"""Opening one product as a raster, with the vendor's masks."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rasterio

from matcli.errors import InputError
from matcli.geo.band_stacks import open_stack
from matcli.geo.rasters import Raster, open_raster
from matcli.io.archives import as_path, on_disk
from matcli.io.protection import note_read
from matcli.satellite.descriptions import carried_over
from matcli.satellite.vendors.lookup import product_meta, vendor_naming
from matcli.satellite.vendors.product import ProductFiles

_FILL = 0  # Every vendor pads its images with this, and some do not say so.


def archive_settings() -> rasterio.Env:
    """Return the GDAL environment for reading archives. By default GDAL writes a file beside a tar.gz that it reads."""
    return rasterio.Env(CPL_VSIL_GZIP_WRITE_PROPERTIES=False)


@contextmanager
def open_product(found: ProductFiles, name: str, vendor_masks: bool, pan: bool = False) -> Iterator[Raster]:
    """Open a product as a raster that has its bands' names, and its vendor's metadata in its description.

    Args:
        found: The product's files.
        name: What messages call the raster.
        vendor_masks: Whether the pixels that the vendor marks read as nodata.
        pan: Whether to take the panchromatic band, of a product that has it beside the others.
    """
    if found.problem:
        raise InputError(found.problem)
    files = list(dict.fromkeys(map(on_disk, found.files)))
    note_read(files)
    vendor = vendor_naming(found.image)
    with ExitStack() as stack:
        if vendor and vendor.is_index(found.image):
            product = vendor.read(found.image)
            bands = vendor.stored_bands(found.image, pan)
            if not bands:
                raise InputError(f"{name}: has no panchromatic band; give the delivery that has it")
            raster = stack.enter_context(open_stack(bands, name, _FILL))
            raster.meta |= product_meta(product.with_bands(raster.bands))
        else:
            raster = stack.enter_context(open_raster(found.image, name=name))
            raster.bands, meta = carried_over(raster)
            raster.has_own_names |= "vendor" in meta
            raster.meta |= {"vendor": meta["vendor"], "angles": meta["angles"]} if "vendor" in meta else {}
        raster.files = list(dict.fromkeys([*map(str, files), *raster.files]))
        mark_missing(stack, raster, found.image, vendor_masks)
        yield raster


def mark_missing(stack: ExitStack, raster: Raster, path: Path, vendor_masks: bool) -> None:
    """Make a vendor's padding read as nodata, and with `vendor_masks` its clouds too. The masks close with `stack`.

    It does nothing unless `path`, from which the raster was opened, has a vendor's name.
    """
    vendor = vendor_naming(path)
    if not vendor or "stage" in raster.meta:
        return
    if math.isnan(raster.nodata) and raster.dtype.kind == "u" and raster.dtype.itemsize > 1:
        raster.assume_nodata(_FILL)
    masks = vendor.mask_files(as_path(path))
    raster.files += [str(mask.path) for mask in masks]
    note_read(raster.files)
    for mask in masks if vendor_masks else ():
        from matcli.satellite.vendors.masks import apply_mask  # It loads pyproj, which nothing else here needs.

        apply_mask(stack, raster, mask)
