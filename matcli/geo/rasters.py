"""The one reader of rasters. It decides what a pixel's value is and whether it is valid, for every stage."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS

from matcli.errors import InputError
from matcli.geo.gdal_datasets import check_usable, gdal_name, horizontal_crs, open_dataset, open_quietly, source_files
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.raster_handles import Handles
from matcli.geo.raster_pixels import StoredPixels
from matcli.io.bands import RGB, describe_bands, match_bands
from matcli.io.exif import orientation_of
from matcli.io.kinds import kind_of, may_be_raster
from matcli.io.locations import Location, display_name, is_plain_file, is_virtual
from matcli.io.metadata import FileMeta, RasterMeta
from matcli.io.orientation import UPRIGHT, turned
from matcli.io.protection import note_read
from matcli.io.streams import seekable
from matcli.tiles import TILE, Shape, Window

DESCRIPTION_TAG = "MATCLI"
SIMULATED_TAG = "MATCLI_SIMULATED"

_UNITS_OF_STORED_NUMBERS = ("DN", "8-bit")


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
    """An image without its alpha band, upright, and with a palette's colours in place of its indices.

    `read` gives the stored numbers, in which a missing one is `nodata` or NaN. `read_float` gives their values, with
    each band's scale and offset applied. A raster that is opened `as_classes` holds class ids or class colours: it
    keeps a palette's indices, and has no scale and no implied nodata.
    """

    def __init__(self, path: Path, source: Location, as_classes: bool = False) -> None:
        self.source = source
        self.path = path
        self.name = display_name(source)
        self.is_piped = not is_plain_file(source)
        self._decoded: np.ndarray | None = None  # All the pixels, for a photo that cannot be read by window.
        self.dataset = dataset = self._open_or_decode()  # For metadata; pixels come through `_handles`.
        check_usable(dataset, self.name)
        self.files = source_files(dataset)
        note_read(self.files)
        self.meta = _description(dataset, self.name)
        self.grid = Grid(dataset.shape, dataset.transform, horizontal_crs(dataset))
        self.is_striped = dataset.block_shapes[0][1] == dataset.width > TILE

        as_classes = as_classes or "classes" in self.meta
        self._handles = Handles(self._open, dataset.driver, self.is_striped)
        self._stored = stored = StoredPixels(dataset, self._handles, self.name, as_classes, not self.meta)
        self.bands, self.has_own_names = stored.bands, stored.has_own_names
        self.dtype, self.palette = stored.dtype, stored.palette
        self.nodata, self.declared_nodata = stored.nodata, stored.declared_nodata
        self.scales = np.array(dataset.scales)[np.array(stored.numbers) - 1]
        self.offsets = np.array(dataset.offsets)[np.array(stored.numbers) - 1]
        self.orientation = UPRIGHT
        self.stored_order = list(range(len(self.bands)))
        if self.is_photo and not is_virtual(source):
            self._turn_upright()
        if as_classes or len(self.scales) != len(self.bands):
            self.ignore_scale()

    def _open(self) -> Any:
        return open_dataset(gdal_name(self.source, self.path), self.name)

    def _open_or_decode(self) -> Any:
        """Open the dataset. A photo that GDAL has no driver for, such as HEIC, gets an empty one of its size."""
        try:
            return self._open()
        except InputError:
            if kind_of(self.path) != "photo" or may_be_raster(self.path):
                raise
        self._decoded = _photo_bands(self.path)
        _, height, width = self._decoded.shape
        return open_quietly("", "w+", "MEM", width, height, 3, dtype="uint8")

    def _turn_upright(self) -> None:
        """GDAL knows nothing of EXIF orientation, colour profiles or CMYK, so such a photo is decoded whole."""
        driver = self.dataset.driver
        if driver in ("JPEG", "GTiff", "PNG", "WEBP") and not self.meta:
            self.orientation = orientation_of(self.path, driver == "GTiff")
        if driver in ("JPEG", "MEM"):
            self._decoded = _photo_bands(self.path) if self._decoded is None else self._decoded
            self.grid = Grid(self._decoded.shape[1:], Affine.identity(), None)
            self.bands, self.stored_order = list(RGB), [0, 1, 2]
        elif self.orientation != UPRIGHT:
            self.turn(self.orientation)

    def turn(self, orientation: int) -> None:
        """Turn or flip an image that is on no map, as that EXIF orientation says."""
        self._decoded = turned(self.read(Window(0, 0, *self.grid.shape)), orientation, (1, 2))
        self.grid = Grid(self._decoded.shape[1:], Affine.identity(), None)

    def ignore_scale(self) -> None:
        """Take the stored numbers as the values."""
        self.scales = np.ones(len(self.bands))
        self.offsets = np.zeros(len(self.bands))

    def bands_like(self, wanted: Sequence[str]) -> list[int] | None:
        """Return which of its bands are the `wanted` ones, or None if they cannot be matched.

        Imagery under GDAL's default tags for four bands, red, green, blue and alpha, may really be in any order. Such
        tags are not reason enough to reorder it.
        """
        order = match_bands(self.bands, wanted)
        has_default_tags = not self.has_own_names and self.dataset.colorinterp[-1].name == "alpha"
        is_doubtful = has_default_tags and len(self.bands) == len(wanted) == self.dataset.count == 4
        return None if order and is_doubtful and order != sorted(order) else order

    def select_bands(self, order: list[int]) -> None:
        """Present only these bands, counted from 0, in this order."""
        self.bands = [self.bands[band] for band in order]
        self.stored_order = [self.stored_order[band] for band in order]
        self.scales, self.offsets = self.scales[order], self.offsets[order]

    @property
    def is_photo(self) -> bool:
        """Whether nothing places it on the ground: no map grid, RPCs or control points."""
        dataset = self.dataset
        return dataset.transform.is_identity and not dataset.tags(ns="RPC") and not dataset.gcps[0]

    @property
    def is_simulated(self) -> bool:
        """Whether it comes from `matcli example`. Every stage that resamples an image carries that tag along."""
        return SIMULATED_TAG in self.dataset.tags()

    @property
    def is_scaled(self) -> bool:
        """Whether its values differ from its stored numbers."""
        return bool((self.scales != 1).any() or self.offsets.any())

    @property
    def holds_digital_numbers(self) -> bool:
        """Whether its values are integers in the steps that the file stores, and not scaled to some other unit."""
        return self.dtype.kind in "iu" and bool((self.scales == 1).all())

    @property
    def units(self) -> str | None:
        """The units of its values, if they are known."""
        units = self.meta.get("units") or ("8-bit" if self.dtype == np.uint8 else None)
        return None if (self.scales != 1).any() and units in _UNITS_OF_STORED_NUMBERS else units

    @property
    def is_complete(self) -> bool:
        """Whether it has no way to mark a value as missing."""
        return self._stored.is_complete and (self._decoded is None or self._decoded.dtype == self.dtype)

    @property
    def decoded_bytes(self) -> int:
        """The memory that a photo takes, since it cannot be read by window."""
        return 0 if self._decoded is None else self._decoded.nbytes

    def read(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return the stored numbers as bands x height x width. `window` lies inside the image; `bands` count from 0.

        They have the file's own type, unless the window has missing pixels that `nodata` cannot mark. Then they are
        floats, with NaN for those.
        """
        chosen = self.stored_order if bands is None else [self.stored_order[band] for band in bands]
        if self._decoded is None:
            return self._stored.read(window, chosen)
        return np.ascontiguousarray(self._decoded[(slice(None), *window.slices())][chosen])

    def read_float(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return the values as float32 bands x height x width, with NaN for nodata and beyond the edges."""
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
        if self.is_scaled:
            chosen = slice(None) if bands is None else list(bands)
            pixels *= self.scales[chosen, None, None].astype(np.float32)
            pixels += self.offsets[chosen, None, None].astype(np.float32)
        return pixels

    def read_values(self, window: Window, bands: Sequence[int] | None = None) -> tuple[np.ndarray, float]:
        """Return the values, in the file's own type unless they are scaled, and the number for a missing one."""
        return (self.read_float(window, bands), math.nan) if self.is_scaled else (self.read(window, bands), self.nodata)

    def close(self) -> None:
        """Close the file. No thread may be reading."""
        self._handles.close()
        self.dataset.close()


def _photo_bands(path: Path) -> np.ndarray:
    from matcli.io.photos import read_with_alpha

    pixels, alpha = read_with_alpha(path)
    pixels = pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)
    return np.moveaxis(pixels if alpha is None else np.where(alpha[..., None] > 0, pixels, np.float32("nan")), 2, 0)


