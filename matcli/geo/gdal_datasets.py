"""Opening a GDAL dataset, and what can be learned of it without reading pixels."""

import os
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from matcli.errors import InputError, first_line
from matcli.geo.gdal_setup import gdal_settings
from matcli.io.kinds import Kind
from matcli.io.locations import Location, is_virtual

MAX_PIXELS = 10**10  # The limit for an output: a panchromatic strip of 60 km. An input may have 100 times as many.

_MAX_VRT_DEPTH = 8
_PLAIN_IMAGE_FILTER = ("ignore", None, NotGeoreferencedWarning, None, 0)  # As `warnings.filters` lists it.
_FILTER_LOCK = threading.Lock()


def open_quietly(*arguments: Any, **options: Any) -> Any:
    """Call `rasterio.open` without its NotGeoreferencedWarning, since photos and masks are ordinary inputs.

    The warning filter is installed on first use and stays, because `warnings.catch_warnings` is not thread-safe.
    """
    with _FILTER_LOCK:
        # Checked every time, since a caller's own `catch_warnings` block removes the filter when it ends.
        if _PLAIN_IMAGE_FILTER not in warnings.filters:
            warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    return rasterio.open(*arguments, **options)


def is_rasterio_error(error: Exception) -> bool:
    """Return whether an error is one of rasterio's own.

    `RasterioError` does not cover them all: some of GDAL's failures arrive as CPLE_ classes that have no public name.
    """
    return type(error).__module__.partition(".")[0] == "rasterio"


def gdal_name(location: Location, path: Path) -> str:
    """Return the name under which GDAL opens an input whose content is at `path`."""
    return os.fspath(location if is_virtual(location) else path.absolute())


def open_dataset(name: str, shown_as: str) -> DatasetReader:
    """Open a raster by its GDAL name, or raise InputError with GDAL's reason. The message calls it `shown_as`."""
    try:
        return open_quietly(name)
    except RasterioError as error:
        cause = first_line(error).replace(f"'{name}' ", "")
        raise InputError(f"{shown_as}: is not a raster that GDAL reads ({cause}); give a GeoTIFF") from error


def is_raster(location: Location, path: Path, kind: Kind) -> bool:
    """Return whether an input is an image, or anything else that GDAL opens as a raster."""
    if kind == "photo":
        return True
    with suppress(RasterioError), gdal_settings(), open_quietly(gdal_name(location, path)):
        return True
    return False


def check_usable(dataset: DatasetReader, name: str) -> None:
    """Raise InputError for a dataset that opens but has no pixels that a stage could use."""
    if not dataset.count and dataset.subdatasets:
        driver, _, rest = dataset.subdatasets[0].partition(":")
        raise InputError(f"{name}: holds several rasters; name one as GDAL does, such as {driver.upper()}:{rest}")
    if not dataset.count or dataset.transform.is_degenerate or dataset.dtypes[0].startswith("complex"):
        raise InputError(f"{name}: has no real-valued bands on a usable grid; convert it with gdal_translate")
    if dataset.width * dataset.height > 100 * MAX_PIXELS:
        raise InputError(f"{name}: {dataset.width} x {dataset.height} pixels is past the limit; crop it")
    if dataset.driver == "ENVI" and not is_virtual(dataset.name):  # GDAL would read zeros where the file ends.
        is_compressed = dataset.tags(ns="ENVI").get("file_compression", "0") != "0"
        needed = dataset.count * dataset.width * dataset.height * np.dtype(dataset.dtypes[0]).itemsize
        if not is_compressed and Path(dataset.name).stat().st_size < needed:
            raise InputError(f"{name}: is cut off, with fewer bytes than its header states; copy it again")


def horizontal_crs(dataset: DatasetReader) -> CRS | None:
    """Return the CRS without its vertical part, which says nothing about where the pixels lie."""
    crs = None if dataset.transform.is_identity else dataset.crs
    if crs and crs.wkt.startswith(("COMPD_CS", "COMPOUNDCRS")):
        return CRS.from_dict(crs.to_dict(projjson=True)["components"][0])
    return crs


def source_files(dataset: DatasetReader, depth: int = _MAX_VRT_DEPTH) -> list[str]:
    """Return every file that a dataset is read from: its own, its sidecars, and the parts of a mosaic of mosaics."""
    files = list(dataset.files)
    if dataset.driver == "VRT" and depth:
        mosaics = [part for part in files[1:] if part.lower().endswith((".vrt", ".til"))]
        for mosaic in mosaics:
            with suppress(RasterioError), open_quietly(mosaic) as nested:
                files += source_files(nested, depth - 1)
    return list(dict.fromkeys(files))


def files_of_raster(path: Path) -> list[str]:
    """Return `source_files` for the raster at `path`, or nothing if it is not one."""
    with suppress(RasterioError), gdal_settings(), open_quietly(path.absolute()) as dataset:
        return source_files(dataset)
    return []
