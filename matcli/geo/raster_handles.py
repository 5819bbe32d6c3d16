"""GDAL handles for reading one raster from several threads. A handle serves one thread at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MAX_READERS = 8
# These formats read their own file only, so a handle can pass from thread to thread with the blocks that it has cached.
_SELF_CONTAINED = ("GTiff", "PNG", "JPEG", "JP2OpenJPEG", "NITF", "HFA", "ENVI", "EHdr")


class Handles:
    """The open handles of a raster.

    A mosaic such as a TIL shares its tiles among all the handles that one thread opened, and reading through two of
    those at once corrupts pixels. So for such formats each thread keeps the handle that it opened itself.
    """

    def __init__(self, open_handle: Callable[[], Any], driver: str, is_striped: bool) -> None:
        self._open_handle = open_handle
        self._may_pass = driver in _SELF_CONTAINED
        # Each handle keeps its own blocks, so several would each decode the same full-width strips.
        self._turns = threading.Semaphore(1 if is_striped and self._may_pass else _MAX_READERS)
        self._idle: dict[int | None, list[Any]] = {}

    @contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Yield a handle that no other thread is using."""
        idle = self._idle.setdefault(None if self._may_pass else threading.get_ident(), [])
        with self._turns:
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
