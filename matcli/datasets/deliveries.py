"""The scenes layout: `<scene>/views/` as the vendor delivered it, beside `dsm.tif` and optional GeoJSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError
from matcli.io.folders import contents, subfolders, walk
from matcli.io.rasters import open_raster
from matcli.progress import log
from matcli.satellite.metadata import TILE_IN_NAME, metadata_of

_IMAGE_SUFFIXES = (".tif", ".tiff", ".ntf", ".nitf", ".jp2")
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
    folders = (
        [root] if "views" in subfolders(root) else [f for f in subfolders(root).values() if "views" in subfolders(f)]
    )
    if not folders:
        raise InputError(f"{root}: has no <scene>/views/ folder; put each scene's deliveries in one")
    return [_scene(folder) for folder in folders]


def _scene(folder: Path) -> DeliveredScene:
    products = list(_products(subfolders(folder)["views"]))
    if not products:
        raise InputError(f"{folder}: its views/ holds no GeoTIFF, NITF or JPEG 2000 image; unpack the deliveries there")
    coloured = {product.acquisition for product in products if product.is_multispectral}
    views = [product for product in products if product.is_multispectral or product.acquisition not in coloured]
    if left_out := len(products) - len(views):
        log.info(f"{folder.name}: left out {left_out} PAN or SWIR products beside multispectral ones")
    files = {name.lower(): folder / name for name in contents(folder, lambda name: True)[0]}

    def find(*names: str) -> Path | None:
        return next((files[name] for name in names if name in files), None)

    dsm, aoi, labels = find("dsm.tif", "dsm.tiff", "dsm.vrt"), find("aoi.geojson"), find("labels.geojson", "labels.tif")
    return DeliveredScene(folder.name, views, dsm, aoi, labels)


def _products(folder: Path) -> Iterator[Delivery]:
    groups: dict[tuple[Path, str], list[Path]] = {}
    for name, *_ in walk(folder, lambda name: not name.lower().endswith((".aux.xml", ".ovr"))):
        path = Path(name)
        groups.setdefault((path.parent, TILE_IN_NAME.sub("", path.stem).lower().removesuffix("_rpc")), []).append(path)
    for (_, stem), files in groups.items():
        images = sorted((file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES), key=_preference)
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
            files,
            catalogue or _PRODUCT_IN_NAME.sub("", stem),
            bands > 1 and not (vendor and any(name.startswith("swir") for name in vendor.band_names)),
            cloud if cloud >= 0 else None,
            vendor.angles().get("off_nadir") if vendor else None,
        )


def _preference(image: Path) -> tuple[str, int]:
    """One product may lie there in two formats."""
    return image.stem, _IMAGE_SUFFIXES.index(image.suffix.lower())
