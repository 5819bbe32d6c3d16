"""Pan-sharpening: adding to each band its share of the detail that only the panchromatic image resolves."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from matcli.geo.stored_numbers import keep_off_nodata
from matcli.imaging.rescaling import Span, enlarged, reduced
from matcli.threads import ordered_map
from matcli.tiles import Shape, Window, tiles

_SAMPLE_TILE = (256, 256)
_SAMPLED_PIXELS = 100_000  # Coarse ones. The gains are fitted on about this many.
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples put tiles in an order of which any first part is spread evenly.
_OPENCV_TYPES = {
    **{"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "uint32": cv2.CV_32U, "uint64": cv2.CV_64U},
    **{"int8": cv2.CV_8S, "int16": cv2.CV_16S, "int32": cv2.CV_32S, "int64": cv2.CV_64S},
    **{"float16": cv2.CV_16F, "float32": cv2.CV_32F, "float64": cv2.CV_64F},
}


@dataclass(frozen=True)
class Pair:
    """A multispectral image and a finer panchromatic one, on grids whose axes are parallel.

    Attributes:
        read_bands: Returns any window of the multispectral image, as float32 bands x height x width with NaN for gaps.
        read_pan: The same for the panchromatic image, as height x width.
        shape: The panchromatic image's height and width.
        origin: The row and the column at which its top left corner lies, from that of the multispectral image.
        step: The height and the width of its pixels, in multispectral pixels.
    """

    read_bands: Callable[[Window], np.ndarray]
    read_pan: Callable[[Window], np.ndarray]
    shape: Shape
    origin: tuple[float, float]
    step: tuple[float, float]


@dataclass(frozen=True)
class Gains:
    """How each band follows the panchromatic image.

    Attributes:
        slopes: How much the band changes for one unit of change in the panchromatic image.
        correlations: How well the detail of the two agrees, from -1 to 1.
    """

    slopes: np.ndarray
    correlations: np.ndarray


class _Tile:
    """What a window of the result is computed from: the bands and the reduced pan with a margin, and the pan."""

    def __init__(self, pair: Pair, window: Window) -> None:
        self.rows = rows = Span.of(range(window.top, window.bottom), pair.origin[0], pair.step[0])
        self.columns = columns = Span.of(range(window.left, window.right), pair.origin[1], pair.step[1])
        self.bands = pair.read_bands(_window_of(rows.coarse, columns.coarse))
        with_margin = _window_of(rows.fine, columns.fine)
        pan = pair.read_pan(with_margin)
        self.coarse_pan = reduced(pan, rows, columns)
        self.pan = pan[window.slices(with_margin)]


def _window_of(rows: range, columns: range) -> Window:
    return Window(rows.start, columns.start, len(rows), len(columns))


def fit_gains(pair: Pair) -> Gains | None:
    """Regress each band's detail on the panchromatic image's, in tiles from all over the scene.

    Returns None if the two images have no valid pixel in common.
    """
    windows = list(tiles(pair.shape, _SAMPLE_TILE))
    shuffled = (windows[index] for index in np.argsort(np.arange(len(windows)) * _GOLDEN_RATIO % 1))
    totals = None
    for sums in ordered_map(lambda window: _detail_sums(_Tile(pair, window)), shuffled):
        totals = sums if totals is None else totals + sums
        if totals[0].max() >= _SAMPLED_PIXELS:
            break
    if totals is None or not totals[0].any():
        return None
    _, products, pan_squares, band_squares = totals
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.where(pan_squares > 0, products / pan_squares, 0)
        correlations = np.nan_to_num(products / np.sqrt(pan_squares * band_squares))
    return Gains(slopes.astype(np.float32), correlations)


def _detail_sums(tile: _Tile) -> np.ndarray:
    """Return 4 x bands: the pixels valid in both images, and the details' sums of band x pan, pan² and band²."""
    pans = np.where(np.isnan(tile.bands), np.nan, tile.coarse_pan)
    bands = np.where(np.isnan(pans), np.nan, tile.bands)
    pan_detail = _detail(pans)
    band_detail = _detail(bands)
    terms = (~np.isnan(pans), band_detail * pan_detail, pan_detail**2, band_detail**2)
    return np.array([np.nansum(term, (1, 2), np.float64) for term in terms])


def _detail(planes: np.ndarray) -> np.ndarray:
    """Return the differences between neighbouring blocks of 2 x 2 pixels, down and across, as planes x 2 rows x n.

    Single pixels would give gains that are too low, since the bands are blurrier than a reduced panchromatic image,
    and never lie exactly on it.
    """
    pairs = planes[:, 1:] + planes[:, :-1]
    blocks = pairs[:, :, 1:] + pairs[:, :, :-1]
    corner = blocks[:, :-2, :-2]
    return np.concatenate([blocks[:, 2:, :-2] - corner, blocks[:, :-2, 2:] - corner], axis=1)


def sharpened(pair: Pair, gains: Gains, window: Window, dtype: np.dtype, fill: float) -> np.ndarray:
    """Return a window of the panchromatic grid as bands x height x width, with `fill` where either image has a gap.

    For an integer type the values are rounded and clamped, and kept off `fill`.
    """
    tile = _Tile(pair, window)
    pan_gaps = np.isnan(tile.pan)
    pan_has_gaps = pan_gaps.any()
    pixels = np.empty((len(tile.bands), *window.shape), dtype)
    for band, slope, result in zip(tile.bands, gains.slopes, pixels, strict=True):
        # This is enlarged(band) + slope * (pan - enlarged(coarse_pan)), with one enlargement in place of two.
        for rows, strip in enlarged(band - slope * tile.coarse_pan, tile.rows, tile.columns):
            # OpenCV adds, rounds and clamps in one pass.
            cv2.addWeighted(strip, 1, tile.pan[rows], float(slope), 0, result[rows], _OPENCV_TYPES[dtype.name])
        keep_off_nodata(result, fill)
        if pan_has_gaps:
            result[pan_gaps] = fill
        if (gaps := np.isnan(band)).any():
            result[gaps.take(tile.columns.nearest, 1).take(tile.rows.nearest, 0)] = fill
    return pixels
