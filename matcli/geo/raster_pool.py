"""More rasters than can be open at once."""

import threading
from collections import OrderedDict
from pathlib import Path

from matcli.geo.rasters import Raster
from matcli.io.locations import Location, is_virtual
from matcli.io.streams import require_existing

_MAX_OPEN = 96  # Each holds a few file handles, of the 1024 that a process usually gets.
_MAX_DECODED_BYTES = 1 << 30


class RasterPool:
    """Keeps the most recently used ones. One that drops out closes when its last reader lets go of it."""

    def __init__(self, as_classes: bool = False) -> None:
        self._as_classes = as_classes
        self._open: OrderedDict[Location, Raster] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, source: Location) -> Raster:
        with self._lock:
            if source in self._open:
                self._open.move_to_end(source)
                return self._open[source]
        if not is_virtual(source):
            require_existing(source)
        raster = Raster(Path(source), source, self._as_classes)
        with self._lock:
            self._open[source] = raster
            while len(self._open) > _MAX_OPEN or (len(self._open) > 1 and self._decoded() > _MAX_DECODED_BYTES):
                self._open.popitem(last=False)
        return raster

    def _decoded(self) -> int:
        return sum(raster.decoded_bytes for raster in self._open.values())
