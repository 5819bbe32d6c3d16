"""Opening an image file with Pillow, under matcli's size limit and without Pillow's warnings.

Pillow takes its size limit from a global variable, and has no way to set it for one file. So the limit and the
warning filters are changed only while a file is open, and a program that imports matcli keeps its own.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image, UnidentifiedImageError

MAX_PIXELS = 250_000_000  # Phones reach 200 million.

# An entry of `warnings.filters`. Pillow warns of odd EXIF blocks and palettes, which do not matter to the pixels.
_IGNORE_PILLOW: Any = ("ignore", re.compile(".*"), Warning, re.compile(r"PIL\."), 0)


class _PillowSettings:
    """A context manager that applies matcli's settings for as long as any thread is inside it.

    The first thread to enter applies them and the last to leave undoes them. `warnings.catch_warnings` would not do:
    when threads leave it out of order, they restore each other's filters.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_files = 0
        self._host_limit: int | None = None
        self._filters: Any = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._open_files:
                self._host_limit = Image.MAX_IMAGE_PIXELS
                if self._host_limit is not None:
                    Image.MAX_IMAGE_PIXELS = max(self._host_limit, MAX_PIXELS)
                self._filters = warnings.filters  # Another thread's `catch_warnings` may swap the list meanwhile.
                self._filters.insert(0, _IGNORE_PILLOW)
            self._open_files += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._open_files -= 1
            if not self._open_files:
                Image.MAX_IMAGE_PIXELS = self._host_limit
                with suppress(ValueError):  # The program has reset its filters.
                    self._filters.remove(_IGNORE_PILLOW)


_SETTINGS = _PillowSettings()


@contextmanager
def open_with_pillow(path: Path) -> Iterator[Image.Image]:
    """Open an image without decoding it. Raises ValueError if it is past the size limit, and OSError if unreadable."""
    try:
        with _SETTINGS, _open(path) as image:
            check_size(image.height, image.width)
            yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"it is past the limit of {MAX_PIXELS:,} pixels") from error


def check_size(height: int, width: int, channels: int = 1) -> None:
    """Raise ValueError if an image is too large to decode. More than four channels lower the limit in proportion."""
    if height * width * max(channels / 4, 1) > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")


def _open(path: Path) -> Image.Image:
    """Open any format that Pillow knows, or HEIC. The HEIC plugin is not registered, since that is global too."""
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        import pillow_heif

        with path.open("rb") as stream:
            is_heif = pillow_heif.is_supported(stream.read(16))
        if is_heif:
            with suppress(SyntaxError):  # This is how a plugin says that a file is not in its format.
                return pillow_heif.HeifImageFile(path)
        raise
