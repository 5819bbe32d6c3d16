"""The labelled scenes that `train` learns from, checked against each other and indexed for sampling."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from matcli.datasets.crops import LabelledScene
from matcli.datasets.masks import TEST, Mask, merged_legends, open_mask, with_unnamed
from matcli.datasets.scenes import Imagery, Scene
from matcli.errors import InputError
from matcli.imaging.matching import BandStatistics, band_sample
from matcli.io.legends import MOST_ID, Legend, title
from matcli.io.raster_pool import RasterPool
from matcli.io.rasters import open_views
from matcli.io.segments import read_ids
from matcli.io.streams import Location
from matcli.progress import log, track
from matcli.stages.scene_inputs import open_histograms, require_same_bins, scene_key
from matcli.tiles import Shape, Window, tiles

_ANCHORS = 20_000  # Of each class, over all scenes.
_SAMPLED_PIXELS = 1_000_000
_REMEMBERED_PIXELS = 8  # Of each class in each scene.


@dataclass(frozen=True)
class _Indexed:
    scene: Scene
    shape: Shape
    bands: list[int]
    keys: set[str]
    legend: Legend
    labels_start: int
    areas: np.ndarray  # By the mask's own ids, as are the anchors.
    anchors: dict[int, np.ndarray]
    table_start: int
    table_shape: tuple[int, ...] | None


class SceneSet:
    """Labels and histograms go to one temporary file, and views are opened on demand, so any number of scenes fits."""

    def __init__(
        self, scenes: Sequence[Scene], bands: Sequence[str], legend: Legend, with_histograms: bool, seed: int
    ) -> None:
        self.bins: dict[str, Any] | None = None
        self._random, self._count, self._pool = np.random.default_rng(seed), len(scenes), RasterPool()
        self._samples: list[np.ndarray] = []
        self._first = self._pool.get(scenes[0].views[0])
        self.imagery = Imagery.of(self._first, bands)
        with tempfile.TemporaryFile(prefix="matcli-") as spool:
            tracked = track(scenes, "reading the labels", len(scenes))
            indexed = [entry for scene in tracked if (entry := self._index(scene, legend, with_histograms, spool))]
            if not indexed:
                raise InputError(f"{scenes[0].mask}: has no labelled pixel to train on; check it, and --legend")
            spool.flush()
            stored = np.asarray(np.memmap(spool, np.uint8, "r"))
        self.legend, tables = merged_legends([entry.legend for entry in indexed])
        if len(self.legend) < 2:
            [only] = (title(*item) for item in self.legend.items())
            raise InputError(f"{scenes[0].mask}: has only the class '{only}' to train on; label at least two")
        numbers = np.full(MOST_ID + 1, -1, np.int16)
        numbers[list(self.legend)] = range(len(self.legend))
        self.scenes = [self._labelled(one, numbers[table], stored) for one, table in zip(indexed, tables, strict=True)]
        self.statistics = BandStatistics.of(np.concatenate(self._samples, axis=1), self._first.name)
        self.trained_pixels = {
            key: np.concatenate([points[:_REMEMBERED_PIXELS] for points in entry.anchors.values()]).astype(np.int32)
            for entry in indexed
            for key in sorted(entry.keys)
        }

    def _index(self, scene: Scene, legend: Legend, with_histograms: bool, spool: IO[bytes]) -> _Indexed | None:
        if scene.mask is None:
            raise InputError(f"{scene.name}: has no mask; fill in the mask column, or mark its rows as test")
        with ExitStack() as stack:
            views = open_views(stack, scene.views)
            shape, bands = views[0].grid.shape, self.imagery.bands_in(views[0], self._first.name)
            mask, labels_start = open_mask(stack, scene.mask, views[0], legend), spool.tell()
            areas, anchors = self._spool_labels(mask, shape, spool)
            if not anchors:
                log.info(f"{mask.name}: has no labelled pixel to train on, and is left out")
                return None
            spool.write(bytes(-spool.tell() % 8))
            table_start, table_shape = spool.tell(), None
            if with_histograms:
                histograms = open_histograms(stack, scene, views[0])
                self.bins = self.bins or histograms.bins
                require_same_bins(histograms, self.bins, "the first scene")
                spool.write(np.ascontiguousarray(histograms.table).data)
                table_shape = histograms.table.shape
            self._samples += [band_sample(view, bands, _SAMPLED_PIXELS // self._count // len(views)) for view in views]
            keys, classes = set(map(scene_key, views)), with_unnamed(mask.legend, areas)
        return _Indexed(scene, shape, bands, keys, classes, labels_start, areas, anchors, table_start, table_shape)

    def _spool_labels(self, mask: Mask, shape: Shape, spool: IO[bytes]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Write the ids that may be trained on. Returns each id's area, and an even sample of its pixels."""
        areas, most = np.zeros(MOST_ID + 1, np.int64), max(_ANCHORS // self._count, 200)
        drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for strip in tiles(shape, (max((4 << 20) // shape[1], 1), shape[1])):
            ids, use = mask.read(strip)
            ids = (ids * (use != TEST)).ravel()
            spool.write(ids.data)
            counts = np.bincount(ids, minlength=len(areas))
            areas += counts
            for number in (np.flatnonzero(counts[1:]) + 1).tolist():
                # Every pixel draws a lot, and the lowest lots so far are kept.
                lots, places = drawn.get(number, (np.zeros(0), np.zeros(0, np.int64)))
                lots = np.concatenate([lots, self._random.random(counts[number])])
                places = np.concatenate([places, np.flatnonzero(ids == number) + strip.top * shape[1]])
                kept = np.argpartition(lots, min(most, len(lots) - 1))[:most]
                kept = kept[np.argsort(lots[kept])]
                drawn[number] = lots[kept], places[kept]
        return areas, {number: np.column_stack(np.divmod(places, shape[1])) for number, (_, places) in drawn.items()}

    def _labelled(self, entry: _Indexed, classes: np.ndarray, stored: np.ndarray) -> LabelledScene:
        scene, pool = entry.scene, self._pool
        anchors: dict[int, np.ndarray] = {}
        for number, points in entry.anchors.items():
            label = int(classes[number])
            anchors[label] = np.concatenate([anchors.get(label, points[:0]), points])
        segments: Location = scene.superpixels or ""
        table = None
        if entry.table_shape:
            table = stored[entry.table_start :][: 4 * math.prod(entry.table_shape)].view(np.float32)
            table = table.reshape(entry.table_shape)

        def read_view(view: int, window: Window) -> np.ndarray:
            return pool.get(scene.views[view]).read_float(window, entry.bands)

        return LabelledScene(
            stored[entry.labels_start :][: math.prod(entry.shape)].reshape(entry.shape),
            classes,
            anchors,
            np.bincount(classes[classes >= 0], entry.areas[classes >= 0], len(self.legend)),
            len(scene.views),
            read_view,
            (lambda window: read_ids(pool.get(segments), window)) if entry.table_shape else None,
            table,
        )
