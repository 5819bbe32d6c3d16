"""SLIC superpixels for any number of bands, stripe by stripe.

Seeds sit on a lattice of cells, and a pixel chooses among the seeds of the 3 x 3 cells around it. Each pass updates
all the seeds from the whole image, so the result does not depend on where the stripes are cut.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from matcli.imaging.slic.assignment import SPREAD, assign_pixels
from matcli.imaging.slic.connectivity import HALO_CELLS, connect, paint
from matcli.progress import track
from matcli.threads import ordered_map, thread_count
from matcli.tiles import Shape, Window

DEFAULT_SIZE = 125
DEFAULT_COMPACTNESS = 20.0

# From a first and a last row (not included) to rows x bands x width, with NaN for nodata.
RowReader = Callable[[int, int], np.ndarray]

_PASSES = 3
_SAMPLED_PIXELS = 1 << 16
_STRIPE_VALUES = 1 << 23
_STRIPE_PIXELS = 1 << 22


def slic(image: np.ndarray, size: float = DEFAULT_SIZE, compactness: float = DEFAULT_COMPACTNESS) -> np.ndarray:
    """Height x width (x bands) values to uint32 ids from 1; 0 where a band is NaN. `size` is the area in pixels."""
    rows = np.atleast_3d(image).transpose(0, 2, 1)
    shape = len(rows), rows.shape[2]
    sample = value_sample(rows, Window(0, 0, *shape), shape)
    stripes = slic_stripes(lambda top, bottom: rows[top:bottom], shape, sample, size, compactness)
    return np.concatenate([ids for _, ids in stripes])


def value_sample(rows: np.ndarray, window: Window, shape: Shape) -> np.ndarray:
    """Valid pixels x bands from the `rows` of a window, on a sparse lattice over the image of `shape`."""
    step = math.ceil(math.sqrt(math.prod(shape) / _SAMPLED_PIXELS))
    for part in (rows[-window.top % step :: step, :, -window.left % step :: step], rows):
        sample = part.transpose(0, 2, 1).reshape(-1, rows.shape[1])
        is_valid = np.isfinite(sample).all(1)
        if is_valid.any() or not is_valid.size:
            break  # Otherwise a sliver of data may lie between the lattice's lines.
    return sample[is_valid][:: 1 if part is not rows else step * step].astype(np.float32)


def _normalisation(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre for each band and one gain for all, so that bands keep their relative contrast."""
    if not len(sample):
        return np.zeros(sample.shape[1], np.float32), 1.0
    ordered = np.sort(sample.T.astype(np.float32, order="C"), axis=1).astype(np.float64)
    tail, centre = len(sample) // 200, ordered[:, len(sample) // 2]
    spreads = ordered[:, -1 - tail] - ordered[:, tail], ordered[:, -1] - ordered[:, 0], centre
    spread = next((length for values in spreads if (length := float(np.linalg.norm(values)))), 1.0)
    return centre.astype(np.float32), SPREAD * math.sqrt(3) / spread


@dataclass(frozen=True)
class _Lattice:
    rows: np.ndarray  # The cells' edges, in pixels.
    columns: np.ndarray

    @classmethod
    def over(cls, shape: Shape, size: float) -> "_Lattice":
        short, long = sorted(shape)
        across = min(max(round(short / math.sqrt(size)), 1), short)
        along = min(max(round(short * long / size / across), 1), long)
        counts = (across, along) if shape[0] <= shape[1] else (along, across)
        return cls(*(np.arange(count + 1) * extent // count for count, extent in zip(counts, shape, strict=True)))

    @property
    def shape(self) -> Shape:
        return len(self.rows) - 1, len(self.columns) - 1

    def stripes(self, pixels: float) -> list[range]:
        """Ranges of cell rows of about `pixels` each, in a number that the threads can share evenly."""
        count = thread_count() * math.ceil(self.rows[-1] * self.columns[-1] / pixels / thread_count())
        cuts = np.unique(np.arange(count + 1) * self.shape[0] // count).tolist()
        return [range(*pair) for pair in pairwise(cuts)]


def slic_stripes(
    read: RowReader, shape: Shape, sample: np.ndarray, size: float, compactness: float
) -> Iterator[tuple[Window, np.ndarray]]:
    """Full-width windows with their ids, top to bottom. `sample` comes from `value_sample`."""
    lattice, bands = _Lattice.over(shape, size), sample.shape[1]
    centre, gain = _normalisation(sample)
    cell_size = math.prod(shape) / math.prod(lattice.shape)
    scaling = centre, np.float32(gain), np.float32(compactness / math.sqrt(cell_size))
    # A seed is a row and a column, counted from its cell's corner, and then its bands: three at least.
    seeds = np.full((*lattice.shape, 2 + max(bands, 3)), np.nan, np.float32)
    codes = np.empty(shape, np.uint8)
    stripes = lattice.stripes(_STRIPE_VALUES / bands)
    stride = 2 if cell_size >= 36 else 1

    def assign(cells: range, number: int) -> np.ndarray:
        top, bottom = lattice.rows[[cells.start, cells.stop]]
        sums = np.zeros((len(cells) + 2, lattice.shape[1] + 2, seeds.shape[2] + 1))
        sampling = (stride, number % stride, (number + 1) // 2 % stride) if number < _PASSES else (1, 0, 0)
        edges, result = (lattice.rows, lattice.columns), codes[top : bottom if number == _PASSES else top]
        assign_pixels(read(top, bottom), cells.start, cells.stop, edges, seeds, scaling, sampling, sums, result)
        return sums

    for number in track(range(_PASSES + 1), "placing superpixels", _PASSES + 1):
        totals = np.zeros((lattice.shape[0] + 2, lattice.shape[1] + 2, seeds.shape[2] + 1))
        for cells, sums in zip(stripes, ordered_map(partial(assign, number=number), stripes), strict=True):
            totals[cells.start : cells.stop + 2] += sums
        members = totals[1:-1, 1:-1, -1:]
        np.divide(totals[1:-1, 1:-1, :-1], members, out=seeds, where=members > 0, casting="same_kind")
    yield from _connected(codes, lattice, seeds, int(cell_size) // 2)


def _connected(
    codes: np.ndarray, lattice: _Lattice, seeds: np.ndarray, least: int
) -> Iterator[tuple[Window, np.ndarray]]:
    def pieces(cells: range) -> tuple[np.ndarray, ...]:
        first, last = max(cells.start - HALO_CELLS, 0), min(cells.stop + HALO_CELLS, lattice.shape[0])
        return connect(codes, first, last, lattice.rows, lattice.columns, seeds, least)

    stripes, count, width = lattice.stripes(_STRIPE_PIXELS), 0, codes.shape[1]
    above = np.empty(0, np.uint32)
    for cells, found in zip(stripes, ordered_map(pieces, stripes, ahead=thread_count()), strict=True):
        start, top, bottom = lattice.rows[[max(cells.start - HALO_CELLS, 0), cells.start, cells.stop]].tolist()
        ids = np.empty((bottom - top, width), np.uint32)
        count = paint(found, top - start, above, count, ids)
        above = ids[-1].copy()
        yield Window(top, 0, bottom - top, width), ids