def _description(dataset: Any, name: str) -> RasterMeta:
    try:
        return cast(RasterMeta, dict(json.loads(dataset.tags().get(DESCRIPTION_TAG, "{}"))))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: its {DESCRIPTION_TAG} tag is damaged; make the file again") from error


@contextmanager
def open_raster(source: Location, spooled: Path | None = None, as_classes: bool = False) -> Iterator[Raster]:
    """Open a raster. `spooled` is where the caller has already put the contents of a pipe."""
    with gdal_settings(), seekable(source if spooled is None or is_virtual(source) else spooled) as path:
        raster = Raster(path, source, as_classes)
        try:
            yield raster
        finally:
            raster.close()


def open_views(stack: ExitStack, sources: Sequence[Location], applies_scale: bool = True) -> list[Raster]:
    """Open rasters that must agree in grid, bands and units. Each presents its bands in the order of the first."""
    first, *others = views = [stack.enter_context(open_raster(source)) for source in sources]
    if not applies_scale:
        for view in views:
            view.ignore_scale()
    for view in others:
        require_same_grid(view, first)
        order = view.bands_like(first.bands)
        are_integers = view.dtype.kind != "f" and first.dtype.kind != "f"
        is_stored_alike = not are_integers or view.holds_digital_numbers == first.holds_digital_numbers
        if order is None or len(view.bands) != len(first.bands) or view.units != first.units or not is_stored_alike:
            raise InputError(
                f"{view.name}: has {_content(view)}, but {first.name} has {_content(first)}; give like views"
            )
        view.select_bands(order)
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
    scale = " with a scale" if raster.is_scaled else ""
    return f"{describe_bands(raster.bands)} in {raster.units or 'unknown units'}{scale}"


def require_same_grid(raster: Raster, reference: Raster) -> None:
    if not raster.grid.matches(reference.grid):
        raise InputError(
            f"{raster.name}: is on another grid ({raster.grid}) than {reference.name} ({reference.grid}); "
            "use `orthorectify --like` or `align --ref`"
        )


def knows_band_scales(meta: FileMeta) -> bool:
    """Return whether a stored model or histogram applied band scales. Before 0.3.0 they used the stored numbers."""
    return meta.get("version") not in ("0.1.0", "0.2.0")
