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
from itertools import product
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader, DatasetWriter

from matcli.errors import InputError, UsageError, first_line
from matcli.geo.gdal_datasets import MAX_PIXELS, is_rasterio_error, open_quietly
from matcli.geo.rasters import DESCRIPTION_TAG, Grid, Raster
from matcli.io import streams
from matcli.io.locations import Location, is_plain_file
from matcli.io.metadata import RasterMeta
from matcli.io.protection import replacing
from matcli.io.writeback import syncing_meanwhile
from matcli.threads import thread_count
from matcli.tiles import TILE, Window

_STORAGE_TAGS = ("AREA_OR_POINT", "TIFFTAG_", "STATISTICS_")  # These describe one file, and are not carried along.
_DERIVED_SIDECARS = (".aux.xml", ".ovr", ".msk")  # Statistics, overviews and masks, as a GIS leaves them.
_MAX_SIDE = 10**6  # In pixels.
_BLOCK_MULTIPLE = 16  # The sides of a TIFF's tiles must be multiples of this.


@dataclass(frozen=True)
class Layout:
    """Everything about a GeoTIFF but its pixels.

    Attributes:
        grid: Its size and its place on the ground.
        dtype: The type of its pixels.
        bands: The name of each band.
        nodata: The value that marks a missing pixel, if any does.
        meta: The description for its MATCLI tag.
        like: A raster with the same geometry, whose RPCs and control points it gets.
        tags_from: A raster whose tags it gets.
        keeps_scale: Whether the pixels are the stored numbers of `tags_from`, whose scales and offsets still apply.
        palette: The RGBA colour of each value of the first band.
    """

    grid: Grid
    dtype: np.dtype
    bands: Sequence[str]
    nodata: float | None
    meta: RasterMeta
    like: Raster | None = None
    tags_from: Raster | None = None
    keeps_scale: bool = False
    palette: Mapping[int, tuple[int, ...]] | None = None


def fill_value(dtype: np.dtype, source: Raster) -> float:
    """Return the nodata value for a result of this type that is made from `source`.

    It is NaN for floats. For integers it is the source's own if the type can hold it, and otherwise the lowest value.
    """
    if dtype.kind == "f":
        return math.nan
    limits = np.iinfo(dtype)
    nodata = source.declared_nodata if math.isnan(source.nodata) else source.nodata
    return nodata if limits.min <= nodata <= limits.max else float(limits.min)


def check_size(grid: Grid, name: str) -> None:
    """Raise InputError if a grid is too large to write. The message begins with `name`."""
    if math.prod(grid.shape) > MAX_PIXELS or max(grid.shape) > _MAX_SIDE:
        raise InputError(
            f"{name}: a grid of {grid.shape[1]:,} x {grid.shape[0]:,} pixels is past the limit of {MAX_PIXELS:,}; "
            "check the resolution (it is in the CRS's units) and the area"
        )


@contextmanager
def raster_output(
    target: Location | None, inputs: Iterable[Location | None] = (), sidecar: bytes = b""
) -> Iterator[Path]:
    """Yield a scratch path for a GeoTIFF, which becomes `target` on success, as in `streams.output`.

    Statistics and overviews that a GIS made of an older output are removed. `sidecar` becomes the new .aux.xml. It is
    written before the raster appears, since Make takes the raster as the sign that all is done.
    """
    if target is not None and Path(target).suffix.lower() in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"{target}: this stage writes a GeoTIFF; name it .tif, and draw it with `matcli show`")
    stale = [Path(f"{target}{suffix}") for suffix in _DERIVED_SIDECARS] if is_plain_file(target) else []
    with streams.output(target, inputs, binary=True) as scratch:
        with ExitStack() as stack:
            for path in stale:
                stack.enter_context(replacing(path))
            if is_plain_file(target):
                stack.enter_context(syncing_meanwhile(scratch))
            yield scratch
        for path in stale:
            path.unlink(missing_ok=True)
        if sidecar and is_plain_file(target):
            with streams.output(f"{target}.aux.xml") as beside:
                beside.write_bytes(sidecar)


def write_raster(
    path: Path, layout: Layout, tiles: Iterable[tuple[Window, np.ndarray]], creation: Mapping[str, str] | None = None
) -> None:
    """Write a GeoTIFF from `tiles`, each bands x height x width. `creation` overrides GDAL's creation options."""
    with raster_writer(path, layout, creation) as write:
        for tile, pixels in tiles:
            write(tile, pixels)


