"""How alike the photos behind two signatures are, once any slight crop between them is undone.

A crop is separable: it moves the top and bottom edges, and independently the left and right ones. So one picture is
resampled for each pair of vertical edges and the other for each pair of horizontal edges, and a single matrix product
then correlates every combination. Edges are shares of a side, counted inwards; negative ones lie outside the picture.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from matcli.imaging.signatures import COLOUR_SIDE, GREY_SIDE, colours_of, greys_of

_LAYOUT_FREQUENCIES = 8  # Along each side.
_COARSE_SIDE = 14
_FINE_SIDE = 28
# The edges that are tried: up to 15% of a side, and then finer steps around the best of those.
_COARSE_EDGES = 0.05 * np.array(list(product(range(-3, 4), repeat=2)))
_FINE_STEPS = 0.018 * np.array(list(product(range(-2, 3), repeat=2)))
_COARSE_MARGIN = 0.1  # Coarse pictures of a true pair correlate better than its fine ones by at least this much.
_COLOUR_PENALTY = 0.015  # For each step, of 255, by which the shares of red and blue differ.
_COLOUR_MARGIN = 0.15  # Colours are compared only this far from the edges, where both pictures have some.

_FREQUENCIES = np.arange(GREY_SIDE)
_DCT = np.cos(np.pi * _FREQUENCIES[:, None] * (_FREQUENCIES + 0.5) / GREY_SIDE).astype(np.float32)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


def layouts_of(signatures: np.ndarray) -> np.ndarray:
    """Return unit vectors, as photos x 64, that a slight crop hardly turns. They find the pairs worth comparing."""
    layout = _equalised(_band(greys_of(signatures), 1.5, 8), radius=8, floor=1)
    basis = _DCT[:_LAYOUT_FREQUENCIES] * _window(GREY_SIDE).T
    vectors = (basis @ layout @ basis.T).reshape(len(signatures), -1)
    return vectors / _lengths(vectors)[:, None]


def similarities(firsts: np.ndarray, seconds: np.ndarray, minimum: float) -> np.ndarray:
    """Return the similarity, up to 1, of each of the signatures `firsts` to its partner in `seconds`.

    It is the correlation of their fine detail, less a penalty for other colours. A pair that cannot reach `minimum`
    gets 0.
    """
    rough = _best_crop(_coarse_detail(firsts), _coarse_detail(seconds), _COARSE_EDGES, _COARSE_EDGES, _COARSE_SIDE)
    vertical = _COARSE_EDGES[rough.vertical]
    horizontal = _COARSE_EDGES[rough.horizontal]
    penalties = _COLOUR_PENALTY * _colour_differences(firsts, seconds, vertical, horizontal)
    hopeful = rough.correlations - penalties >= minimum + _COARSE_MARGIN
    result = np.zeros(len(firsts), np.float32)
    if hopeful.any():
        details = (_fine_detail(firsts[hopeful]), _fine_detail(seconds[hopeful]))
        edges = (vertical[hopeful, None] + _FINE_STEPS, horizontal[hopeful, None] + _FINE_STEPS)
        result[hopeful] = _best_crop(*details, *edges, _FINE_SIDE).correlations - penalties[hopeful]
    return result


class _Crops(NamedTuple):
    """For each pair, the highest correlation, and the indices of the vertical and horizontal edges that give it."""

    correlations: np.ndarray
    vertical: np.ndarray
    horizontal: np.ndarray


def _best_crop(
    firsts: np.ndarray, seconds: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray, side: int
) -> _Crops:
    """Try every `vertical` crop of the first pictures with every `horizontal` crop of the second ones.

    The edges are crops x 2, or pairs x crops x 2. The pictures are compared at `side` pixels.
    """
    count = len(firsts)
    crop_count = vertical.shape[-2]

    def sampler(edges: np.ndarray) -> np.ndarray:
        weights = _window(side) * _interpolation(edges, _centres(side), GREY_SIDE)
        return weights.reshape(*edges.shape[:-2], -1, GREY_SIDE)

    whole = sampler(np.zeros((1, 2)))
    tall = (sampler(vertical) @ (firsts @ whole.T)).reshape(count, crop_count, -1)
    wide = (sampler(horizontal) @ (whole @ seconds).mT).reshape(count, crop_count, side, side)
    wide = wide.mT.reshape(tall.shape)
    correlations = tall @ wide.mT / (_lengths(tall)[:, :, None] * _lengths(wide)[:, None])
    correlations = correlations.reshape(count, -1)
    return _Crops(correlations.max(1), *np.divmod(correlations.argmax(1), crop_count))


def _colour_differences(
    firsts: np.ndarray, seconds: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray
) -> np.ndarray:
    """Return the root mean square difference of each pair's colours, under its crop."""
    places = np.linspace(_COLOUR_MARGIN, 1 - _COLOUR_MARGIN, COLOUR_SIDE)
    whole, rows, columns = (
        _interpolation(edges, places, COLOUR_SIDE)[:, None] for edges in (np.zeros((1, 2)), vertical, horizontal)
    )
    differences = rows @ colours_of(firsts) @ whole.mT - whole @ colours_of(seconds) @ columns.mT
    return np.sqrt(np.square(differences).sum(1).mean((1, 2)))


