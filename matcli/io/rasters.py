"""Reading rasters by window, from several threads at once."""

import json
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from matcli.errors import InputError, first_line, listing
from matcli.io.streams import Location, display_name, is_plain_file, seekable
from matcli.tiles import TILE, Shape, Window

DESCRIPTION_TAG = "MATCLI"
MOST_PIXELS = 10**10  # A panchromatic strip of 60 km.

# GDAL's default cache is a twentieth of the machine's memory, which a job on a shared node does not have.
_GDAL_CACHE_BYTES = 256 << 20
_MOST_READERS = 8
_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@dataclass(frozen=True)
class Grid:
    """Where the pixels lie. A photo or a raw satellite image has no CRS."""

    shape: Shape
    transform: Affine
    crs: CRS | None

    def matches(self, other: "Grid") -> bool:
        """The same pixels, to a hundredth of one."""
        if self.shape != other.shape or self.crs != other.crs:
            return False
        corners = [(0, 0), (self.shape[1], 0), (0, self.shape[0])]
        return all(math.dist(~self.transform @ (other.transform @ corner), corner) < 0.01 for corner in corners)

    def __str__(self) -> str:
        size = f"{self.shape[1]} x {self.shape[0]}"
        if not self.crs:
            return f"{size}, no CRS"
        step, _, left, _, _, top = self.transform[:6]
        return f"{size} cells of {step:g} from ({left:.10g}, {top:.10g}) in {self.crs.to_string()[:30]}"


