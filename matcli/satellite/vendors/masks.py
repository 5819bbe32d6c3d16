"""Applying a vendor's mask, which is a raster of flags or a GML file of polygons."""

import threading
from contextlib import ExitStack
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from affine import Affine
from rasterio.features import rasterize

from matcli.errors import InputError
from matcli.geo.band_stacks import StoredBand, cover_same_ground, open_stack
from matcli.geo.hiding import Marks, MaskRule, marks_on
from matcli.geo.rasters import Raster, open_raster
from matcli.io.archives import shown
from matcli.progress import log
from matcli.satellite.vendors.metadata_files import read_xml
from matcli.satellite.vendors.product import MaskFile
from matcli.tiles import Window

_MIN_RING_POINTS = 4


def apply_mask(stack: ExitStack, image: Raster, mask: MaskFile) -> None:
    """Make `image` read as nodata where the mask marks it. The mask closes with `stack`."""
    rule = mask.is_unusable
    marks = _flag_marks(stack, image, mask, rule) if rule else _polygon_marks(image, mask.path)
    first_use = threading.Lock()

    def is_hidden(window: Window) -> np.ndarray:
        # It is said only now, since a stage may yet refuse the image, or want no more than its grid.
        if first_use.acquire(blocking=False):
            log.info(f"what {mask.path.name} marks as cloud, shadow or faulty becomes nodata")
        return marks(window)

    image.hide(is_hidden)


def _flag_marks(stack: ExitStack, image: Raster, mask: MaskFile, rule: MaskRule) -> Marks:
    """Return the pixels of an image that a raster marks."""
    flags = stack.enter_context(open_raster(mask.path, name=shown(mask.path)))
    if len(flags.bands) < mask.min_bands:
        raise InputError(f"{flags.name}: has too few bands for such a mask; get it again, or leave it out")
    if flags.grid.shape != image.grid.shape and cover_same_ground(flags.dataset, image.dataset):
        # GDAL repeats a coarse mask's pixels many times faster than they are looked up one by one.
        bands = [StoredBand(f"flags{number}", mask.path, number) for number in flags.dataset.indexes]
        flags = stack.enter_context(open_stack(bands, flags.name, grid=image.grid))
    return marks_on(image, flags, rule)


def _polygon_marks(image: Raster, path: Path) -> Marks:
    """Return the pixels whose centres lie in the polygons of a GML file, which is in the image's CRS."""
    polygons = [rings for polygon in read_xml(path).iter("Polygon") if (rings := _rings(polygon, shown(path)))]
    in_pixels = [[np.column_stack(~image.grid.transform @ tuple(ring.T)) for ring in rings] for rings in polygons]
    shapes = [{"type": "Polygon", "coordinates": [ring.tolist() for ring in rings]} for rings in in_pixels]
    lefts, tops, rights, bottoms = np.reshape([[*ring.min(0), *ring.max(0)] for ring, *_ in in_pixels], (-1, 4)).T

    def marks(window: Window) -> np.ndarray:
        is_near = (lefts < window.right) & (rights > window.left) & (tops < window.bottom) & (bottoms > window.top)
        if not is_near.any():
            return np.zeros(window.shape, bool)
        near = [shapes[index] for index in np.flatnonzero(is_near)]
        corner = Affine.translation(window.left, window.top)
        return rasterize(near, window.shape, transform=corner, dtype="uint8").view(bool)

    return marks


def _rings(polygon: Element, name: str) -> list[np.ndarray]:
    """Return a GML polygon's outline and then its holes, each as n x 2 coordinates."""
    rings = []
    for points in polygon.iter("posList"):
        try:
            ring = np.array((points.text or "").split(), float).reshape(-1, int(points.get("srsDimension", 2)))
            if len(ring) < _MIN_RING_POINTS or ring.shape[1] < 2 or not (np.abs(ring) < 1e9).all():
                raise ValueError("not a ring")
        except (ValueError, OverflowError) as error:
            raise InputError(f"{name}: has a damaged polygon; get it again, or leave it out") from error
        rings.append(ring[:, :2])
    return rings
