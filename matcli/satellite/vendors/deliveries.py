"""The scenes layout: `<scene>/views/` as the vendor delivered it, beside a DSM and optional labels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.geo.gdal_datasets import files_of_raster
from matcli.geo.rasters import open_raster
from matcli.io.folders import list_folder, subfolders, walk
from matcli.io.kinds import VECTOR_SUFFIXES
from matcli.io.locations import file_identity
from matcli.progress import log
from matcli.satellite.vendors.lookup import product_classes, product_of
from matcli.satellite.vendors.product import IMAGE_SUFFIXES, ProductFiles, group_by_stem, images_among

# What may lie beside a scene's DSM, area of interest, labels or truth, and belongs to that file.
_SIDECARS = (
    *(".xml", ".ovr", ".msk", ".hdr", ".prj", ".tfw", ".pgw", ".jgw", ".wld", ".rrd", ".aux", ".txt", ".csv", ".md"),
    *(".shx", ".dbf", ".cpg", ".qix", ".sbn", ".sbx", ".qml", ".qmd", ".qpj", ".qgz", ".qgs", ".sld", ".bak", ".lock"),
    *("-wal", "-shm", "-journal", "~"),
)
# The words by which file names tell apart the products of one acquisition, whoever the vendor is.
_SPECTRUM_IN_NAME = re.compile(r"(?<![a-z])(pan|p|mul|ms|msi|swir)(?![a-z])")


@dataclass(frozen=True)
class Delivery:
    """One delivered product, which is one view of a scene.

    Attributes:
        name: The name of the view.
        path: The file from which GDAL opens the whole image.
        files: Every file that it is read from, with its metadata and masks.
        acquisition: A key that is equal for the products of one acquisition.
        is_multispectral: False for a product with one band, or with short-wave infrared bands only.
        cloud_cover: The share under cloud, from 0 to 1, if the metadata has it.
        off_nadir: The view's angle from the vertical in degrees, if the metadata has it.
    """

    name: str
    path: Path
    files: list[Path]
    acquisition: str
    is_multispectral: bool
    cloud_cover: float | None
    off_nadir: float | None


@dataclass(frozen=True)
class DeliveredScene:
    """A scene's folder. Each of its files but the views may be missing.

    Attributes:
        name: The name of the folder.
        views: The delivered products.
        dsm: The surface model.
        aoi: The area of interest.
        labels: The labels to train on.
        truth: Reference labels, which are only scored and never trained on.
    """

    name: str
    views: list[Delivery]
    dsm: Path | None
    aoi: Path | None
    labels: Path | None
    truth: Path | None


def delivered_scenes(root: Path) -> list[DeliveredScene]:
    """Return the scenes in the subfolders of `root`, or the one scene that `root` itself holds."""
    candidates = [root] if "views" in subfolders(root) else [root / name for name in list_folder(root)[1]]
    folders = [folder for folder in candidates if "views" in subfolders(folder)]
    if not folders:
        raise InputError(f"{root}: has no <scene>/views/ folder; put each scene's deliveries in one")
    if others := [folder.name for folder in candidates if folder not in folders]:
        log.warning(f"{root}: left out folders that have no views/: {listing(others)}")
    return [_read_scene(folder) for folder in folders]


def _read_scene(folder: Path) -> DeliveredScene:
    """Return the scene in a folder. Of an acquisition that has a multispectral product, only that one is a view."""
    deliveries = [_describe(product) for product in _product_files(subfolders(folder)["views"])]
    if not deliveries:
        raise InputError(f"{folder}: its views/ holds no GeoTIFF, NITF or JPEG 2000 image; unpack the deliveries there")
    multispectral = {view.acquisition for view in deliveries if view.is_multispectral}
    views = [view for view in deliveries if view.is_multispectral or view.acquisition not in multispectral]
    if left_out := len(deliveries) - len(views):
        log.info(f"{folder.name}: left out {left_out} PAN or SWIR products beside multispectral ones")
    names = list_folder(folder, lambda name: not name.lower().endswith(_SIDECARS))[0]
    dsm, aoi, labels, truth = (_file_with_stem(folder, names, stem) for stem in ("dsm", "aoi", "labels", "truth"))
    unused = [name for name in names if name.lower().endswith(VECTOR_SUFFIXES) and folder / name not in (aoi, truth)]
    if unused and not (labels or truth):
        log.warning(f"{folder.name}: has no labels; to train on {listing(unused)}, name the file labels.*")
    return DeliveredScene(folder.name, views, dsm, aoi, labels, truth)


def _file_with_stem(folder: Path, names: list[str], stem: str) -> Path | None:
    """Return the scene's file with this stem, in whatever format."""
    found = [folder / name for name in names if Path(name).stem.lower() == stem or name.lower() == f"{stem}.shp.zip"]
    if len(found) > 1:  # A VRT may stand in front of its own source.
        sources = _vrt_sources(found)
        found = [file for file in found if file not in sources]
    if len(found) > 1:
        raise InputError(
            f"{folder}: has {listing(file.name for file in found)}; keep the one to use, and rename the rest"
        )
    return found[0] if found else None