def _interpolation(edges: np.ndarray, places: np.ndarray, side: int) -> np.ndarray:
    """Return the linear weights, as ... x places x `side`, that sample a line of pixels between `edges` (... x 2).

    `places` run from 0 at one edge to 1 at the other. A place outside the line takes the nearest pixel.
    """
    start, end = edges[..., :1], 1 - edges[..., 1:]
    pixels = np.clip((start + places * (end - start)) * side - 0.5, 0, side - 1).astype(np.float32)
    return np.maximum(1 - np.abs(pixels[..., None] - np.arange(side, dtype=np.float32)), 0)


def _coarse_detail(signatures: np.ndarray) -> np.ndarray:
    return _equalised(_band(greys_of(signatures), 1, 3), radius=3, floor=0.3)


def _fine_detail(signatures: np.ndarray) -> np.ndarray:
    """Return pictures in which every frequency and every place counts about equally.

    Two photos then cannot match through one strong feature alone, such as a weave's stripes or a round outline.
    """
    spectrum = _DCT @ _band(greys_of(signatures), 0.5, 1) @ _DCT.T
    whitened = _DCT.T @ _equalised(spectrum, radius=1.5, floor=0.1) @ _DCT
    return _equalised(_blurred(whitened, 0.5), radius=1.5, floor=0.03)


def _equalised(planes: np.ndarray, radius: float, floor: float) -> np.ndarray:
    """Divide planes by their local magnitude, to which the share `floor` of their mean magnitude is added."""
    magnitudes = np.sqrt(np.abs(_blurred(planes * planes, radius)))
    return planes / (magnitudes + floor * magnitudes.mean((1, 2), keepdims=True) + 1e-3)


def _band(planes: np.ndarray, finest: float, coarsest: float) -> np.ndarray:
    """Return the difference of two Gaussian blurs, whose standard deviations are in pixels."""
    return _blurred(planes, finest) - _blurred(planes, coarsest)


def _blurred(planes: np.ndarray, std: float) -> np.ndarray:
    gains = np.exp(-0.5 * np.square(np.pi * std * _FREQUENCIES / GREY_SIDE)).astype(np.float32)
    gains[gains < 1e-6] = 0  # Denormal numbers would be slow.
    gaussian = _DCT.T * gains @ _DCT
    return gaussian @ planes @ gaussian


def _centres(side: int) -> np.ndarray:
    return (np.arange(side) + 0.5) / side


def _window(side: int) -> np.ndarray:
    """Return weights, as `side` x 1, that fade towards the edges, where a crop removes or adds content."""
    return np.sqrt(np.sin(np.pi * _centres(side)), dtype=np.float32)[:, None]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.linalg.vecdot(vectors, vectors)) + np.float32(1e-9)
