"""Bilinear sampling by OpenCV, which is several times as fast as the compiled loop where few values are missing."""

import math

import cv2
import numpy as np

from matcli.imaging.warping import Sampler

_OPENCV_TYPES = (np.uint8, np.uint16, np.int16, np.float32)
_MAX_SIDE = 32_000  # OpenCV counts pixels in 16 bits.
_OUTSIDE = -9


class RemapSampler(Sampler):
    """A `Sampler` that gives the same results, up to rounding, and leaves plain bilinear interpolation to OpenCV."""

    def _interpolate(
        self, source: np.ndarray, positions: np.ndarray, shift: tuple[float, float], result: np.ndarray
    ) -> int:
        is_plain = self.method == "bilinear" and self.filter_scales == (1, 1)
        has_usual_types = source.dtype in _OPENCV_TYPES and self.dtype in _OPENCV_TYPES
        if not (is_plain and has_usual_types and max(*source.shape, *result.shape) < _MAX_SIDE):
            return super()._interpolate(source, positions, shift, result)
        columns, rows = positions + np.array(shift, np.float32)[:, None, None]
        is_missing = np.isnan(source) if source.dtype.kind == "f" else np.zeros((), bool)
        if not math.isnan(self.nodata):
            is_missing = is_missing | (source == self.nodata)
        _, height, width = source.shape
        is_inside = columns.min() >= 0 and rows.min() >= 0 and columns.max() <= width - 1 and rows.max() <= height - 1
        may_give_fill = source.min() <= self.fill <= source.max()
        if is_inside and source.dtype == self.dtype and not (may_give_fill or is_missing.any()):
            for band, plane in zip(source, result, strict=True):
                cv2.remap(band, columns, rows, cv2.INTER_LINEAR, plane, cv2.BORDER_REPLICATE)
            return columns.size
        is_valid = ~np.broadcast_to(is_missing, source.shape)
        return self._interpolate_among_gaps(source, is_valid, columns, rows, result)

    def _interpolate_among_gaps(
        self, source: np.ndarray, is_valid: np.ndarray, columns: np.ndarray, rows: np.ndarray, result: np.ndarray
    ) -> int:
        """Fill `result` with weighted means of the valid values, and return the number of its valid pixels."""
        columns, rows = (np.fmax(axis, _OUTSIDE) for axis in (columns, rows))  # This also replaces NaN.
        nearest = np.floor(columns + 0.5), np.floor(rows + 0.5)
        has_any = np.zeros(columns.shape, bool)
        for number, (band, valid, plane) in enumerate(zip(source, is_valid, result, strict=True)):
            if not number or not np.array_equal(valid, is_valid[number - 1]):  # Bands mostly share their gaps.
                has_value = cv2.remap(valid.view(np.uint8), *nearest, cv2.INTER_NEAREST).view(bool)
                weights = np.maximum(cv2.remap(valid.astype(np.float32), columns, rows, cv2.INTER_LINEAR), 1e-6)
                has_any |= has_value
            values = cv2.remap(np.where(valid, band, np.float32(0)), columns, rows, cv2.INTER_LINEAR)
            np.divide(values, weights, out=values)
            plane.fill(self.fill)
            np.copyto(plane, self._stored(values), "unsafe", has_value)
        return int(np.count_nonzero(has_any))

    def _stored(self, values: np.ndarray) -> np.ndarray:
        """Return the values to store. For an integer type they are rounded, and kept off the nodata value."""
        if self.dtype.kind == "f":
            return values
        rounded = np.floor(values + 0.5)
        if (is_fill := rounded == self.fill).any():
            limits = np.iinfo(self.dtype)
            goes_up = ((values >= self.fill) | (self.fill == limits.min)) & (self.fill < limits.max)
            rounded += is_fill * np.where(goes_up, np.float32(1), np.float32(-1))
        return rounded