class Raster:
    """An image without its alpha band. In what `read` returns, a missing value is `nodata` or NaN."""

    def __init__(self, path: Path, source: Location) -> None:
        self.name, self.path, self.is_piped = display_name(source), path, not is_plain_file(source)
        self.source = source
        self._handles: list[Any] = []
        self._idle: list[Any] = []
        self.dataset = dataset = self._opened()  # For metadata; pixels come through `_reader`.
        if not dataset.count or dataset.transform.is_degenerate or dataset.dtypes[0].startswith("complex"):
            raise InputError(f"{self.name}: has no real-valued bands on a usable grid; convert it with gdal_translate")
        if dataset.width * dataset.height > 100 * MOST_PIXELS:
            raise InputError(f"{self.name}: {dataset.width} x {dataset.height} pixels is past the limit; crop it")
        self.is_striped = dataset.block_shapes[0][1] == dataset.width > TILE
        # Each handle keeps its own blocks, so several would each decode the same full-width strips.
        self._turns = threading.Semaphore(1 if self.is_striped else _MOST_READERS)
        has_alpha = MaskFlags.alpha in dataset.mask_flag_enums[0]
        self._indexes = [index for index in dataset.indexes if not (has_alpha and index == dataset.count)]
        self._has_mask = MaskFlags.per_dataset in dataset.mask_flag_enums[0]
        self.grid = Grid(dataset.shape, dataset.transform, None if dataset.transform.is_identity else dataset.crs)
        self.dtype = np.dtype(dataset.dtypes[0])
        self.nodata = math.nan if dataset.nodata is None else float(np.array(dataset.nodata, self._read_type))
        is_delivery = (
            self.dtype.kind in "iu" and self.dtype.itemsize > 1 and (dataset.tags(ns="RPC") or dataset.tags(ns="IMD"))
        )
        if dataset.nodata is None and is_delivery:
            self.nodata = 0.0  # Satellite vendors pad with 0 and do not say so.
        self.bands = [self._band_name(index) for index in self._indexes]
        self.meta = self._description()
        self._photo = self._decoded_photo()
        if self._photo is not None:
            self.grid, self.bands = Grid(self._photo.shape[1:], Affine.identity(), None), ["red", "green", "blue"]

    def _opened(self) -> Any:
        try:
            self._handles.append(handle := rasterio.open(self.path.absolute()))
        except RasterioError as error:
            cause = first_line(error).replace(f"'{self.path.absolute()}' ", "")
            raise InputError(f"{self.name}: is not a raster that GDAL reads ({cause}); give a GeoTIFF") from error
        return handle

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A handle that no other thread is using; GDAL's cannot be shared."""
        with self._turns:
            try:
                handle = self._idle.pop()
            except IndexError:
                handle = self._opened()
            try:
                yield handle
            finally:
                self._idle.append(handle)

    @property
    def _read_type(self) -> np.dtype:
        return np.dtype(np.float32) if self.dtype == np.float32 else np.dtype(np.float64)

    @property
    def units(self) -> str | None:
        return self.meta.get("units") or ("8-bit" if self.dtype == np.uint8 else None)

    @property
    def is_complete(self) -> bool:
        """Whether it has no way to mark a value as missing."""
        return self.dtype.kind != "f" and math.isnan(self.nodata) and not self._has_mask

    @property
    def decoded_bytes(self) -> int:
        """The memory that a photo takes, since it cannot be read by window."""
        return 0 if self._photo is None else self._photo.nbytes

    def _band_name(self, index: int) -> str:
        colour = self.dataset.colorinterp[index - 1]
        is_rgb = tuple(self.dataset.colorinterp[:3]) == _COLOURS and len(self._indexes) == 3
        return (self.dataset.descriptions[index - 1] or (colour.name if is_rgb else "")).strip()

    def _description(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.dataset.tags().get(DESCRIPTION_TAG, "{}")))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: its {DESCRIPTION_TAG} tag is damaged; make the file again") from error

    def _decoded_photo(self) -> np.ndarray | None:
        """GDAL knows nothing of EXIF orientation or CMYK, and gives a palette's indices rather than its colours."""
        dataset = self.dataset
        has_palette = dataset.colorinterp[0] == ColorInterp.palette and dataset.driver in ("PNG", "GIF", "BMP")
        if not (has_palette or dataset.driver == "JPEG") or not dataset.transform.is_identity or dataset.rpcs:
            return None
        from matcli.io.photos import read_photo

        return np.moveaxis(read_photo(self.path), 2, 0)

    def read(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """Bands x height x width in the file's own type; `window` lies inside the image, and `bands` count from 0."""
        bands = range(len(self.bands)) if bands is None else bands
        if self._photo is not None:
            return np.ascontiguousarray(self._photo[(slice(None), *window.slices())][list(bands)])
        bounds = ((window.top, window.bottom), (window.left, window.right))
        try:
            with self._reader() as handle:
                pixels = handle.read([self._indexes[band] for band in bands], window=bounds)
                if self._has_mask:
                    return np.where(handle.read_masks(1, window=bounds) > 0, pixels, np.float32("nan"))
        except RasterioError as error:
            cause = first_line(error.__cause__ or error)[:120]
            raise InputError(f"{self.name}: is cut off or damaged ({cause}); copy it again") from error
        return pixels

    def read_float(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """As float32, with NaN for nodata and beyond the edges."""
        inside = window.clipped(self.grid.shape)
        if inside != window:
            padded = np.full((len(bands or self.bands), *window.shape), np.nan, np.float32)
            if inside.area:
                padded[(slice(None), *inside.slices(window))] = self.read_float(inside, bands)
            return padded
        stored = self.read(window, bands)
        missing = None if math.isnan(self.nodata) else stored == self.nodata
        with np.errstate(over="ignore"):
            pixels = stored.astype(np.float32, copy=False)
        if missing is not None:
            np.copyto(pixels, np.float32("nan"), where=missing)
        return pixels

    def close(self) -> None:
        for handle in self._handles:
            handle.close()


def gdal_settings() -> rasterio.Env:
    return rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES)


@contextmanager
def open_raster(source: Location, spooled: Path | None = None) -> Iterator[Raster]:
    """`spooled` is where the caller has already put the contents of a pipe."""
    with gdal_settings(), seekable(spooled or source) as path:
        raster = Raster(path, source)
        try:
            yield raster
        finally:
            raster.close()


def open_views(stack: ExitStack, sources: Sequence[Location]) -> list[Raster]:
    """Rasters that must agree in grid, bands and units."""
    first, *others = views = [stack.enter_context(open_raster(source)) for source in sources]
    for view in others:
        require_same_grid(view, first)
        if len(view.bands) != len(first.bands) or view.bands != first.bands or view.units != first.units:
            raise InputError(
                f"{view.name}: has {_content(view)}, but {first.name} has {_content(first)}; give like views"
            )
    return views


def reading_size(views: Sequence[Raster]) -> Shape:
    """The tiles to read whole rasters by. Square ones would decode a file of strips once for every column of tiles."""
    width = views[0].grid.shape[1]
    in_strips = sum(view.is_striped for view in views)
    return (max(TILE * TILE // width, 1), width) if 2 * in_strips >= len(views) else (TILE, TILE)


def single_pass(views: Sequence[Raster]) -> rasterio.Env:
    """For reading each default tile once. If no block spans two tiles, a large cache only costs the time to fill it."""
    is_aligned = all(TILE % side == 0 for view in views for side in view.dataset.block_shapes[0])
    return rasterio.Env(**{"GDAL_CACHEMAX": 4 << 20} if is_aligned else {})


def _content(raster: Raster) -> str:
    names = f" ({listing(raster.bands)})" if any(raster.bands) else ""
    return f"{len(raster.bands)} bands{names} in {raster.units or 'unknown units'}"


def require_same_grid(raster: Raster, reference: Raster) -> None:
    if not raster.grid.matches(reference.grid):
        raise InputError(
            f"{raster.name}: is on another grid ({raster.grid}) than {reference.name} ({reference.grid}); "
            "use `orthorectify --like` or `align --ref`"
        )


def files_of(*rasters: Raster) -> list[Location]:
    """What an output must not replace: the images, their sidecars, and the parts of a mosaic."""
    return [file for raster in rasters for file in (raster.source, *raster.dataset.files)]
