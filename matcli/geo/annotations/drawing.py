"""Drawing one photo's outlines from an export, as the labels of a scene."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.features import rasterize

from matcli.errors import InputError
from matcli.geo.annotations.reading import read_annotations, reporting_damage
from matcli.geo.annotations.records import BACKGROUND, Annotation, Bitmap, Ring
from matcli.geo.annotations.references import Reference, by_key
from matcli.geo.annotations.sizes import is_sideways
from matcli.geo.legends import UNLABELLED, Legend, LegendEntry
from matcli.geo.masks import TRAIN, Mask
from matcli.geo.polygon_masks import class_ids
from matcli.geo.rasters import Raster
from matcli.io.locations import file_states
from matcli.io.orientation import SIDEWAYS, UPRIGHT, upright
from matcli.io.protection import note_read
from matcli.tables.labels import class_key
from matcli.tiles import Shape, Window

_UNDRAWN = UNLABELLED + 1
_MAX_KEPT_EXPORTS = 8


class _Export(NamedTuple):
    """A file's annotations by their photo's key, the classes of its outlines, and those of all its regions."""

    photos: dict[str, list[Annotation]]
    outline_classes: list[str]
    all_classes: list[str]


class _Patch(NamedTuple):
    """The pixels of one region: a window of the photo, and booleans of its shape."""

    window: Window
    is_inside: np.ndarray


def mask_of_outlines(reference: Reference, path: Path, name: str, like: Raster, legend: Legend) -> Mask:
    """Return the outlines of the photo `like`, or of the photo whose map it is. The export's content is at `path`."""
    note_read([path])
    export = _read_export(path, name, file_states([path]))
    annotations = _annotations_of(export, reference.key, like, name)
    labels = export.all_classes if reference.fills_boxes else export.outline_classes
    if not labels:
        raise InputError(
            f"{name}: has no outlines; to take boxes as such, list it with `matcli index --use filled-boxes`"
        )
    classes, ids = class_ids(name, labels, legend)
    id_of_label = dict(zip(labels, ids.tolist(), strict=True)) | {"": UNLABELLED}
    joined = np.full(like.grid.shape, _UNDRAWN, np.uint16)
    with reporting_damage(name):
        for annotation in annotations:
            drawn = _draw(annotation, id_of_label, reference, like, name)
            is_contested = (joined != drawn) & (joined != _UNDRAWN) & (drawn != _UNDRAWN)
            joined = np.where(is_contested, np.uint16(UNLABELLED), np.minimum(joined, drawn))
    has_background = _has_background(legend, like) and (0 not in classes or bool(legend))
    joined[joined == _UNDRAWN] = 0 if has_background else UNLABELLED
    if has_background:
        classes = {0: LegendEntry(BACKGROUND, None)} | classes

    def read(window: Window) -> np.ndarray:
        return np.stack([joined[window.slices()], np.full(window.shape, TRAIN, np.uint16)])

    return Mask(f"{name}#{reference.key}" if reference.key else name, classes, read)


@lru_cache(_MAX_KEPT_EXPORTS)
def _read_export(path: Path, name: str, state: str) -> _Export:
    """Read a file once for all its photos. `state` changes when the file does, and so has it read again."""
    annotations = read_annotations(path, name) or []
    regions = {(region.label, region.is_box): None for one in annotations for region in one.regions if region.label}
    outline_classes = [label for label, is_box in regions if not is_box]
    return _Export(by_key(annotations), outline_classes, list(dict.fromkeys(label for label, _ in regions)))


def _annotations_of(export: _Export, key: str, like: Raster, name: str) -> list[Annotation]:
    """Return the annotations of the photo with that key. Without a key, it is the only photo or has `like`'s name."""
    if not key and len(export.photos) == 1:
        return next(iter(export.photos.values()))
    key = key or Path(like.source).name
    if key not in export.photos:
        raise InputError(f"{name}: has no photo called {key}; take the mask column from `matcli index {name}`")
    return export.photos[key]


def _has_background(legend: Legend, like: Raster) -> bool:
    """Return whether the id 0 is the class `background` in the legend, or without one in the map that is scored."""
    if legend:
        return 0 in legend and class_key(legend[0].name) == BACKGROUND
    return any(item["id"] == 0 and class_key(item["name"]) == BACKGROUND for item in like.meta.get("classes", []))


def _draw(photo: Annotation, ids: dict[str, int], reference: Reference, like: Raster, name: str) -> np.ndarray:
    """Return one annotator's class id for each pixel of `like`, with _UNDRAWN outside all the regions."""
    height, width = shape = like.grid.shape
    orientation = reference.orientation
    scale = (1.0, 1.0)
    photo_orientation = like.orientation if orientation == UPRIGHT else orientation
    if is_sideways(photo, shape, photo_orientation, name):
        orientation = photo_orientation
    if photo.is_stretched:
        scale = (width / height, height / width) if photo.shape == (width, height) else scale
        orientation = UPRIGHT
    canvas = np.full((width, height) if orientation in SIDEWAYS else shape, _UNDRAWN, np.uint16)
    patches = []
    for region in photo.regions:
        if isinstance(region.area, Bitmap):
            patches.append((region, _painted(region.area, canvas.shape)))
        elif reference.fills_boxes or not region.is_box:
            patches.append((region, _filled(region.area, canvas.shape, (1, 1) if region.is_box else scale)))
    patches.sort(key=lambda pair: (pair[0].layer, -np.count_nonzero(pair[1].is_inside)))
    for region, (window, is_inside) in patches:
        canvas[window.slices()][is_inside] = ids[region.label]
    return upright(canvas, orientation)


def _painted(bitmap: Bitmap, shape: Shape) -> _Patch:
    """Return the part of a bitmap that lies on the photo, cut to its bounding box so that many fit in memory."""
    pixels = bitmap.decode()
    rows, columns = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return _no_pixels()
    bounds = Window(
        bitmap.top + rows[0], bitmap.left + columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0]
    )
    window = bounds.clipped(shape)
    if not window.area:
        return _no_pixels()
    return _Patch(window, pixels[window.slices(Window(bitmap.top, bitmap.left, *pixels.shape))].copy())


def _filled(rings: Sequence[Ring], shape: Shape, scale: tuple[float, float]) -> _Patch:
    """Return the pixels whose centres lie in any of the polygons, after their x and y are multiplied by `scale`."""
    polygons = [np.reshape(ring, (-1, 2)) * scale for ring in rings if len(ring) >= 6]
    if not polygons:
        return _no_pixels()
    corners = np.concatenate(polygons)
    left, top = map(math.floor, corners.min(0))
    right, bottom = map(math.ceil, corners.max(0))
    window = Window(top, left, bottom - top, right - left).clipped(shape)
    if not window.area:
        return _no_pixels()
    shapes = [{"type": "Polygon", "coordinates": [[*points.tolist(), points[0].tolist()]]} for points in polygons]
    transform = Affine.translation(window.left, window.top)
    return _Patch(window, rasterize(shapes, window.shape, transform=transform, dtype="uint8").view(bool))


def _no_pixels() -> _Patch:
    return _Patch(Window(0, 0, 0, 0), np.zeros((0, 0), bool))
