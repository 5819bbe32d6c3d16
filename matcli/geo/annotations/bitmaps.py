"""Decoding the painted masks in exports, each to height x width booleans. A damaged one raises ValueError."""

import base64
import io
from collections.abc import Sequence

import numpy as np

from matcli.tiles import Shape


def check_runs(counts: Sequence[int], shape: Shape) -> None:
    """Raise ValueError unless these run lengths cover exactly the pixels of `shape`."""
    if min(counts, default=0) < 0 or sum(counts) != shape[0] * shape[1]:
        raise ValueError(f"the runs of a mask do not add up to its {shape[1]} x {shape[0]} pixels")


def from_runs(counts: Sequence[int], shape: Shape, by_column: bool = False) -> np.ndarray:
    """Decode the lengths of runs that are outside and inside the mask by turns, and go along its rows or columns."""
    pixels = (np.arange(len(counts)) % 2 == 1).repeat(counts)
    return pixels.reshape(shape, order="F" if by_column else "C")


def coco_runs(compressed: str) -> np.ndarray:
    """Return the run lengths in COCO's compressed form.

    A number is written five bits to a character, from the lowest, and a sixth bit says that another character follows.
    From the fourth on, a number is the difference from the run of the same kind before it. pycocotools decodes this
    too, but gives no runs to check, and takes a mask that is cut off for a whole one.
    """
    codes = np.frombuffer(compressed.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() >= 64 or codes[-1] >= 32:
        raise ValueError("a mask's compressed runs are cut off or garbled")
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    digits = codes & 31
    digits[ends] -= (digits[ends] & 16) * 2  # The highest bit of a number is its sign.
    runs = np.add.reduceat(digits << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def from_brush(packed: bytes, shape: Shape) -> np.ndarray:
    """Decode a Label Studio brush stroke, which is an RGBA picture in the bit stream of the `rle-pack` library."""
    bits = f"{int.from_bytes(packed):0{8 * len(packed)}b}"
    position = 0

    def read(width: int) -> int:
        nonlocal position
        position += width
        if position > len(bits):
            raise ValueError("a brush mask is cut off")
        return int(bits[position - width : position], 2)

    value_count = read(32)
    if value_count != 4 * shape[0] * shape[1]:
        raise ValueError(f"a brush mask does not have its photo's {shape[1]} x {shape[0]} pixels")
    value_bits = read(5) + 1
    length_bits = [read(4) + 1 for _ in range(4)]
    values = bytearray()
    while len(values) < value_count:
        is_repeat = read(1)
        length = read(length_bits[read(2)]) + 1
        values += bytes([read(value_bits)]) * length if is_repeat else bytes(read(value_bits) for _ in range(length))
    alpha = np.frombuffer(values, np.uint8, value_count)[3::4].reshape(shape)
    return alpha > alpha.max() // 2  # A stroke's edge is smoothed.


def from_png(encoded: str) -> np.ndarray:
    """Decode a PNG in base64, whose pixels are 0 outside the mask."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as picture:
            return np.asarray(picture.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("a mask is not a whole PNG") from error
