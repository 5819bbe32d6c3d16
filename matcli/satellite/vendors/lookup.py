"""Finding an image's vendor and metadata: in a given file, in the image's own tag, or beside the image."""

from pathlib import Path
from pkgutil import resolve_name

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.archives import as_path, split_member
from matcli.io.locations import is_virtual, real_path
from matcli.io.metadata import RasterMeta
from matcli.satellite.vendors.fitness import bands_to_calibrate, require_digital_numbers
from matcli.satellite.vendors.product import Product
from matcli.satellite.vendors.table import DEFAULT_VENDOR, VENDORS, supported_vendors

# The key under which the vendor's name is stored among its fields, in the `vendor` entry of a MATCLI tag.
_NAME_KEY = "matcli_vendor"


def product_classes() -> dict[str, type[Product]]:
    """Return each vendor's class by its name, in the order of the table."""
    return {name: resolve_name(vendor.product_class) for name, vendor in VENDORS.items()}


def vendor_naming(path: Path) -> type[Product] | None:
    """Return the class of the vendor that gives such a name to an index or to a file of pixels, if any does."""
    for product_class in product_classes().values():
        if product_class.is_index(path) or (product_class.image_name and product_class.image_name.fullmatch(path.name)):
            return product_class
    return None


def read_product(path: Path, name: str) -> Product:
    """Return the product that a metadata file of any vendor describes. `name` is what messages call the file."""
    for product_class in product_classes().values():
        if product := product_class.from_file(path, name):
            return product
    raise InputError(f"{name}: is cut off or is not the metadata of a supported satellite: {supported_vendors()}")


def product_of(image: Raster) -> Product | None:
    """Return the product that an earlier stage stored in `image`, or else the one described beside it, if any."""
    if "vendor" in image.meta:
        return stored_product(image.meta, image.name)
    if image.is_piped or (is_virtual(image.source) and not split_member(image.source)):
        return None
    # Beside a link, and then beside its target.
    paths = [as_path(image.source)] if is_virtual(image.source) else [image.path, real_path(image.path)]
    for path in dict.fromkeys(paths):
        for product_class in product_classes().values():
            if product := product_class.beside(path):
                return product
    return None


def require_product(image: Raster) -> Product:
    """Return what `product_of` does, or raise InputError if there is no product."""
    if product := product_of(image):
        return product
    files = ", no ".join(dict.fromkeys(vendor.metadata_file for vendor in VENDORS.values()))
    raise InputError(f"{image.name}: has no {files} beside it or inside it; give one with --metadata")


def why_not_calibratable(raster: Raster) -> str | None:
    """Return the line with which `radiance-calib` would refuse an open raster by default, or None if it would not."""
    try:
        require_digital_numbers(raster)
        product = require_product(raster)
        product.calibration(bands_to_calibrate(raster, product), "reflectance")
        product.angles()
    except InputError as error:
        return str(error)
    return None


def stored_product(meta: RasterMeta, name: str) -> Product | None:
    """Return the product in a raster's description, or None if it has none or one of a vendor that is not known."""
    if "vendor" not in meta:
        return None
    fields = dict(meta["vendor"])
    product_class = product_classes().get(fields.pop(_NAME_KEY, DEFAULT_VENDOR))
    return product_class(name, fields) if product_class else None


def product_meta(product: Product) -> RasterMeta:
    """Return the entries of a raster's description that hold a product: its angles, its vendor and its fields."""
    vendor = next(name for name, product_class in product_classes().items() if type(product) is product_class)
    return {"angles": product.angles(), "vendor": {**product.fields, _NAME_KEY: vendor}}