def _vrt_sources(files: Sequence[Path]) -> set[Path]:
    """Return those of `files` that a VRT among them is read from."""
    mosaics = [file for file in files if file.suffix.lower() == ".vrt"]
    identities = {file_identity(source) for mosaic in mosaics for source in files_of_raster(mosaic)[1:]} - {None}
    return {file for file in files if file_identity(file) in identities} if identities else set()


def _product_files(folder: Path) -> list[ProductFiles]:
    """Group the files in and below `folder` into products, in the order in which their files are listed."""
    files = [Path(name) for name, *_ in walk(folder, lambda name: not name.lower().endswith((".aux.xml", ".ovr")))]
    mosaic_parts = {file for file in _vrt_sources(files) if file.suffix.lower() in IMAGE_SUFFIXES}
    unclaimed = [file for file in files if file not in mosaic_parts]
    products: list[ProductFiles] = []
    for product_class in product_classes().values():
        products += product_class.group_files(unclaimed)
        claimed = {file for product in products for file in product.files}
        unclaimed = [file for file in unclaimed if file not in claimed]
    products += _single_images(unclaimed)
    position = {file: index for index, file in enumerate(files)}
    return sorted(products, key=lambda product: min(position[file] for file in product.files))


def _single_images(files: Iterable[Path]) -> Iterator[ProductFiles]:
    """Yield each image as a product, with the files that share its stem."""
    for stem, group in group_by_stem(files, lambda file: file.stem):
        images = images_among(group)
        if len(images) > 1:
            raise InputError(f"{images[0]}: cannot be told from {images[1].name} by its name; rename one")
        if images:
            yield ProductFiles(images[0].stem, images[0], group, stem)


def _describe(found: ProductFiles) -> Delivery:
    """Open a product, and return what its image and its metadata say about it."""
    with open_raster(found.image) as raster:
        product = product_of(raster)
        band_count = len(raster.bands)
        files = [*found.files, *map(Path, raster.files)]
    acquisition = _SPECTRUM_IN_NAME.sub("", found.acquisition)
    if product is None:
        return Delivery(found.name, found.image, list(dict.fromkeys(files)), acquisition, band_count > 1, None, None)
    files += [mask.path for mask in product.mask_files(found.image)]
    is_swir = bool(product.band_names) and all(name.startswith("swir") for name in product.band_names)
    return Delivery(
        found.name,
        found.image,
        files=list(dict.fromkeys(files)),
        acquisition=product.acquisition_id or acquisition,
        is_multispectral=band_count > 1 and not is_swir,
        cloud_cover=product.cloud_cover,
        off_nadir=product.angles().get("off_nadir"),
    )
