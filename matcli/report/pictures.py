"""Drawing rasters as pictures. A picture is a height x width x 3 array of uint8 RGB."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from matcli.geo.legends import rgb
from matcli.io.bands import RGB, match_bands

WHITE = (255, 255, 255)
NODATA_COLOUR = (48, 24, 64)  # Dark violet, which is unlike shadow, water or any other ground.
_OUTLINE = (255, 230, 0)
_OUTLINE_OPACITY = 0.65
_GAP = 8  # Pixels between pictures that stand side by side.
_SQUARES = 8  # Along the longer side of a checkerboard.
_HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash.


def display_bands(names: Sequence[str]) -> list[int]:
    """Return the indices of the bands to draw: red, green and blue by name, or else the first three, or the first."""
    return match_bands(names, RGB) or ([0, 1, 2] if len(names) >= 3 else [0])


def stretched(values: np.ndarray, is_8_bit: bool) -> np.ndarray:
    """Return a picture of 1 or 3 bands x height x width values, which have NaN for nodata.

    Unless `is_8_bit`, each band is stretched between its 1st and 99th percentiles, which also takes out the haze.
    """
    valid = np.isfinite(values).all(0)
    if not is_8_bit and valid.any():
        low, high = np.percentile(values[:, valid], [1, 99], axis=1)[..., None, None]
        values = (values - low) * (255 / np.maximum(high - low, 1e-30))
    return np.where(valid[..., None], np.moveaxis(values, 0, 2).clip(0, 255).round(), NODATA_COLOUR).astype(np.uint8)


def coloured_classes(ids: np.ndarray, colours: Mapping[int, str]) -> np.ndarray:
    """Return a picture of height x width class ids. `colours` are `#rrggbb`, and an id without one is nodata."""
    palette = np.full((max([int(ids.max()), *colours]) + 1, 3), NODATA_COLOUR, np.uint8)
    for number, colour in colours.items():
        palette[number] = rgb(colour)
    return palette[ids]


def blended(picture: np.ndarray, colours: np.ndarray, is_covered: np.ndarray, opacity: float) -> np.ndarray:
    """Return a picture with another of the same size laid over it, where the height x width `is_covered` is true."""
    weights = np.float32(opacity) * is_covered[..., None]
    return np.rint(picture * (1 - weights) + colours * weights).astype(np.uint8)


def coloured_segments(ids: np.ndarray) -> np.ndarray:
    """Return a picture of height x width segment ids, each in an arbitrary colour. Id 0 is nodata."""
    hashes = ids.astype(np.uint64) * _HASH_MULTIPLIER
    channels = np.stack([hashes >> shift for shift in (8, 16, 24)], axis=2)
    picture = (64 + channels % 192).astype(np.uint8)
    picture[ids == 0] = NODATA_COLOUR
    return picture


def outlined(picture: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the picture with lines, one pixel wide, between the regions of height x width `ids`."""
    from skimage.morphology import erosion

    # Only the side with the higher id is marked. `find_boundaries` marks both, which hides small superpixels.
    is_outline = erosion(ids) != ids
    tinted = (1 - _OUTLINE_OPACITY) * picture + _OUTLINE_OPACITY * np.array(_OUTLINE)
    return np.where(is_outline[..., None], tinted, picture).astype(np.uint8)


def checkered(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Return a checkerboard whose squares come in turn from pictures of one size.

    Where a square's picture has nodata, the first picture shows through at half its brightness.
    """
    stack = np.stack(pictures)
    rows, columns = np.indices(stack.shape[1:3])
    side = -(-max(stack.shape[1:3]) // _SQUARES)
    mixed = stack[(rows // side + columns // side) % len(stack), rows, columns]
    return np.where((mixed == NODATA_COLOUR).all(2, keepdims=True), stack[0] // 2, mixed)


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Return a montage of the pictures on white: up to three in a row, and more in a nearly square grid."""
    if len(pictures) == 1:
        return pictures[0]
    from skimage.util import montage

    columns = len(pictures) if len(pictures) <= 3 else math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0)
    cells = np.full((len(pictures), height, width, 3), WHITE, np.uint8)
    for cell, picture in zip(cells, pictures, strict=True):
        cell[: picture.shape[0], : picture.shape[1]] = picture
    sheet = montage(cells, fill=WHITE, grid_shape=(rows, columns), padding_width=_GAP, channel_axis=-1)
    return sheet[_GAP:-_GAP, _GAP:-_GAP]
