"""Writing tiled GeoTIFFs that describe themselves."""

import json
import logging
import math
import os
import resource
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from matcli.errors import InputError, UsageError, first_line
from matcli.geo.gdal_datasets import MAX_PIXELS, is_rasterio_error, open_quietly
from matcli.geo.rasters import DESCRIPTION_TAG, Grid, Raster
from matcli.io import streams
from matcli.io.locations import Location, is_plain_file
from matcli.io.metadata import RasterMeta
from matcli.io.protection import replacing
from matcli.threads import thread_count
from matcli.tiles import TILE, Window

_STORAGE_TAGS = ("AREA_OR_POINT", "TIFFTAG_", "STATISTICS_")
_DERIVED_SIDECARS = (".aux.xml", ".ovr", ".msk")


@dataclass(frozen=True)
class Layout:
    """Everything about a GeoTIFF but its pixels.

    `like` lends its RPCs and control points, and `carries` its tags. With `keeps_scale` the pixels are the stored
    numbers of `carries`, whose band scales and offsets then still apply.
    """

    grid: Grid
    dtype: np.dtype
    bands: Sequence[str]
    nodata: float | None
    meta: RasterMeta
    like: Raster | None = None
    carries: Raster | None = None
    keeps_scale: bool = False
    palette: Mapping[int, tuple[int, ...]] | None = None


def fill_value(dtype: np.dtype, source: Raster) -> float:
    """The nodata of a result: NaN for floats; for integers the source's own, or else the lowest value."""
    if dtype.kind == "f":
        return math.nan
    limits = np.iinfo(dtype)
    nodata = source.declared_nodata if math.isnan(source.nodata) else source.nodata
    return nodata if limits.min <= nodata <= limits.max else float(limits.min)


def check_size(grid: Grid, name: str) -> None:
    if grid.shape[0] * grid.shape[1] > MAX_PIXELS or max(grid.shape) > 10**6:
        raise InputError(
            f"{name}: a grid of {grid.shape[1]:,} x {grid.shape[0]:,} pixels is past the limit of {MAX_PIXELS:,}; "
            "check the resolution (it is in the CRS's units) and the area"
        )


@contextmanager
def raster_output(
    target: Location | None, inputs: Iterable[Location | None] = (), sidecar: bytes = b""
) -> Iterator[Path]:
    """As `streams.output`. Statistics and overviews that a GIS made of an older output go with it.

    `sidecar` becomes its .aux.xml. That comes first, since Make takes the raster as the sign that all is done.
    """
    if target is not None and Path(target).suffix.lower() in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"{target}: this stage writes a GeoTIFF; name it .tif, and draw it with `matcli show`")
    stale = [Path(f"{target}{suffix}") for suffix in _DERIVED_SIDECARS] if is_plain_file(target) else []
    with streams.output(target, inputs, binary=True) as scratch:
        with ExitStack() as stack:
            for path in stale:
                stack.enter_context(replacing(path))
            yield scratch
        for path in stale:
            path.unlink(missing_ok=True)
        if sidecar and is_plain_file(target):
            with streams.output(f"{target}.aux.xml") as beside:
                beside.write_bytes(sidecar)


def write_raster(
    path: Path, layout: Layout, tiles: Iterable[tuple[Window, np.ndarray]], creation: Mapping[str, str] | None = None
) -> None:
    """`tiles` hold bands x height x width. `creation` overrides GDAL's creation options."""
    with raster_writer(path, layout, creation) as write:
        for tile, pixels in tiles:
            write(tile, pixels)


