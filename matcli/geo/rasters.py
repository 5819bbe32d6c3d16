"""The one reader of rasters. It decides what a pixel's value is and whether it is valid, for every stage.

    with open_raster("ortho.tif") as raster:
        pixels = raster.read_float(Window(top=0, left=0, height=512, width=512))  # bands x 512 x 512

A pixel's *stored number* is what the file holds. Its *value* is that number times the band's scale, plus the band's
offset, such as a reflectance of 0.25 that is stored as 2500. Most stages want values, and call `Raster.read_float`.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.io import DatasetReader

from matcli.errors import InputError, first_line
from matcli.geo.gdal_datasets import (
    check_usable,
    gdal_name,
    horizontal_crs,
    is_rasterio_error,
    open_dataset,
    open_quietly,
    source_files,
)
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.raster_handles import Handles
from matcli.geo.raster_pixels import StoredPixels
from matcli.io.bands import RGB, match_bands
from matcli.io.exif import orientation_of
from matcli.io.kinds import kind_of, may_be_raster
from matcli.io.locations import Location, display_name, is_plain_file, is_virtual
from matcli.io.metadata import FileMeta, RasterMeta
from matcli.io.orientation import UPRIGHT, upright
from matcli.io.protection import note_read
from matcli.io.streams import seekable
from matcli.tiles import TILE, Shape, Window

DESCRIPTION_TAG = "MATCLI"  # The GeoTIFF tag that holds a file's `RasterMeta` as JSON.
SIMULATED_TAG = "MATCLI_SIMULATED"

_UNITS_OF_STORED_NUMBERS = ("DN", "8-bit")  # These say nothing about a value once a scale is applied.
_GRID_TOLERANCE = 0.01  # In pixels.


@dataclass(frozen=True)
class Grid:
    """Where a raster's pixels lie on the ground.

    Attributes:
        shape: The height and width in pixels.
        transform: Maps a pixel corner's (column, row) to (x, y) in the CRS. It is the identity off any map.
        crs: The horizontal coordinate system. A photo or a raw satellite image has none.
    """

    shape: Shape
    transform: Affine
    crs: CRS | None

    def matches(self, other: Grid) -> bool:
        """Return whether both grids have the same pixels, to within a hundredth of a pixel."""
        if self.shape != other.shape or self.crs != other.crs:
            return False
        height, width = self.shape
        return all(
            math.dist(~self.transform @ (other.transform @ corner), corner) < _GRID_TOLERANCE
            for corner in [(0, 0), (width, 0), (0, height)]
        )

    def __str__(self) -> str:
        size = f"{self.shape[1]} x {self.shape[0]}"
        if not self.crs:
            return f"{size}, no CRS"
        step, _, left, _, _, top = self.transform[:6]
        return f"{size} cells of {step:g} from ({left:.10g}, {top:.10g}) in {self.crs.to_string()[:30]}"


class Raster:
    """An open raster, which any number of threads may read by window. Get one from `open_raster`.

    It presents the image upright, without its alpha band, and with a palette's colours in place of its indices.
    A raster that is opened `as_classes` holds class ids or class colours: it keeps a palette's indices, and has no
    scale and no implied nodata.

    Attributes:
        source: The input as the user gave it.
        path: Where its content is. For a pipe, that is a temporary file.
        name: What messages call it.
        is_piped: Whether `source` is anything other than a plain file.
        dataset: rasterio's dataset, for metadata only. Read pixels with the methods of this class.
        files: Every file that it is read from, including sidecars and the parts of a mosaic.
        meta: The description that matcli wrote into it, which is empty for another program's file.
        grid: Its size and its place on the ground.
        is_striped: Whether it is stored in full-width strips that are wider than a tile.
        bands: The name of each band, which is empty for a band without one.
        has_own_names: Whether those names were given on purpose, and are not just a writer's default colour tags.
        stored_order: The index of each of `bands` among the file's bands other than alpha.
        dtype: The type of the stored numbers.
        scales: Each band's scale.
        offsets: Each band's offset.
        nodata: The stored number that marks a missing value in what `read` returns, or NaN if no number does.
        declared_nodata: The nodata value that the file states for its first band, or NaN.
        palette: The colour table as entries x RGBA uint8, if the file has one.
        orientation: The EXIF orientation by which it was turned upright on opening.
    """

    def __init__(
        self, path: Path, source: Location, as_classes: bool = False, name: str = "", has_one_reader: bool = False
    ) -> None:
        self.source = source
        self.path = path
        self.name = name or display_name(source)
        self.is_piped = not is_plain_file(source)
        self._decoded: np.ndarray | None = None  # All the pixels, for a photo that cannot be read by window.
        self._hidden: list[Callable[[Window], np.ndarray]] = []

        self.dataset = dataset = self._open_or_decode()
        check_usable(dataset, self.name)
        self.files = source_files(dataset)
        note_read(self.files)
        self.meta = _read_description(dataset, self.name)
        self.grid = Grid(dataset.shape, dataset.transform, horizontal_crs(dataset))
        block_width = dataset.block_shapes[0][1]
        self.is_striped = block_width == dataset.width and dataset.width > TILE

        as_classes = as_classes or "classes" in self.meta
        self._handles = Handles(self._open, dataset.driver, self.is_striped, has_one_reader)
        # matcli's own files declare their nodata, so only those of other programs may hide fill values.
        self._stored = stored = StoredPixels(dataset, self._handles, self.name, as_classes, may_have_fill=not self.meta)
        self.bands = stored.bands
        self.has_own_names = stored.has_own_names
        self.stored_order = list(range(len(self.bands)))
        self.dtype = stored.dtype
        self.palette = stored.palette
        self.nodata = stored.nodata
        self.declared_nodata = stored.declared_nodata
        self.scales = np.array(dataset.scales)[np.array(stored.numbers) - 1]
        self.offsets = np.array(dataset.offsets)[np.array(stored.numbers) - 1]

        self.orientation = UPRIGHT
        if self.is_photo and not is_virtual(source):
            self._turn_upright()
        became_rgb = len(self.scales) != len(self.bands)  # As a palette or a grey JPEG does.
        if as_classes or became_rgb:
            self.ignore_scale()

    def read(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return the stored numbers as bands x height x width. `window` lies inside the image; `bands` count from 0.

        They have the file's own type, in which a missing one is `nodata`. If the window has missing pixels that
        `nodata` cannot mark, they are floats instead, with NaN for those.
        """
        chosen = self.stored_order if bands is None else [self.stored_order[band] for band in bands]
        if self._decoded is None:
            pixels = self._stored.read(window, chosen)
        else:
            rows, columns = window.slices()
            pixels = np.ascontiguousarray(self._decoded[:, rows, columns][chosen])
        for is_hidden in self._hidden:
            if (hidden := is_hidden(window)).any():
                if math.isnan(self.nodata) and pixels.dtype.kind != "f":
                    pixels = pixels.astype(np.result_type(pixels, np.float32))
                np.copyto(pixels, np.array(self.nodata).astype(pixels.dtype), where=hidden)
        return pixels

    def read_float(self, window: Window, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return the values as float32 bands x height x width, with NaN for nodata and beyond the image's edges."""
        inside = window.clipped(self.grid.shape)
        if inside != window:
            padded = np.full((len(bands or self.bands), *window.shape), np.nan, np.float32)
            if inside.area:
                rows, columns = inside.slices(window)
                padded[:, rows, columns] = self.read_float(inside, bands)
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
        """Return the values as bands x height x width, and the number besides NaN that marks a missing one.

        Unlike `read_float`, this keeps the file's own type unless there is a scale or an offset to apply.
        """
        if self.is_scaled:
            return self.read_float(window, bands), math.nan
        return self.read(window, bands), self.nodata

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
        """The units of its values, such as `DN`, `8-bit` or `reflectance`, or None if they are unknown."""
        units = self.meta.get("units") or ("8-bit" if self.dtype == np.uint8 else None)
        if units in _UNITS_OF_STORED_NUMBERS and (self.scales != 1).any():
            return None
        return units

    @property
    def level(self) -> str | None:
        """Whether `radiance-calib` gave it surface or top-of-atmosphere values, if it says so."""
        return self.meta.get("calibration", {}).get("level")

    @property
    def is_complete(self) -> bool:
        """Whether every pixel is sure to be valid, because the file has no way to mark a value as missing."""
        has_transparency = self._decoded is not None and self._decoded.dtype != self.dtype  # It became floats for NaN.
        return self._stored.is_complete and not has_transparency and not self._hidden

    @property
    def decoded_bytes(self) -> int:
        """The memory taken by a photo that had to be decoded whole. It is 0 for a raster that is read by window."""
        return 0 if self._decoded is None else self._decoded.nbytes

    def bands_like(self, wanted: Sequence[str]) -> list[int] | None:
        """Return the index in `bands` of each band that `wanted` names, or None if they cannot be matched.

        Imagery under GDAL's default tags for four bands (red, green, blue and alpha) may really be in any order. Such
        tags are not reason enough to reorder it.
        """
        order = match_bands(self.bands, wanted)
        has_default_tags = not self.has_own_names and self.dataset.colorinterp[-1].name == "alpha"
        is_doubtful = has_default_tags and len(self.bands) == len(wanted) == self.dataset.count == 4
        if order and is_doubtful and order != sorted(order):
            return None
        return order

    def select_bands(self, order: list[int]) -> None:
        """Present only these bands from here on, in this order. They count from 0."""
        self.bands = [self.bands[band] for band in order]
        self.stored_order = [self.stored_order[band] for band in order]
        self.scales = self.scales[order]
        self.offsets = self.offsets[order]

    def hide(self, is_hidden: Callable[[Window], np.ndarray]) -> None:
        """From here on, read as missing the pixels of a window for which `is_hidden` gives True."""
        self._hidden.append(is_hidden)

    def assume_nodata(self, nodata: float) -> None:
        """From here on, take this stored number as missing, in a file that does not say so itself."""
        self.nodata = self._stored.nodata = nodata

    def ignore_scale(self) -> None:
        """Take the stored numbers as the values from here on."""
        self.scales = np.ones(len(self.bands))
        self.offsets = np.zeros(len(self.bands))

    def turn(self, orientation: int) -> None:
        """Turn or flip an image that is on no map, as that EXIF orientation says. This reads all of it into memory."""
        whole = self.read(Window(0, 0, *self.grid.shape))
        self._hold_in_memory(upright(whole, orientation, (1, 2)))

    def close(self) -> None:
        """Close the file. No thread may be reading."""
        self._handles.close()
        self.dataset.close()

    def _open(self) -> DatasetReader:
        return open_dataset(gdal_name(self.source, self.path), self.name)

    def _open_or_decode(self) -> DatasetReader:
        """Open the dataset. A photo that GDAL has no driver for, such as HEIC, is decoded and gets an empty dataset."""
        try:
            return self._open()
        except InputError:
            if kind_of(self.path) != "photo" or may_be_raster(self.path):
                raise
        self._decoded = _decode_photo(self.path)
        _, height, width = self._decoded.shape
        return open_quietly("", "w+", "MEM", width, height, 3, dtype="uint8")

    def _turn_upright(self) -> None:
        """Apply a photo's EXIF orientation.

        GDAL knows nothing of EXIF orientation, colour profiles or CMYK, so a JPEG goes through the photo reader.
        """
        driver = self.dataset.driver
        if driver in ("JPEG", "GTiff", "PNG", "WEBP") and not self.meta:
            self.orientation = orientation_of(self.path, driver == "GTiff")
        if driver in ("JPEG", "MEM"):
            self._hold_in_memory(_decode_photo(self.path) if self._decoded is None else self._decoded)
            self.bands = list(RGB)
            self.stored_order = [0, 1, 2]
        elif self.orientation != UPRIGHT:
            self.turn(self.orientation)

    def _hold_in_memory(self, pixels: np.ndarray) -> None:
        """Serve all further reads from `pixels`, bands x height x width, in place of the file."""
        self._decoded = pixels
        self.grid = Grid(pixels.shape[1:], Affine.identity(), None)


def _decode_photo(path: Path) -> np.ndarray:
    """Return an upright sRGB photo as 3 x height x width uint8, or as float32 with NaN if it has transparency."""
    from matcli.io.photos import read_with_alpha

    pixels, alpha = read_with_alpha(path)
    if pixels.dtype != np.uint8:
        pixels = (pixels >> 8).astype(np.uint8)
    if alpha is not None:
        pixels = np.where(alpha[..., None] > 0, pixels, np.float32("nan"))
    return np.moveaxis(pixels, 2, 0)


def _read_description(dataset: DatasetReader, name: str) -> RasterMeta:
    try:
        return cast(RasterMeta, dict(json.loads(dataset.tags().get(DESCRIPTION_TAG, "{}"))))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: its {DESCRIPTION_TAG} tag is damaged; make the file again") from error


@contextmanager
def open_raster(
    source: Location, spooled: Path | None = None, as_classes: bool = False, name: str = ""
) -> Iterator[Raster]:
    """Open a raster for the length of a `with` block.

    Args:
        source: A file, a pipe, `-` for standard input, or a GDAL name such as `/vsizip/a.zip/a.tif`.
        spooled: Where the caller has already put the contents of a pipe, which can be read only once.
        as_classes: Whether the raster holds class ids or class colours, and not imagery.
        name: What messages call it, if not `source`.
    """
    content = source if spooled is None or is_virtual(source) else spooled
    with gdal_settings(), seekable(content) as path:
        try:
            raster = Raster(path, source, as_classes, name)
        except Exception as error:  # A file with a damaged header may open, and fail when its bands are looked at.
            if not is_rasterio_error(error):
                raise
            cause = first_line(error)
            raise InputError(f"{name or display_name(source)}: is damaged ({cause}); copy it again") from error
        try:
            yield raster
        finally:
            raster.close()


def knows_band_scales(meta: FileMeta) -> bool:
    """Return whether a stored model or histogram applied band scales. Before 0.3.0 they used the stored numbers."""
    return meta.get("version") not in ("0.1.0", "0.2.0")
