"""Rasters of segment (superpixel) ids, and the histogram files that belong to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.arrays import read_arrays, write_arrays
from matcli.io.metadata import HistogramBins, HistogramMeta
from matcli.tiles import Window

MAX_SEGMENTS = 50_000_000
HISTOGRAMS = "angular-histograms"  # The `kind` in the description of a histogram file.


def read_ids(raster: Raster, window: Window) -> np.ndarray:
    """Return a window's segment ids as height x width uint32, with 0 for nodata."""
    if len(raster.bands) != 1 or raster.dtype.kind not in "iu":
        raise InputError(f"{raster.name}: is not one band of integer ids; give the output of `matcli superpixel`")
    ids = raster.read(window, [0])[0]
    if raster.nodata != 0 or ids.dtype.kind == "f":
        ids = np.where((ids == raster.nodata) | np.isnan(ids), 0, ids)
    if ids.min() < 0 or ids.max() > MAX_SEGMENTS:
        raise InputError(f"{raster.name}: has ids outside 0 to {MAX_SEGMENTS:,}; number the segments from 1")
    return ids.astype(np.uint32, copy=False)


def tile_checksum(ids: np.ndarray, window: Window) -> int:
    """Return a checksum of the height x width `ids` that lie in `window`, for `ids_fingerprint`.

    It is the sum, modulo 2**64, of each id times a pseudo-random weight for its row and another for its column.
    """

    def weights(start: int, stop: int, salt: int) -> np.ndarray:
        mixed = np.arange(start + 1, stop + 1, dtype=np.uint64) * np.uint64(salt)
        return (mixed ^ mixed >> 29) * np.uint64(salt) | 1

    by_row = np.einsum("rc,c->r", ids, weights(window.left, window.right, 0x9E3779B97F4A7C15))
    return int((by_row * weights(window.top, window.bottom, 0xBF58476D1CE4E5B9)).sum())


def ids_fingerprint(checksums: Iterable[int]) -> str:
    """Join the checksums of all tiles into a fingerprint, which does not depend on how the ids are stored or tiled."""
    return f"{sum(checksums) % 2**64:016x}"


@dataclass(frozen=True)
class HistogramFile:
    """The angular histograms of a scene's segments, as `anghist` writes them. The fields name the file's arrays.

    Attributes:
        hist: (segments + 1) x bins float32, indexed by segment id. The coarse bins come before the fine ones, and each
            is divided by `count`.
        count: Each segment's number of valid observations.
        coarse_edges: The edges of the coarse bins, in the units of the views.
        fine_edges: The edges of the fine bins.
        meta: The file's description.
    """

    hist: np.ndarray
    count: np.ndarray
    coarse_edges: np.ndarray
    fine_edges: np.ndarray
    meta: HistogramMeta

    @property
    def bins(self) -> HistogramBins:
        """The bins' edges, and the units and the bands of the values that were counted."""
        return {
            "coarse_edges": self.coarse_edges.tolist(),
            "fine_edges": self.fine_edges.tolist(),
            "units": self.meta.get("units"),
            "bands": self.meta.get("bands", []),
        }


_ARRAYS = ("hist", "count", "coarse_edges", "fine_edges")


def write_histograms(path: Path, file: HistogramFile) -> None:
    """Write angular histograms as an .npz file."""
    write_arrays(path, {key: getattr(file, key) for key in _ARRAYS}, file.meta)


def read_histograms(path: Path, name: str) -> HistogramFile:
    """Read and check a file of angular histograms. Messages call it `name`."""
    arrays, meta = read_arrays(path, name)
    if not all(key in arrays for key in _ARRAYS):
        raise InputError(f"{name}: is not a file of angular histograms; make one with `matcli anghist`")
    hist, count, coarse, fine = (arrays[key] for key in _ARRAYS)
    if hist.shape != (count.size, coarse.size + fine.size - 2):
        raise InputError(f"{name}: its histograms do not fit its edges and counts; make it again")
    return HistogramFile(hist, count, coarse, fine, cast(HistogramMeta, meta))
