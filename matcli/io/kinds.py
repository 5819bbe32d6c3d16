"""Telling what kind of file something is. Its first bytes decide, since a pipe has no name."""

import re
from pathlib import Path
from typing import Literal

from matcli.io.locations import is_virtual

# `other` is any binary file that is none of the rest, and any virtual path. Only GDAL may be able to read it.
Kind = Literal["folder", "photo", "video", "model", "arrays", "json", "table", "other"]

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pnm", ".jp2", ".j2k", ".avif", ".heic", ".heif", ".hif"),
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".gml", ".zip")
SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_RASTER_SIGNATURES = (*TIFF_SIGNATURES, b"NITF0", b"\0\0\0\x0cjP")  # The last is JPEG 2000.
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *_RASTER_SIGNATURES)
_STILL_BRANDS = (b"heic", b"heix", b"mif1", b"avif")  # HEIC and AVIF share MP4's container.
# The videos that can be read as they arrive: Matroska, NUT, Y4M, FLV, and bare H.264 or H.265.
_STREAM_SIGNATURES = (b"\x1a\x45\xdf\xa3", b"nut/multimedia", b"YUV4MPEG2 ", b"FLV\1", b"\0\0\0\1")
_MPEG_PACKET_BYTES = 188
_ZIP_SIGNATURES = (b"PK\3\4", b"PK\5\6")
_JSON_START = re.compile(rb"\s*(\{|\[\s*[{\]])")  # A list of paths may start with a bracket too.
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")  # UTF-16 counts as a table, so that the CSV reader can say what is wrong.


def has_photo_suffix(name: str) -> bool:
    """Return whether a file's name is that of a photo."""
    return name.lower().endswith(PHOTO_SUFFIXES)


def may_be_raster(path: Path) -> bool:
    """Return whether a photo's format is one that can also place it on a map."""
    with path.open("rb") as stream:
        return stream.read(8).startswith(_RASTER_SIGNATURES)


def is_video_stream(head: bytes) -> bool:
    """Return whether these first bytes are those of a video that can be read before it has ended."""
    is_mpeg_stream = head[: _MPEG_PACKET_BYTES + 1 : _MPEG_PACKET_BYTES] == b"GG" and b"\0" in head[:8]
    return is_mpeg_stream or head.startswith(_STREAM_SIGNATURES)


def may_be_video_stream(head: bytes) -> bool:
    """Return the same for a pipe that is known to be live. JPEG and MP4 count then, though they may be whole files."""
    return is_video_stream(head) or is_jpeg(head) or head[4:8] == b"ftyp"


def is_jpeg(head: bytes) -> bool:
    """Return whether these first bytes are those of a JPEG, or of a stream of them."""
    return head.startswith(_IMAGE_SIGNATURES[0])


def kind_of(path: Path) -> Kind:
    """Return the kind of an existing file or folder."""
    if is_virtual(path):
        return "other"
    if path.is_dir():
        return "folder"
    with path.open("rb") as stream:
        head = stream.read(256)
    if head[4:9] == b"\0\0\0\0{":  # A .safetensors file starts with a 64-bit length and then JSON.
        return "model"
    if head.startswith(_ZIP_SIGNATURES):
        return "arrays"
    is_still = head[8:12] == b"WEBP" or (head[4:8] == b"ftyp" and head[8:12] in _STILL_BRANDS)
    if is_still or head.startswith(_IMAGE_SIGNATURES) or has_photo_suffix(path.name):
        return "photo"
    is_video = head[4:8] == b"ftyp" or head[8:12] == b"AVI " or is_video_stream(head)
    if is_video or path.suffix.lower() in VIDEO_SUFFIXES:
        return "video"
    text = head.translate(None, b"\0\xef\xbb\xbf\xfe\xff")  # Without byte-order marks, and UTF-16's zero bytes.
    if _JSON_START.match(text):
        return "json"
    has_control_bytes = any(byte in head for byte in range(1, 9))
    return "other" if has_control_bytes and not head.startswith(_UTF16_MARKS) else "table"


def vector_files(path: Path) -> list[Path]:
    """Return the files that hold a vector data set: a Shapefile's parts, or a GeoPackage with its pending changes."""
    if path.is_dir():
        return sorted(path.iterdir())
    suffixes = SHAPEFILE_PARTS if path.suffix.lower() in SHAPEFILE_PARTS else ()
    parts = [path.with_suffix(spelling) for suffix in suffixes for spelling in (suffix, suffix.upper())]
    return [file for file in dict.fromkeys([path, *parts, Path(f"{path}-wal")]) if file.exists()]