@contextmanager
def raster_writer(
    path: Path, layout: Layout, creation: Mapping[str, str] | None
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Create a GeoTIFF, and yield a function that writes bands x height x width pixels to a window of it.

    `creation` overrides GDAL's creation options. A write that fails, even on closing, raises InputError.
    """
    check_size(layout.grid, "the output")
    options = creation_options(layout, creation or {})
    is_full_size = "COMPRESS" not in options and "SPARSE_OK" not in options
    if is_full_size:
        _check_room(path, layout)
    with reporting_failed_writes(path):
        with rasterio.Env(GDAL_PAM_ENABLED=False), ExitStack() as stack:
            dataset = stack.enter_context(_create(path, layout, options))
            _write_metadata(dataset, layout)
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
            check_whole(path, layout)


@contextmanager
def reporting_failed_writes(path: Path) -> Iterator[None]:
    """Turn GDAL's errors into InputError, in a message that does not name the scratch file `path`."""
    try:
        yield
    except Exception as error:
        if not is_rasterio_error(error):
            raise
        cause = first_line(error.__cause__ or error).replace(f"{path.parent}/", "").replace(path.name, "the output")
        raise InputError(f"the GeoTIFF cannot be written ({cause}); check the free space and --co") from error


def creation_options(layout: Layout, overrides: Mapping[str, str]) -> dict[str, str | int]:
    """Return GDAL's creation options: matcli's defaults, overridden by the user's."""
    block_side = min(TILE, _BLOCK_MULTIPLE * math.ceil(max(layout.grid.shape) / _BLOCK_MULTIPLE))
    if layout.palette:
        photometric = "PALETTE"
    elif list(layout.bands) == ["red", "green", "blue"]:
        photometric = "RGB"
    else:
        photometric = "MINISBLACK"
    options: dict[str, str | int] = {
        "TILED": "YES",
        "BLOCKXSIZE": block_side,
        "BLOCKYSIZE": block_side,
        "INTERLEAVE": "BAND",
        "BIGTIFF": "IF_SAFER",
        "PHOTOMETRIC": photometric,
        "NUM_THREADS": thread_count(),
    }
    options |= {name.upper(): value for name, value in overrides.items()}
    if options["TILED"] in ("NO", "no"):
        del options["BLOCKXSIZE"]
    return options


def _check_room(path: Path, layout: Layout) -> None:
    """Raise InputError if the uncompressed pixels would not fit on the disk or under the limit on file size."""
    size = math.prod(layout.grid.shape) * len(layout.bands) * layout.dtype.itemsize
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise InputError(
            f"the output needs {size / 1e9:.3g} GB and {free / 1e9:.3g} GB are free; make room, or --co COMPRESS=ZSTD"
        )
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if 0 <= limit < size:
        raise InputError(
            f"the GeoTIFF cannot be written: it needs {size:,} bytes, and `ulimit -f` allows {limit:,}; raise that"
        )


def _create(path: Path, layout: Layout, options: Mapping[str, str | int]) -> DatasetWriter:
    """Create the empty GeoTIFF, or raise UsageError for a creation option that GDAL does not know."""
    grid = layout.grid
    height, width = grid.shape
    position = {} if grid.transform.is_identity else {"crs": grid.crs, "transform": grid.transform}
    # GDAL only logs an unknown option, and rasterio's log is silent, so its records are collected here.
    logger = logging.getLogger("rasterio")
    records = BufferingHandler(capacity=10_000)
    logger.addHandler(records)
    try:
        dataset = open_quietly(
            path, "w", "GTiff", width, height, len(layout.bands), dtype=layout.dtype, **position, **options
        )
    finally:
        logger.removeHandler(records)
    for record in records.buffer:
        if record.levelno >= logging.WARNING and "creation option" in record.getMessage():
            dataset.close()
            raise UsageError(f"--co: {record.getMessage().partition(' in ')[2]}")
    return dataset


def _write_metadata(dataset: DatasetWriter, layout: Layout) -> None:
    """Give a new dataset its tags, band names, scales, palette, units, RPCs and control points."""
    tags = layout.tags_from.dataset.tags() if layout.tags_from else {}
    tags = {key: value for key, value in tags.items() if not key.startswith(_STORAGE_TAGS) and key.isupper()}
    tags |= {angle.upper(): value for angle, value in layout.meta.get("angles", {}).items()}
    tags[DESCRIPTION_TAG] = json.dumps(layout.meta)
    dataset.update_tags(**tags)
    dataset.descriptions = layout.bands
    if layout.tags_from and layout.keeps_scale and layout.tags_from.is_scaled:
        dataset.scales = layout.tags_from.scales.tolist()
        dataset.offsets = layout.tags_from.offsets.tolist()
    if layout.palette:
        dataset.write_colormap(1, layout.palette)
    dataset.units = [layout.meta.get("units") or ""] * len(layout.bands)
    if layout.like:
        source = layout.like.dataset
        if rpcs := source.tags(ns="RPC"):
            dataset.update_tags(ns="RPC", **rpcs)
        control_points, control_crs = source.gcps
        if control_points and control_crs and layout.grid.transform.is_identity:
            dataset.gcps = source.gcps


def check_whole(path: Path, layout: Layout) -> None:
    """Raise RasterioError if a block is missing. GDAL writes the last on closing, where a full disk goes unnoticed."""
    with open_quietly(path) as dataset:
        if (dataset.nodata is None) != (layout.nodata is None):
            raise RasterioError("its header came out cut off")
        overview_count = len(dataset.overviews(1))
        _check_blocks(dataset, path.stat().st_size)
    for level in range(overview_count):
        with open_quietly(path, overview_level=level) as overview:
            _check_blocks(overview, path.stat().st_size)


def _check_blocks(dataset: DatasetReader, file_size: int) -> None:
    block_height, block_width = dataset.block_shapes[0]
    rows = range(math.ceil(dataset.height / block_height))
    columns = range(math.ceil(dataset.width / block_width))
    for band, row, column in product(dataset.indexes, rows, columns):
        start = int(dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band) or 0)
        length = int(dataset.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", band) or 0)
        if not length or start + length > file_size:
            raise RasterioError("it came out cut off")
