"""Reading an image file's EXIF orientation without decoding its pixels."""

import mmap
from contextlib import suppress
from pathlib import Path

from matcli.io.orientation import ORIENTATION_TAG, UPRIGHT


def orientation_of(path: Path, is_tiff: bool) -> int:
    """Return the orientation that an image file states, from 1 to 8. A damaged EXIF block states none."""
    with suppress(OSError, ValueError, SyntaxError, TypeError):
        if is_tiff:
            import tifffile

            with tifffile.TiffFile(path) as file:
                return int(file.pages.first.tags.valueof(ORIENTATION_TAG, UPRIGHT))
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            # Pillow decodes a whole PNG to look for a tag, which most do not have.
            if all(content.find(marker) < 0 for marker in (b"eXIf", b"EXIF", b"Exif", b"exif", b"Orientation")):
                return UPRIGHT
        from matcli.io.pillow_files import open_with_pillow

        with open_with_pillow(path) as photo:
            return int(photo.getexif().get(ORIENTATION_TAG, UPRIGHT))
    return UPRIGHT
