"""A GDAL dataset's stored numbers, with every way of marking a missing pixel brought to one form.

A file may mark them by a nodata value, an alpha band, a mask band, a transparent palette entry, or a customary fill
value such as -9999 that it does not declare. They all come out as one nodata value or as NaN.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from matcli.errors import InputError, first_line
from matcli.geo.raster_bands import alpha_bands, band_names
from matcli.geo.raster_handles import Handles
from matcli.io.bands import RGB, common_name
from matcli.tiles import Window

# Tools write these for missing values and often do not say so. No measurement is exactly one of them.
_FILL_VALUES = (-9999, -32767, -32768, -99999, -999999)
_HUGE = 1e30  # Beyond this lie infinity, the lowest and the highest float, and netCDF's default fill.


class StoredPixels:
    """The bands of a dataset other than alpha. In what `read` returns, a missing value is `nodata` or NaN.

    With `as_classes` the bands hold class ids or class colours: a palette's indices are kept, alpha is always alpha,
    and no value is missing unless the file says so. With `may_have_fill`, customary fill values count as missing.

    `numbers` are the bands' numbers in the file, from 1. `shows_palette` says whether a palette's indices are read as
    red, green and blue. The other attributes are described at `Raster`.
    """

    def __init__(
        self, dataset: DatasetReader, handles: Handles, name: str, as_classes: bool, may_have_fill: bool
    ) -> None:
        self._handles = handles
        self._name = name
        self._dtypes = dataset.dtypes
        self._alphas = alpha_bands(dataset, lambda number, window: self._read_bands([number], window), as_classes)
        flags = dataset.mask_flag_enums[0]
        self._has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        self.numbers = [number for number in dataset.indexes if number not in self._alphas]
        self.bands, self.has_own_names = band_names(dataset, self.numbers)
        self.dtype = np.result_type(*{self._dtypes[number - 1] for number in self.numbers})
        self.palette = _palette(dataset) if len(self.numbers) == 1 else None
        self.shows_palette = self.palette is not None and not as_classes

        self._band_nodata = _declared_nodata(dataset, self.numbers, self.dtype)
        self.declared_nodata = float(self._band_nodata[0])
        # In a picture, pure red has no green or blue, so only a pixel with nodata in all its bands is missing.
        self._needs_all_bands = self._is_colour_picture() and not np.isnan(self._band_nodata).any()
        self._nodata_differs = not np.array_equal(self._band_nodata[1:], self._band_nodata[:-1], equal_nan=True)
        if self._needs_all_bands or self._nodata_differs or self.shows_palette:
            self.nodata = math.nan  # No single number tells that a value is missing.
        elif math.isnan(self.declared_nodata) and not as_classes:
            self.nodata = _implied_nodata(dataset, self.dtype)
        else:
            self.nodata = self.declared_nodata
        self._may_have_fill = may_have_fill and (self.dtype.kind == "f" or not math.isnan(self.nodata))
        if self.shows_palette:
            self.bands = list(RGB)
            self.dtype = np.dtype(np.uint8)
            self.declared_nodata = math.nan

    def _is_colour_picture(self) -> bool:
        """Return whether the bands are unsigned red, green and blue, or any three or four bands of 8 bits."""
        is_rgb = sorted(map(common_name, self.bands)) == sorted(RGB)
        return self.dtype.kind == "u" and (is_rgb or (self.dtype == np.uint8 and len(self.bands) in (3, 4)))

    @property
    def is_complete(self) -> bool:
        """Whether the file has no way to mark a value as missing."""
        has_transparent_entry = self.palette is not None and not self.palette[:, 3].all()
        is_masked = self._has_mask or self._alphas or has_transparent_entry or not np.isnan(self._band_nodata).all()
        return self.dtype.kind != "f" and math.isnan(self.nodata) and not is_masked

    def read(self, window: Window, bands: list[int]) -> np.ndarray:
        """Return bands x height x width in `dtype`, or as floats if there are missing pixels that need NaN.

        `bands` are indices into `self.bands`.
        """
        pixels, missing = self._read_with_missing(window, bands)
        if self._alphas:
            missing = missing | (self._read_bands(self._alphas, window) == 0).any(0)
        if self._has_mask:
            with self._reading() as handle:
                missing = missing | (handle.read_masks(1, window=_bounds(window)) == 0)
        return np.where(missing, np.float32("nan"), pixels) if missing.any() else pixels

    def _read_with_missing(self, window: Window, bands: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the bands, and where their own values mark them as missing in a way that `nodata` does not.

        The second array is boolean, and broadcasts against the first.
        """
        if self.shows_palette and self.palette is not None:
            [indices] = self._read_bands(self.numbers, window)
            colours = self.palette.T.take(indices, axis=1, mode="clip")
            return colours[bands], (colours[3] == 0) | (indices == self._band_nodata[0])
        if self._needs_all_bands:
            pixels = self._read_bands(self.numbers, window)
            return pixels[bands], (pixels == self._band_nodata.astype(pixels.dtype)[:, None, None]).all(0)
        pixels = self._read_bands([self.numbers[band] for band in bands], window)
        missing = pixels == self._band_nodata[bands, None, None] if self._nodata_differs else np.zeros((), bool)
        if self._may_have_fill:
            _replace_fill_values(pixels, self.nodata)
        return pixels, missing

    def _read_bands(self, numbers: list[int], window: Window) -> np.ndarray:
        """Return the bands with these numbers (from 1) as the file holds them, bands x height x width."""
        with self._reading() as handle:
            if len(set(self._dtypes)) == 1:
                return handle.read(numbers, window=_bounds(window))
            bands = [handle.read(number, window=_bounds(window)) for number in numbers]  # A VRT may mix types.
            return np.stack(bands, dtype=np.result_type(*set(self._dtypes)))

    @contextmanager
    def _reading(self) -> Iterator[DatasetReader]:
        """Yield a handle for this thread, and turn a failed read into InputError."""
        try:
            with self._handles.borrowed() as handle:
                yield handle
        except RasterioError as error:
            cause = first_line(error.__cause__ or error)[:120]
            raise InputError(f"{self._name}: is cut off or damaged ({cause}); copy it again") from error


