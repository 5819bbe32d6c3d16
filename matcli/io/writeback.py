"""Sending a large output to the disk while it is still being computed."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from matcli.io.streams import sync

_SECONDS_BETWEEN_SYNCS = 0.1


@contextmanager
def syncing_meanwhile(path: Path) -> Iterator[None]:
    """Keep syncing a file that the block writes, so that little is left to wait for when it is moved into place."""
    finished = threading.Event()

    def keep_syncing() -> None:
        while not finished.wait(_SECONDS_BETWEEN_SYNCS):
            with suppress(FileNotFoundError):  # GDAL removes a file before it creates it.
                sync(path)

    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(keep_syncing)
        try:
            yield
        finally:
            finished.set()
        syncing.result()  # The system reports a failed write only once, so it must not be lost.
