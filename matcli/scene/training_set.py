"""The labelled scenes that `train` learns from, checked against each other and indexed for sampling."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.footprints import Footprint, content_key
from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend, class_title, classes_of
from matcli.geo.mask_files import open_mask
from matcli.geo.masks import TEST, Mask, merged_legends, present_classes
from matcli.geo.raster_pool import RasterPool
from matcli.geo.rasters import Grid
from matcli.geo.segments import read_ids
from matcli.imaging.matching import BandStatistics, band_sample
from matcli.io.locations import Location
from matcli.io.metadata import SuperpixelSettings
from matcli.progress import log, track
from matcli.scene.crops import LabelledScene
from matcli.scene.histograms import (
    common_bins,
    open_histograms,
    require_same_bins,
    superpixel_settings,
    with_histograms,
)
from matcli.scene.label_density import LabelDensity
from matcli.scene.scenes import Imagery, Scene
from matcli.scene.shared_bands import open_scene_views
from matcli.scene.views import Views
from matcli.tables.labels import class_key
from matcli.tiles import Shape, Window, tiles

if TYPE_CHECKING:
    from matcli.satellite.above_ground import HeightsAboveGround

_ANCHORS_PER_CLASS = 20_000  # They are shared evenly among the scenes.
_MIN_ANCHORS_PER_SCENE = 200  # Of each class.
_MAX_HEIGHT_READERS = 4
_STATISTICS_PIXELS = 1_000_000  # The band statistics come from about this many pixels in all.
_STRIP_PIXELS = 1 << 22  # Labels are read in strips of this size.


@dataclass(frozen=True)
class _IndexedScene:
    """What one pass over a scene has found. Its classes still have the mask's own ids.

    Attributes:
        scene: Its files.
        grid: The grid of its views.
        bands: For each view, the indices in its file of the bands to read.
        content_keys: The hashes of its views, if it is on no map.
        legend: The classes that have pixels to train on.
        areas: The number of those pixels, by id.
        anchors: A random sample of them by id, as count x (row, column).
        labels_offset: Where its labels start in the spool file, in bytes.
        histograms_offset: Where its histograms start there.
        histograms_shape: Superpixel ids x bins, or None if histograms are not used.
    """

    scene: Scene
    grid: Grid
    bands: list[list[int]]
    content_keys: list[str]
    legend: Legend
    areas: np.ndarray
    anchors: dict[int, np.ndarray]
    labels_offset: int
    histograms_offset: int
    histograms_shape: tuple[int, ...] | None


class _Reservoir:
    """A uniform sample of up to `size` items from a stream, by reservoir sampling with random keys."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._size = size
        self._random = random
        self._keys = np.zeros(0)
        self.items = np.zeros(0, np.int64)

    def add(self, items: np.ndarray) -> None:
        """Give each new item a random key, and keep the items with the lowest keys so far, in the order of those."""
        keys = np.concatenate([self._keys, self._random.random(len(items))])
        items = np.concatenate([self.items, items])
        kept = np.argpartition(keys, min(self._size, len(keys) - 1))[: self._size]
        kept = kept[np.argsort(keys[kept])]
        self._keys = keys[kept]
        self.items = items[kept]


