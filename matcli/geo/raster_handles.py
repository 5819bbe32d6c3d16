"""GDAL handles for reading one raster from several threads. A handle serves one thread at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rasterio.io import DatasetReader

_MAX_READERS = 8  # The threads that may read one raster at once.
# These formats read their own file only, so a handle can pass from thread to thread with the blocks that it has cached.
_SELF_CONTAINED = ("GTiff", "PNG", "JPEG", "JP2OpenJPEG", "NITF", "HFA", "ENVI", "EHdr")


class Handles:
    """A pool of open handles on one raster, which grows as threads need them.

    A mosaic such as a TIL shares its tiles among all the handles that one thread opened, and reading through two of
    those at once corrupts pixels. So for such formats each thread keeps the handle that it opened itself. With
    `has_one_reader`, there is just one handle whatever the format, and the threads take turns with it.
    """

    def __init__(
        self, open_handle: Callable[[], DatasetReader], driver: str, is_striped: bool, has_one_reader: bool = False
    ) -> None:
        self._open_handle = open_handle
        self._are_shareable = has_one_reader or driver in _SELF_CONTAINED
        # Each handle keeps its own blocks, so several would each decode the same full-width strips.
        has_one_reader = has_one_reader or (is_striped and self._are_shareable)
        self._readers = threading.Semaphore(1 if has_one_reader else _MAX_READERS)
        # By the id of the thread that they belong to, or under None if any thread may use them.
        self._idle: dict[int | None, list[DatasetReader]] = {}

    @contextmanager
    def borrowed(self) -> Iterator[DatasetReader]:
        """Yield a handle that no other thread is using."""
        idle = self._idle.setdefault(None if self._are_shareable else threading.get_ident(), [])
        with self._readers:
            try:
                handle = idle.pop()
            except IndexError:
                handle = self._open_handle()
            try:
                yield handle
            finally:
                idle.append(handle)

    def close(self) -> None:
        """Close every handle. No thread may be reading."""
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