@contextmanager
def raster_writer(
    path: Path, layout: Layout, creation: Mapping[str, str] | None
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    grid = layout.grid
    check_size(grid, "the output")
    block = min(TILE, 16 * math.ceil(max(grid.shape) / 16))
    options = {"TILED": "YES", "BLOCKXSIZE": block, "BLOCKYSIZE": block, "INTERLEAVE": "BAND", "BIGTIFF": "IF_SAFER"}
    options |= {"PHOTOMETRIC": "RGB" if list(layout.bands) == ["red", "green", "blue"] else "MINISBLACK"}
    options |= {"PHOTOMETRIC": "PALETTE"} if layout.palette else {}
    options |= {"NUM_THREADS": thread_count(), **{name.upper(): value for name, value in (creation or {}).items()}}
    if options["TILED"] in ("NO", "no"):
        del options["BLOCKXSIZE"]
    size = grid.shape[0] * grid.shape[1] * len(layout.bands) * layout.dtype.itemsize
    is_full_size = "COMPRESS" not in options and "SPARSE_OK" not in options
    if is_full_size and size > (free := shutil.disk_usage(path.parent).free):
        raise InputError(
            f"the output needs {size / 1e9:.3g} GB and {free / 1e9:.3g} GB are free; make room, or --co COMPRESS=ZSTD"
        )
    if is_full_size and 0 <= (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < size:
        raise InputError(
            f"the GeoTIFF cannot be written: it needs {size:,} bytes, and `ulimit -f` allows {limit:,}; raise that"
        )
    profile = {"height": grid.shape[0], "width": grid.shape[1], "count": len(layout.bands), "dtype": layout.dtype}
    profile |= {} if grid.transform.is_identity else {"crs": grid.crs, "transform": grid.transform}
    try:
        with rasterio.Env(GDAL_PAM_ENABLED=False), ExitStack() as stack:
            dataset = stack.enter_context(_created(path, **profile, **options))
            _describe(dataset, layout)
            if is_full_size and hasattr(os, "posix_fallocate"):
                # Closed while it has no nodata, the file is laid out at once and left as a hole. With the hole
                # allocated, GDAL writes whole blocks in place, several times faster than it appends them.
                dataset.close()
                with path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
                dataset = stack.enter_context(open_quietly(path, "r+"))
            dataset.nodata = layout.nodata
            yield lambda tile, pixels: dataset.write(pixels, window=((tile.top, tile.bottom), (tile.left, tile.right)))
        if "SPARSE_OK" not in options:
            _check_whole(path, layout)
    except Exception as error:
        if not is_rasterio_error(error):
            raise
        cause = first_line(error.__cause__ or error).replace(f"{path.parent}/", "").replace(path.name, "the output")
        raise InputError(f"the GeoTIFF cannot be written ({cause}); check the free space and --co") from error


def _created(path: Path, **profile: Any) -> Any:
    """GDAL only logs a creation option that it does not know, and rasterio's log is silent."""
    logger, records = logging.getLogger("rasterio"), BufferingHandler(capacity=10_000)
    logger.addHandler(records)
    try:
        dataset = open_quietly(path, "w", "GTiff", **profile)
    finally:
        logger.removeHandler(records)
    for record in records.buffer:
        if record.levelno >= logging.WARNING and "creation option" in record.getMessage():
            dataset.close()
            raise UsageError(f"--co: {record.getMessage().partition(' in ')[2]}")
    return dataset


def _describe(dataset: Any, layout: Layout) -> None:
    tags = layout.carries.dataset.tags() if layout.carries else {}
    tags = {key: value for key, value in tags.items() if not key.startswith(_STORAGE_TAGS) and key.isupper()}
    tags |= {angle.upper(): value for angle, value in layout.meta.get("angles", {}).items()}
    dataset.update_tags(**tags | {DESCRIPTION_TAG: json.dumps(layout.meta)})
    dataset.descriptions = layout.bands
    if layout.carries and layout.keeps_scale and layout.carries.is_scaled:
        dataset.scales, dataset.offsets = layout.carries.scales.tolist(), layout.carries.offsets.tolist()
    if layout.palette:
        dataset.write_colormap(1, layout.palette)
    dataset.units = [layout.meta.get("units") or ""] * len(layout.bands)
    if layout.like:
        source = layout.like.dataset
        if rpcs := source.tags(ns="RPC"):
            dataset.update_tags(ns="RPC", **rpcs)
        if source.gcps[0] and source.gcps[1] and layout.grid.transform.is_identity:
            dataset.gcps = source.gcps


def _check_whole(path: Path, layout: Layout) -> None:
    """GDAL writes its last blocks on closing, where a full disk raises no error."""
    with open_quietly(path) as dataset:
        if (dataset.nodata is None) != (layout.nodata is None):
            raise RasterioError("its header came out cut off")
        size, (rows, columns) = path.stat().st_size, dataset.block_shapes[0]
        for band in dataset.indexes:
            for row in range(math.ceil(dataset.height / rows)):
                for column in range(math.ceil(dataset.width / columns)):
                    start, length = (
                        int(dataset.get_tag_item(f"BLOCK_{key}_{column}_{row}", "TIFF", band) or 0)
                        for key in ("OFFSET", "SIZE")
                    )
                    if not length or start + length > size:
                        raise RasterioError("it came out cut off")
