"""Helpers for the tests of the stages that write, measure and trace maps."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage

from tests.scenes import UTM


def blotches(shape, random, blur=3.0):
    """Patches of the ids 1 to 3, and of 0, which has no class."""
    return ndimage.gaussian_filter(random.normal(size=(4, *shape)), (0, blur, blur)).argmax(0).astype(np.uint8)


def legend_file(*names):
    Path("legend.csv").write_text("id,name\n" + "".join(f"{number},{name}\n" for number, name in enumerate(names, 1)))
    return "legend.csv"


def on_ground(shapes):
    """Shapes that are given in pixels of the UTM grid, in its CRS."""
    return shapely.transform(shapes, lambda x, y: UTM["transform"] @ (x, y), interleaved=False)


def through_pipes(monkeypatch, capfdbinary, stage, **options):
    """What a stage sends to standard output when map.tif is its standard input."""
    with Path("map.tif").open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        stage("-", **options)
    return capfdbinary.readouterr().out


@contextmanager
def small_disk(size):
    """No file can grow beyond this many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