def _bounds(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return a window in rasterio's form: its range of rows, and its range of columns."""
    return (window.top, window.bottom), (window.left, window.right)


def _palette(dataset: DatasetReader) -> np.ndarray | None:
    """Return the colour table as entries x RGBA, if the first band has one."""
    with suppress(ValueError):  # The band is tagged as a palette, and has none.
        if dataset.colorinterp[0] == ColorInterp.palette:
            return np.array(list(dataset.colormap(1).values()), np.uint8)
    return None


def _declared_nodata(dataset: DatasetReader, numbers: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Return each band's nodata value at the precision of its pixels, with NaN where it declares none."""
    declared = [math.nan if value is None else value for value in dataset.nodatavals]
    with np.errstate(over="ignore"):
        return np.array([declared[number - 1] for number in numbers], np.float32 if dtype == np.float32 else float)


def _implied_nodata(dataset: DatasetReader, dtype: np.dtype) -> float:
    """Return the value that marks missing pixels in a raster that declares none, or NaN if there is no such value."""
    if dtype.kind == "f" or dtype.itemsize == 1:
        return math.nan
    if dataset.tags(ns="RPC") or dataset.tags(ns="IMD"):
        return 0.0  # Satellite vendors pad with 0 and do not say so.
    return float(np.iinfo(dtype).min) if dtype.kind == "i" else math.nan


def _replace_fill_values(pixels: np.ndarray, nodata: float) -> None:
    """Set the customary fill values in float or signed `pixels` to NaN or to `nodata`, in place."""
    if pixels.dtype.kind == "f":
        with np.errstate(over="ignore"):  # Half floats do not reach the larger fill values.
            if _has_extremes(pixels):
                np.copyto(pixels, np.nan, where=_equals_any(pixels, _FILL_VALUES) | (np.abs(pixels) >= _HUGE))
    elif pixels.dtype.kind == "i" and pixels.itemsize > 1 and pixels.min() <= max(_FILL_VALUES):
        lowest = np.iinfo(pixels.dtype).min
        fills = {lowest, *(value for value in _FILL_VALUES if value >= lowest)}
        np.copyto(pixels, int(nodata), where=_equals_any(pixels, fills))


def _has_extremes(pixels: np.ndarray) -> bool:
    """Return whether any float is low or high enough to be a fill value, in as few passes as possible."""
    # Ordered as unsigned integers, the last float is the lowest negative one, or the highest if none is negative.
    last = pixels.view(f"u{pixels.itemsize}").max().view(pixels.dtype)
    if not np.signbit(last) and last < _HUGE:
        return False
    lowest = np.fmin.reduce(pixels, None) if np.signbit(last) and np.isnan(last) else last
    return bool(lowest <= max(_FILL_VALUES) or np.fmax.reduce(pixels, None) >= _HUGE)


def _equals_any(pixels: np.ndarray, values: Iterable[int]) -> np.ndarray:
    found = np.zeros(pixels.shape, bool)
    for value in values:
        found |= pixels == value
    return found
