"""Reading from more rasters than a process can have open at once."""

import threading
from collections import OrderedDict
from pathlib import Path

from matcli.geo.rasters import Raster
from matcli.io.locations import Location, is_virtual
from matcli.io.streams import require_existing

_MAX_OPEN = 96  # Each holds a few file handles, of the 1024 that a process usually gets.
_MAX_DECODED_BYTES = 1 << 30  # For the photos among them, which are held in memory.


class RasterPool:
    """A thread-safe cache of the most recently used rasters.

    A raster that drops out closes when its last reader lets go of it.
    """

    def __init__(self, as_classes: bool = False) -> None:
        self._as_classes = as_classes
        self._open: OrderedDict[Location, Raster] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, source: Location) -> Raster:
        """Return the raster at `source`, opening it if it is not in the pool. It cannot be a pipe."""
        with self._lock:
            if source in self._open:
                self._open.move_to_end(source)
                return self._open[source]
        if not is_virtual(source):
            require_existing(source)
        raster = Raster(Path(source), source, self._as_classes)
        with self._lock:
            self._open[source] = raster
            while len(self._open) > 1 and self._is_overfull():
                self._open.popitem(last=False)
        return raster

    def _is_overfull(self) -> bool:
        decoded_bytes = sum(raster.decoded_bytes for raster in self._open.values())
        return len(self._open) > _MAX_OPEN or decoded_bytes > _MAX_DECODED_BYTES
