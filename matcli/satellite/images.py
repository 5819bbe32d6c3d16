"""Opening imagery as it was delivered: a raster, or a vendor's folder, archive or metadata file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.io.archives import ARCHIVE_SUFFIXES, archive_format, as_path, files_below, files_in, shown, split_member
from matcli.io.locations import Location, display_name, is_plain_file, is_virtual
from matcli.io.streams import seekable
from matcli.satellite.vendors.grouping import all_products, single_images, vendor_products
from matcli.satellite.vendors.lookup import read_product, vendor_naming
from matcli.satellite.vendors.opening import archive_settings, mark_missing, open_product
from matcli.satellite.vendors.product import ProductFiles
from matcli.satellite.vendors.table import supported_vendors
from matcli.satellite.vendors.views import Role, choose_views, describe

_METADATA_SUFFIXES = (".xml", ".txt", ".imd")


class SeveralImages(InputError):
    """A folder or an archive holds more than one image, where one is needed."""


@contextmanager
def open_image(source: Location, *, vendor_masks: bool = True, pan: bool = False) -> Iterator[Raster]:
    """Open an image or a delivery as one raster, for the length of a `with` block.

    Args:
        source: Anything that `open_raster` takes, or a delivery: its folder, its archive or its metadata file.
        vendor_masks: Whether the pixels that the vendor marks as cloud, shadow or faulty read as nodata.
        pan: Whether to take a delivery's panchromatic image in place of its multispectral one.
    """
    with ExitStack() as stack:
        yield enter_image(stack, source, stack.enter_context(seekable(source)), vendor_masks, pan)


def enter_image(stack: ExitStack, source: Location, path: Path, vendor_masks: bool = True, pan: bool = False) -> Raster:
    """Open as `open_image` does, for an input whose content is at `path`. The raster closes with `stack`."""
    stack.enter_context(archive_settings())
    is_member = split_member(source) is not None
    name = shown(as_path(source)) if is_member else display_name(source)
    if found := _product_in(as_path(source) if is_member else path, source, name, pan):
        return stack.enter_context(open_product(found, name, vendor_masks, pan))
    raster = stack.enter_context(open_raster(source, path, name=name))
    if is_plain_file(source) and (is_member or not is_virtual(source)):
        mark_missing(stack, raster, as_path(source), vendor_masks)
    return raster


def _product_in(path: Path, source: Location, name: str, pan: bool) -> ProductFiles | None:
    """Return the product that a folder, an archive or a metadata file stands for, or None for a raster."""
    if is_virtual(source) and not split_member(source):
        return None
    if path.suffix.lower() in _METADATA_SUFFIXES:
        return _product_of_metadata(path, name)
    if not (path.is_dir() or archive_format(path)):
        return None
    files = files_below(path)
    # Other rasters may have been put in a vendor's folder, such as an earlier output.
    named = {product.image for product in vendor_products(files)}
    if not named and is_raster(source, path, "other"):  # Some raster formats are folders or zip files.
        return None
    if not named and path.is_dir():
        archives = [file for file in files if file.name.lower().endswith(ARCHIVE_SUFFIXES)]
        files += [member for archive in archives for member in files_below(archive)]
    products = [product for product in all_products(files) if product.image in named or not named]
    if not products:
        raise InputError(f"{name}: holds no raster, and no delivery of a supported satellite: {supported_vendors()}")
    return products[0] if len(products) == 1 else _chosen_product(products, name, pan)


def _product_of_metadata(path: Path, name: str) -> ProductFiles | None:
    """Return the product that a metadata file belongs to, or None if GDAL takes the file itself as a raster."""
    siblings = files_in(path.parent)
    namesakes = [file for file in siblings if file.stem.lower() == path.stem.lower()]
    products = [product for product in vendor_products(siblings) if path in product.files]
    products = products or list(single_images(namesakes))
    if products:
        # One file may describe several images, as it does a frame's radiance and its surface reflectance.
        return products[0] if len(products) == 1 else _chosen_product(products, name, pan=False)
    if not vendor_naming(path) and is_raster(path, path, "other"):
        return None
    read_product(path, name)
    raise InputError(f"{name}: has no image beside it; give the whole delivery, under the vendor's file names")


def _chosen_product(products: list[ProductFiles], name: str, pan: bool) -> ProductFiles:
    """Return the one among several products that is the view, or with `pan` its panchromatic twin."""
    candidates = [describe(product) for product in products]
    views = choose_views(candidates)
    chosen = [part for view in views for part in view.parts]
    if pan:
        chosen = [part for view in views for part in view.pan_parts]
        chosen = chosen or [candidate for candidate in candidates if candidate.role == Role.PAN]
    if not chosen:
        raise InputError(f"{name}: has no panchromatic band; give the delivery that has it")
    if len(chosen) > 1:
        raise SeveralImages(
            f"{name}: holds {len(chosen)} images ({listing((part.found.name for part in chosen), 3)}); "
            f"give one of them, such as {chosen[0].found.image}"
        )
    return chosen[0].found
