"""Rasters as RGB pictures: height x width x 3, uint8."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import ImageColor

from matcli.io.bands import RGB, match_bands

_NODATA = (48, 24, 64)  # Unlike shadow, water or any other ground.
_OUTLINE = (255, 230, 0)
_GAP = 8
_SQUARES = 8


def display_bands(names: Sequence[str]) -> list[int]:
    """Red, green and blue by name; otherwise the first three, or the first."""
    return match_bands(names, RGB) or ([0, 1, 2] if len(names) >= 3 else [0])


def stretched(values: np.ndarray, is_8_bit: bool) -> np.ndarray:
    """From bands x height x width. Each band is stretched between its percentiles, which also takes out the haze."""
    valid = np.isfinite(values).all(0)
    if not is_8_bit and valid.any():
        low, high = np.percentile(values[:, valid], [1, 99], axis=1)[..., None, None]
        values = (values - low) * (255 / np.maximum(high - low, 1e-30))
    return np.where(valid[..., None], np.moveaxis(values, 0, 2).clip(0, 255).round(), _NODATA).astype(np.uint8)


def coloured(ids: np.ndarray, colours: Mapping[int, str], nodata: int) -> np.ndarray:
    """Ids without a colour get an arbitrary one."""
    scrambled = ids.astype(np.uint64) * 2654435761
    picture = (64 + np.stack([scrambled >> shift for shift in (8, 16, 24)], axis=2) % 192).astype(np.uint8)
    picture[ids == nodata] = _NODATA
    for number, colour in colours.items():
        picture[ids == number] = ImageColor.getrgb(colour)
    return picture


def outlined(picture: np.ndarray, ids: np.ndarray) -> np.ndarray:
    edge = np.zeros(ids.shape, bool)
    edge[1:] = ids[1:] != ids[:-1]
    edge[:, 1:] |= ids[:, 1:] != ids[:, :-1]
    return np.where(edge[..., None], 0.35 * picture + 0.65 * np.array(_OUTLINE), picture).astype(np.uint8)


def checkered(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Squares taken from the pictures in turn, except where that one has nothing."""
    stack = np.stack(pictures)
    rows, columns = np.indices(stack.shape[1:3])
    side = -(-max(stack.shape[1:3]) // _SQUARES)
    mixed = stack[(rows // side + columns // side) % len(stack), rows, columns]
    return np.where((mixed == _NODATA).all(2, keepdims=True), stack[0] // 2, mixed)


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    across = len(pictures) if len(pictures) <= 3 else int(np.ceil(np.sqrt(len(pictures))))
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0) + _GAP
    sheet = np.full((-(-len(pictures) // across) * height - _GAP, across * width - _GAP, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // across * height, index % across * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet
