"""What kind of file something is, told from its first bytes, since pipes have no names."""

from pathlib import Path
from typing import Literal

Kind = Literal["folder", "photo", "model", "arrays", "json", "table"]

# HEIC is listed although it cannot be read: a folder of phone photos is then refused by name, not quietly thinned.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"NITF0", b"GIF8", b"RIFF")


def has_photo_suffix(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def kind_of(path: Path) -> Kind:
    if path.is_dir():
        return "folder"
    with path.open("rb") as stream:
        head = stream.read(16)
    if head[4:9] == b"\0\0\0\0{":
        return "model"
    if head.startswith(b"PK"):
        return "arrays"
    if head.startswith(_IMAGE_SIGNATURES) or has_photo_suffix(path.name):
        return "photo"
    return "json" if head.startswith(b"{") else "table"
