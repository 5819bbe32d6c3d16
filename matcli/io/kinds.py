"""What kind of file something is, told from its first bytes, since pipes have no names."""

from pathlib import Path
from typing import Literal

Kind = Literal["folder", "photo", "model", "arrays", "json", "table"]

# HEIC is listed although it cannot be read: a folder of phone photos is then refused by name, not quietly thinned.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
_RASTER_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"NITF0", b"\0\0\0\x0cjP")
_OTHER_RASTERS = (".vrt", ".til", ".img", ".gtx", ".hgt")  # Known by their names.
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", *_RASTER_SIGNATURES)


def has_photo_suffix(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def may_be_raster(path: Path) -> bool:
    """Whether an image is in a format that can place it on a map."""
    with path.open("rb") as stream:
        return stream.read(8).startswith(_RASTER_SIGNATURES) or path.suffix.lower() in _OTHER_RASTERS


def is_raster(path: Path, kind: Kind) -> bool:
    return kind == "photo" or (kind != "folder" and path.suffix.lower() in _OTHER_RASTERS)


def kind_of(path: Path) -> Kind:
    if path.is_dir():
        return "folder"
    with path.open("rb") as stream:
        head = stream.read(256)
    if head[4:9] == b"\0\0\0\0{":
        return "model"
    if head.startswith(b"PK"):
        return "arrays"
    if head.startswith(_IMAGE_SIGNATURES) or has_photo_suffix(path.name):
        return "photo"
    return "json" if head.translate(None, b"\0\xef\xbb\xbf\xfe\xff").lstrip().startswith(b"{") else "table"