class SceneSet:
    """The training scenes of one model, with their classes merged into one legend.

    Labels and histograms are spooled to one temporary file, and views are opened on demand, so any number of scenes
    fits in memory. A scene without a labelled pixel is left out.

    Args:
        stack: Holds the superpixels and histograms that have to be made, for as long as the scenes are sampled.
        scenes: The files of the scenes.
        bands: The bands to take, by name or number, or nothing to take all.
        legend: The classes given with `--legend`, which may be empty.
        needs_histograms: Whether to read the angular histograms of superpixels too.
        needs_heights: Whether to read the surface models too.
        seed: The seed for sampling the anchors.

    Attributes:
        scenes: The scenes, ready to be sampled.
        legend: The classes that have pixels to train on.
        density: Whether the labels are dense.
        imagery: The bands, units and resolution of the first view, which the others match.
        bins: The bins of the histograms, if they are used.
        superpixels: How the first scene's superpixels were made, if they are used.
        band_sample: Pixels from all the views, as bands x pixels.
        statistics: The statistics of each band, over all the views.
        footprints: The labelled pixels of each scene.
    """

    def __init__(
        self,
        stack: ExitStack,
        scenes: Sequence[Scene],
        bands: Sequence[str],
        legend: Legend,
        needs_histograms: bool,
        needs_heights: bool,
        seed: int,
    ) -> None:
        self._stack = stack
        self._needs_heights = needs_heights
        self.density = LabelDensity()
        self._random = np.random.default_rng(seed)
        self._scene_count = len(scenes)
        self._pool = RasterPool()
        self._band_samples: list[np.ndarray] = []
        self._palette: dict[int, str] = {}
        self._first_view = self._pool.get(scenes[0].views[0])
        self.imagery = Imagery.of(self._first_view, bands)
        self.bins = common_bins(scenes, self.imagery.wanted_bands) if needs_histograms else None
        self.superpixels: SuperpixelSettings = {}
        # Each reader keeps a cache, so only those of the latest scenes are kept.
        self._heights = lru_cache(_MAX_HEIGHT_READERS)(self._open_heights)
        with tempfile.TemporaryFile(prefix="matcli-") as spool:
            tracked = track(scenes, "reading the labels", len(scenes))
            indexed = [entry for scene in tracked if (entry := self._index(scene, legend, spool))]
            if not indexed:
                raise InputError(f"{scenes[0].mask}: has no labelled pixel to train on; check it, and --legend")
            spool.flush()
            spooled = np.asarray(np.memmap(spool, np.uint8, "r"))  # The mapping outlives the file.
        self.legend, id_tables = merged_legends([entry.legend for entry in indexed])
        if len(self.legend) < 2:
            [only] = (class_title(*item) for item in self.legend.items())
            raise InputError(
                f"{scenes[0].mask}: has only the class '{only}' to train on; label at least two, "
                "or for a labelling tool's export give a --legend whose id 0 is 'background'"
            )
        _warn_of_classes_without_pixels(legend, self.legend)
        class_numbers = np.full(ID_COUNT, -1, np.int16)  # By merged id.
        class_numbers[list(self.legend)] = range(len(self.legend))
        self.scenes = [
            self._labelled_scene(entry, class_numbers[id_table], spooled)
            for entry, id_table in zip(indexed, id_tables, strict=True)
        ]
        self.band_sample = np.concatenate(self._band_samples, axis=1)
        self.statistics = BandStatistics.of(self.band_sample, self._first_view.name)
        self.footprints = [
            Footprint.of(scene.labels, entry.grid, entry.content_keys)
            for scene, entry in zip(self.scenes, indexed, strict=True)
        ]

    def _open_heights(self, dsm: Location, view: Location) -> HeightsAboveGround:
        from matcli.satellite.above_ground import HeightsAboveGround

        return HeightsAboveGround(self._pool.get(dsm), self._pool.get(view))

    def _index(self, scene: Scene, legend: Legend, spool: IO[bytes]) -> _IndexedScene | None:
        """Check a scene, spool its labels and histograms, and sample its bands. Return None if it has no labels."""
        if scene.mask is None:
            raise InputError(f"{scene.name}: has no mask; fill in the mask column, or mark its rows as test")
        with ExitStack() as stack:
            views = open_scene_views(stack, scene.views, self.imagery.wanted_bands)
            grid = views[0].grid
            bands = self.imagery.bands_in(views[0], self._first_view.name)
            mask = open_mask(stack, scene.mask, views[0], legend)
            self._require_same_palette(mask)
            labels_offset = spool.tell()
            areas, anchors = self._spool_labels(mask, grid.shape, spool)
            if not anchors:
                log.info(f"{mask.name}: has no labelled pixel to train on, and is left out")
                return None
            spool.write(bytes(-spool.tell() % 8))  # Aligns the next array.
            histograms_offset = spool.tell()
            histograms_shape = None
            if self._needs_heights:
                if not scene.dsm:
                    raise InputError(
                        f"{scene.name}: has no dsm, and other scenes have one; give one for all, or for none"
                    )
                self._heights(str(scene.dsm), str(scene.views[0]))  # Refuses one that does not fit.
            if self.bins:
                scene = with_histograms(self._stack, scene, self.bins, self.imagery.wanted_bands, self.superpixels)
                histograms = open_histograms(stack, scene, views[0])
                self.superpixels = self.superpixels or superpixel_settings(histograms.segments)
                require_same_bins(histograms, self.bins, "the first scene")
                spool.write(np.ascontiguousarray(histograms.table).data)
                histograms_shape = histograms.table.shape
            pixels_per_view = _STATISTICS_PIXELS // self._scene_count // len(views)
            self._band_samples += [band_sample(view, bands, pixels_per_view) for view in views]
            return _IndexedScene(
                scene=scene,
                grid=grid,
                bands=[[view.stored_order[band] for band in bands] for view in views],
                content_keys=[] if grid.crs else sorted(set(map(content_key, views))),
                legend=present_classes(mask.legend, areas),
                areas=areas,
                anchors=anchors,
                labels_offset=labels_offset,
                histograms_offset=histograms_offset,
                histograms_shape=histograms_shape,
            )

    def _require_same_palette(self, mask: Mask) -> None:
        """Raise InputError if a palette index has another colour in an earlier mask.

        Such indices were numbered by the program that saved each mask, so they do not stand for the same classes.
        """
        for number, colour in mask.palette.items():
            if self._palette.setdefault(number, colour) != colour:
                raise InputError(
                    f"{mask.name}: its palette has {colour} at index {number}, and an earlier mask has "
                    f"{self._palette[number]}; give --legend with each class's color"
                )

    def _spool_labels(self, mask: Mask, shape: Shape, spool: IO[bytes]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Write a mask's uint16 ids, with its test pixels unlabelled. Return each id's area and its anchors."""
        width = shape[1]
        max_anchors = max(_ANCHORS_PER_CLASS // self._scene_count, _MIN_ANCHORS_PER_SCENE)
        areas = np.zeros(ID_COUNT, np.int64)
        # For each id, a sample of the flat indices of its pixels.
        reservoirs: dict[int, _Reservoir] = defaultdict(lambda: _Reservoir(max_anchors, self._random))
        for strip in tiles(shape, (max(_STRIP_PIXELS // width, 1), width)):
            ids, use = mask.read(strip)
            ids = np.where(use == TEST, UNLABELLED, ids)
            self.density.add(ids)
            ids = ids.ravel()
            spool.write(ids.data)
            counts = np.bincount(ids, minlength=ID_COUNT)
            areas += counts
            for class_id in np.flatnonzero(counts[:UNLABELLED]).tolist():
                reservoirs[class_id].add(np.flatnonzero(ids == class_id) + strip.top * width)
        anchors = {class_id: np.column_stack(np.divmod(sample.items, width)) for class_id, sample in reservoirs.items()}
        return areas, anchors

    def _labelled_scene(self, entry: _IndexedScene, classes: np.ndarray, spooled: np.ndarray) -> LabelledScene:
        """Return a scene that is ready to be sampled. `classes` has the class number of each of its mask's ids."""
        scene = entry.scene
        pool = self._pool
        anchors: dict[int, np.ndarray] = {}
        for class_id, points in entry.anchors.items():  # Several ids may have been merged into one class.
            label = int(classes[class_id])
            anchors[label] = np.concatenate([anchors[label], points]) if label in anchors else points
        is_class = classes >= 0
        areas = np.bincount(classes[is_class], weights=entry.areas[is_class], minlength=len(self.legend))
        labels = _spooled_array(spooled, entry.labels_offset, entry.grid.shape, np.uint16)

        def read_view(view: int, window: Window) -> np.ndarray:
            return pool.get(scene.views[view]).read_float(window, entry.bands[view])

        def read_segments(window: Window) -> np.ndarray:
            assert scene.superpixels
            return read_ids(pool.get(scene.superpixels), window)

        def read_heights(window: Window) -> np.ndarray:
            return self._heights(str(scene.dsm), str(scene.views[0])).read(window)

        readers = [partial(read_view, view) for view in range(len(scene.views))]
        views = Views(entry.grid.shape, readers, read_heights if self._needs_heights else None)
        if entry.histograms_shape is not None:
            histograms = _spooled_array(spooled, entry.histograms_offset, entry.histograms_shape, np.float32)
            views = replace(views, read_segments=read_segments, histograms=histograms)
        return LabelledScene(labels, classes, anchors, areas, views)


def _spooled_array(spooled: np.ndarray, offset: int, shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Return the array that starts at `offset` in the bytes of the spool file, without copying it."""
    return np.frombuffer(spooled.data, dtype, math.prod(shape), offset).reshape(shape)


def _warn_of_classes_without_pixels(given: Legend, learned: Legend) -> None:
    """Log a warning that names the classes of `--legend` which the model will not have."""
    learned_keys = {class_key(class_title(*item)) for item in learned.items()}
    given_names = [class_title(*item) for item in classes_of(given).items()]
    if absent := [name for name in given_names if class_key(name) not in learned_keys]:
        log.warning(
            f"--legend: these classes have no pixels to train on, and will not be mapped: {listing(absent, 20)}"
        )
