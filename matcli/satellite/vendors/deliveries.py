"""The scenes layout: `<scene>/views/` as the vendor delivered it, beside a DSM and optional labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.geo.gdal_datasets import files_of_raster
from matcli.geo.rasters import open_raster
from matcli.io.folders import contents, subfolders, walk
from matcli.io.kinds import VECTOR_SUFFIXES
from matcli.io.locations import file_identity
from matcli.progress import log
from matcli.satellite.vendors.maxar_metadata import TILE_IN_NAME, metadata_of

_IMAGE_SUFFIXES = (".tif", ".tiff", ".ntf", ".nitf", ".jp2", ".img", ".vrt")
# What may lie beside a scene's DSM, area of interest or labels, and belongs to that file.
_SIDECARS = (
    *(".xml", ".ovr", ".msk", ".hdr", ".prj", ".tfw", ".pgw", ".jgw", ".wld", ".rrd", ".aux", ".txt", ".csv", ".md"),
    *(".shx", ".dbf", ".cpg", ".qix", ".sbn", ".sbx", ".qml", ".qmd", ".qpj", ".qgz", ".qgs", ".sld", ".bak", ".lock"),
    *("-wal", "-shm", "-journal", "~"),
)
_PRODUCT_IN_NAME = re.compile(r"(?<![a-z])([pma]\d[a-z]s|pan|p|mul|ms|msi|swir)(?![a-z])")


@dataclass(frozen=True)
class Delivery:
    """One product. `files` are all that it is read from."""

    name: str
    path: Path
    files: list[Path]
    acquisition: str
    is_multispectral: bool
    cloud_cover: float | None
    off_nadir: float | None


@dataclass(frozen=True)
class DeliveredScene:
    name: str
    views: list[Delivery]
    dsm: Path | None
    aoi: Path | None
    labels: Path | None


def delivered_scenes(root: Path) -> list[DeliveredScene]:
    """The scenes in `root`, which may itself be one."""
    candidates = [root] if "views" in subfolders(root) else [root / name for name in contents(root)[1]]
    folders = [folder for folder in candidates if "views" in subfolders(folder)]
    if not folders:
        raise InputError(f"{root}: has no <scene>/views/ folder; put each scene's deliveries in one")
    if others := [folder.name for folder in candidates if folder not in folders]:
        log.warning(f"{root}: left out folders that have no views/: {listing(others)}")
    return [_scene(folder) for folder in folders]


def _scene(folder: Path) -> DeliveredScene:
    products = list(_products(subfolders(folder)["views"]))
    if not products:
        raise InputError(f"{folder}: its views/ holds no GeoTIFF, NITF or JPEG 2000 image; unpack the deliveries there")
    coloured = {product.acquisition for product in products if product.is_multispectral}
    views = [product for product in products if product.is_multispectral or product.acquisition not in coloured]
    if left_out := len(products) - len(views):
        log.info(f"{folder.name}: left out {left_out} PAN or SWIR products beside multispectral ones")
    names = contents(folder, lambda name: not name.lower().endswith(_SIDECARS))[0]
    dsm, aoi, labels = (_named(folder, names, stem) for stem in ("dsm", "aoi", "labels"))
    unused = [name for name in names if name.lower().endswith(VECTOR_SUFFIXES) and folder / name != aoi]
    if unused and not labels:
        log.warning(f"{folder.name}: has no labels; to train on {listing(unused)}, name the file labels.*")
    return DeliveredScene(folder.name, views, dsm, aoi, labels)


def _named(folder: Path, names: list[str], stem: str) -> Path | None:
    """Return the scene's file with this stem, in whatever format."""
    found = [folder / name for name in names if Path(name).stem.lower() == stem or name.lower() == f"{stem}.shp.zip"]
    if len(found) > 1:  # A VRT may stand in front of its own source.
        parts = {
            file_identity(part) for one in found if one.suffix.lower() == ".vrt" for part in files_of_raster(one)[1:]
        }
        found = [one for one in found if file_identity(one) not in parts]
    if len(found) > 1:
        raise InputError(
            f"{folder}: has {listing(one.name for one in found)}; keep the one to use, and rename the rest"
        )
    return found[0] if found else None


def _products(folder: Path) -> Iterator[Delivery]:
    groups: dict[tuple[Path, str], list[Path]] = {}
    for name, *_ in walk(folder, lambda name: not name.lower().endswith((".aux.xml", ".ovr"))):
        path = Path(name)
        groups.setdefault((path.parent, TILE_IN_NAME.sub("", path.stem).lower().removesuffix("_rpc")), []).append(path)
    mosaics = [file for files in groups.values() for file in files if file.suffix.lower() == ".vrt"]
    parts = {file_identity(part) for mosaic in mosaics for part in files_of_raster(mosaic)[1:]} - {None}
    for (_, stem), files in groups.items():
        images = [file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES and file_identity(file) not in parts]
        images.sort(key=_preference)
        if not images:
            continue
        path = images[0]
        if len({image.stem for image in images}) > 1:
            path = next((file for file in files if file.suffix.lower() == ".til"), path)
            if path in images:
                raise InputError(f"{path}: is one of several tiles; put the delivery's .TIL file beside them")
        with open_raster(path) as raster:
            vendor, bands = metadata_of(raster), len(raster.bands)
        catalogue = vendor and vendor.find("CatId")
        cloud = vendor.number("cloudCover") if vendor and vendor.find("cloudCover") else -1
        yield Delivery(
            TILE_IN_NAME.sub("", path.stem),
            path,
            list(dict.fromkeys([*files, *map(Path, raster.files)])),
            catalogue or _PRODUCT_IN_NAME.sub("", stem),
            bands > 1 and not (vendor and any(name.startswith("swir") for name in vendor.band_names)),
            cloud if cloud >= 0 else None,
            vendor.angles().get("off_nadir") if vendor else None,
        )


def _preference(image: Path) -> tuple[str, int]:
    """One product may lie there in two formats."""
    return image.stem, _IMAGE_SUFFIXES.index(image.suffix.lower())
