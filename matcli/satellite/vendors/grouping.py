"""Telling which of the files in a folder or an archive make up each product, mostly by their names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rasterio.errors import RasterioError

from matcli.geo.gdal_datasets import files_of_raster, open_quietly
from matcli.geo.gdal_setup import gdal_settings
from matcli.io.archives import ARCHIVE_SUFFIXES, shown
from matcli.io.kinds import SHAPEFILE_PARTS
from matcli.io.locations import file_identity
from matcli.satellite.vendors.lookup import product_classes
from matcli.satellite.vendors.product import ProductFiles, group_by_stem, images_among

# What may lie beside a raster or a vector file, and belongs to that file.
SIDECARS = (
    *(".xml", ".ovr", ".msk", ".hdr", ".prj", ".tfw", ".pgw", ".jgw", ".wld", ".rrd", ".aux", ".txt", ".csv", ".md"),
    *(".shx", ".dbf", ".cpg", ".qix", ".sbn", ".sbx", ".qml", ".qmd", ".qpj", ".qgz", ".qgs", ".sld", ".bak", ".lock"),
    *("-wal", "-shm", "-journal", "~"),
)
# GDAL is not asked about these. It opens some as rasters, but in a delivery they are documents, maps and indexes.
_NO_IMAGES = (*SIDECARS, *SHAPEFILE_PARTS, *ARCHIVE_SUFFIXES, ".pdf", ".kml", ".kmz", ".json", ".htm", ".html", ".til")
_PICTURE_DRIVERS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
# The words in the name of a reduced copy, or of a vendor's mask.
_NOT_A_VIEW = re.compile(r"(?<![a-z])(browse|preview|quicklook|thumb|thumbnail|udm2?|qa_pixel)(?![a-z])", re.IGNORECASE)


def vendor_products(files: Sequence[Path]) -> list[ProductFiles]:
    """Return the products that a vendor recognises by their names, vendor by vendor."""
    products: list[ProductFiles] = []
    for product_class in product_classes().values():
        products += product_class.group_files(_unclaimed(files, products))
    return products


def all_products(files: Sequence[Path]) -> list[ProductFiles]:
    """Return the vendors' products and all other rasters among `files`, in the order of their first files."""
    mosaic_parts = vrt_sources(files)
    files = [
        file for file in files if file not in mosaic_parts and not file.name.lower().endswith((".aux.xml", ".ovr"))
    ]
    products = vendor_products(files)
    products += single_images(_unclaimed(files, products))
    position = {file: index for index, file in enumerate(files)}
    views = [product for product in products if not _NOT_A_VIEW.search(product.image.name)]
    return sorted(views, key=lambda product: min(position.get(file, len(files)) for file in product.files))


def single_images(files: Iterable[Path]) -> Iterator[ProductFiles]:
    """Yield each raster as a product, with the files that share its stem."""
    for stem, group in group_by_stem(files, lambda file: file.stem):
        images = images_among(group) or [file for file in group if _is_other_raster(file)][:1]
        if len(images) > 1:
            problem = f"{shown(images[0])}: cannot be told from {images[1].name} by its name; rename one"
            yield ProductFiles(images[0].stem, images[0], group, stem, problem)
        elif images:
            yield ProductFiles(images[0].stem, images[0], group, stem)


def vrt_sources(files: Sequence[Path]) -> set[Path]:
    """Return those of `files` that a VRT among them is read from."""
    mosaics = [file for file in files if file.suffix.lower() == ".vrt"]
    sources = {Path(source) for mosaic in mosaics for source in files_of_raster(mosaic)[1:]}
    identities = {file_identity(source) for source in sources if source.exists()}
    return {file for file in files if file in sources or file_identity(file) in identities} if sources else set()


def _unclaimed(files: Sequence[Path], products: Iterable[ProductFiles]) -> list[Path]:
    claimed = {file for product in products for file in product.files}
    return [file for file in files if file not in claimed]


def _is_other_raster(file: Path) -> bool:
    """Return whether a file without a usual suffix is a raster. A picture that is on no map, such as a logo, is not."""
    if file.name.lower().endswith(_NO_IMAGES):
        return False
    with suppress(RasterioError), gdal_settings(), open_quietly(str(file)) as dataset:
        is_placed = not dataset.transform.is_identity or bool(dataset.tags(ns="RPC"))
        return is_placed or dataset.driver not in _PICTURE_DRIVERS
    return False
