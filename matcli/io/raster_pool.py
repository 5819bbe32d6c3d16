"""More rasters than can be open at once."""

import threading
from collections import OrderedDict
from pathlib import Path

from matcli.io.rasters import Raster, open_raster
from matcli.io.streams import Location

_MOST_OPEN = 96  # Each holds a few file handles, of the 1024 that a process usually gets.
_MOST_DECODED_BYTES = 1 << 30


class RasterPool:
    """Keeps the most recently used ones. One that drops out closes when its last reader lets go of it."""

    def __init__(self) -> None:
        self._open: OrderedDict[Location, Raster] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, source: Location) -> Raster:
        with self._lock:
            if source in self._open:
                self._open.move_to_end(source)
                return self._open[source]
        if not Path(source).is_file():
            with open_raster(source):  # Says what is wrong with it.
                pass
        raster = Raster(Path(source), source)
        with self._lock:
            self._open[source] = raster
            while len(self._open) > _MOST_OPEN or (len(self._open) > 1 and self._decoded() > _MOST_DECODED_BYTES):
                self._open.popitem(last=False)
        return raster

    def _decoded(self) -> int:
        return sum(raster.decoded_bytes for raster in self._open.values())
