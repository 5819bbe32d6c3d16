"""Differential image files: signed float32 TIFF, or PNG holding 0.5 + d/2. Both carry a JSON description."""

import json
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile

from matcli.errors import first_line
from matcli.io.content_hashes import content_hash
from matcli.io.kinds import may_be_raster
from matcli.io.locations import file_states
from matcli.io.metadata import DifferenceMeta
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.io.pillow_files import open_with_pillow

KIND = "differential-image"
_KEY = "matcli"  # Of the PNG's text chunk.
_PNG_HEADER_BYTES = 33  # The signature and the IHDR chunk.


def write_difference(path: Path, difference: np.ndarray, meta: DifferenceMeta, png_type: type | None) -> None:
    """Write a height x width x 3 float32 difference on -1..1, with its description.

    The file is a TIFF, or with `png_type` (uint8 or uint16) a PNG. Where the views do not overlap, a TIFF holds NaN and
    a PNG mid-grey.
    """
    text = json.dumps({"kind": KIND, **meta})
    if png_type is None:
        with path.open("r+b" if path.exists() else "wb") as file:
            tifffile.imwrite(file, difference, photometric="rgb", description=text, metadata=None)
        return
    import cv2

    white = np.iinfo(png_type).max
    pixels = np.nan_to_num(difference) * np.float32(white / 2) + np.float32(white / 2 + 0.5)
    content = cv2.imencode(".png", pixels.astype(png_type)[..., ::-1])[1].tobytes()
    path.write_bytes(content[:_PNG_HEADER_BYTES] + _text_chunk(text) + content[_PNG_HEADER_BYTES:])


def _text_chunk(text: str) -> bytes:
    """Return a PNG chunk that carries the text, which OpenCV cannot write itself."""
    data = f"{_KEY}\0{text}".encode()
    return struct.pack(">I", len(data)) + b"tEXt" + data + struct.pack(">I", zlib.crc32(b"tEXt" + data))


def describe_difference(path: Path) -> DifferenceMeta:
    """Return a differential image's description, which is empty for any file that `diffimg` did not make."""
    with suppress(OSError, ValueError, KeyError, IndexError, TypeError, struct.error, tifffile.TiffFileError):
        if may_be_raster(path):
            with tifffile.TiffFile(path) as file:
                meta = json.loads(file.pages.first.description)
        else:
            with open_with_pillow(path) as picture:
                meta = json.loads(picture.info[_KEY])
        if meta["kind"] == KIND:
            return meta
    return {}


def as_picture(difference: np.ndarray) -> np.ndarray:
    """Change a signed difference d in place to 0.5 + d/2, with 0.5 for NaN, and return it."""
    np.copyto(difference, 0, where=np.isnan(difference))
    difference *= 0.5
    difference += 0.5
    return difference


def is_stale(picture: np.ndarray, meta: DifferenceMeta, base: str, offset: str | None) -> bool:
    """Return whether a differential image, as `read_difference` gives it, was made from other photos than these."""
    if "photos" in meta:
        hashes = [content_hash(base), content_hash(offset) if offset else ""]
        return any(current and current != stored for current, stored in zip(hashes, meta["photos"], strict=True))
    if "sources" not in meta or not offset or not Path(offset).exists():
        return False
    # Version 0.2.0 recorded only the photos' sizes and dates. Copying changes the dates, so then the pixels decide.
    return meta["sources"] != file_states([base, offset]) and not _is_reproduced(picture, meta, base, offset)


def _is_reproduced(picture: np.ndarray, meta: DifferenceMeta, base: str, offset: str) -> bool:
    """Return whether the recorded fit, applied to these photos, gives the picture to within 8-bit rounding."""
    from matcli.imaging.differences import difference

    expected = as_picture(difference(read_photo(base), read_photo(offset), np.array(meta["fit"]["matrix"])))
    stored = picture / np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else picture
    return stored.shape == expected.shape and bool(np.abs(stored - expected).max() <= 1 / 255)


def read_difference(path: Path) -> tuple[np.ndarray, DifferenceMeta]:
    """Return a differential image as a picture of 0.5 + d/2, in a dtype of `read_photo`, and its description."""
    meta = describe_difference(path)
    if not (meta and may_be_raster(path)):
        return read_photo(path, bits=16), meta
    try:
        return as_picture(tifffile.imread(path)), meta
    except (OSError, ValueError, tifffile.TiffFileError) as error:
        raise UnreadablePhoto(f"{path}: cannot be read ({first_line(error)}); delete it and run `diffimg`") from error
