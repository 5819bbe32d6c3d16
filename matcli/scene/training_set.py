"""The labelled scenes that `train` learns from, checked against each other and indexed for sampling."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.footprints import Footprint, content_key
from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend, classes_of, title
from matcli.geo.mask_files import open_mask
from matcli.geo.masks import TEST, Mask, merged_legends, with_unnamed
from matcli.geo.raster_pool import RasterPool
from matcli.geo.rasters import Grid, open_views
from matcli.geo.segments import read_ids
from matcli.imaging.matching import BandStatistics, band_sample
from matcli.io.locations import Location
from matcli.io.metadata import HistogramBins
from matcli.progress import log, track
from matcli.scene.crops import LabelledScene
from matcli.scene.histograms import open_histograms, require_same_bins
from matcli.scene.scenes import Imagery, Scene
from matcli.tables.labels import class_key
from matcli.tiles import Shape, Window, tiles

_ANCHORS = 20_000  # Of each class, over all scenes.
_SAMPLED_PIXELS = 1_000_000


@dataclass(frozen=True)
class _Indexed:
    scene: Scene
    grid: Grid
    bands: list[list[int]]  # Of each view.
    content_keys: list[str]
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
        self.bins: HistogramBins | None = None
        self._random, self._count, self._pool = np.random.default_rng(seed), len(scenes), RasterPool()
        self._samples: list[np.ndarray] = []
        self._palette: dict[int, str] = {}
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
        _name_classes_without_pixels(legend, self.legend)
        numbers = np.full(ID_COUNT, -1, np.int16)
        numbers[list(self.legend)] = range(len(self.legend))
        self.scenes = [self._labelled(one, numbers[table], stored) for one, table in zip(indexed, tables, strict=True)]
        self.statistics = BandStatistics.of(np.concatenate(self._samples, axis=1), self._first.name)
        self.footprints = [
            Footprint.of(scene.labels, entry.grid, entry.content_keys)
            for scene, entry in zip(self.scenes, indexed, strict=True)
        ]

    def _index(self, scene: Scene, legend: Legend, with_histograms: bool, spool: IO[bytes]) -> _Indexed | None:
        if scene.mask is None:
            raise InputError(f"{scene.name}: has no mask; fill in the mask column, or mark its rows as test")
        with ExitStack() as stack:
            views = open_views(stack, scene.views)
            grid = views[0].grid
            bands = self.imagery.bands_in(views[0], self._first.name)
            mask, labels_start = open_mask(stack, scene.mask, views[0], legend), spool.tell()
            self._require_same_palette(mask)
            areas, anchors = self._spool_labels(mask, grid.shape, spool)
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
            keys = [] if grid.crs else sorted(set(map(content_key, views)))
            stored_bands = [[view.stored_order[band] for band in bands] for view in views]
            classes = with_unnamed(mask.legend, areas)
        return _Indexed(
            scene, grid, stored_bands, keys, classes, labels_start, areas, anchors, table_start, table_shape
        )

    def _require_same_palette(self, mask: Mask) -> None:
        """Indices that have other colours from mask to mask were numbered by the program that saved each."""
        for number, colour in mask.palette.items():
            if self._palette.setdefault(number, colour) != colour:
                raise InputError(
                    f"{mask.name}: its palette has {colour} at index {number}, and an earlier mask has "
                    f"{self._palette[number]}; give --legend with each class's color"
                )

    def _spool_labels(self, mask: Mask, shape: Shape, spool: IO[bytes]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Write the ids that may be trained on. Returns each id's area, and an even sample of its pixels."""
        areas, most = np.zeros(ID_COUNT, np.int64), max(_ANCHORS // self._count, 200)
        drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for strip in tiles(shape, (max((4 << 20) // shape[1], 1), shape[1])):
            ids, use = mask.read(strip)
            ids = np.where(use == TEST, UNLABELLED, ids).ravel()
            spool.write(ids.data)
            counts = np.bincount(ids, minlength=len(areas))
            areas += counts
            for number in np.flatnonzero(counts[:UNLABELLED]).tolist():
                # Reservoir sampling.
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
            return pool.get(scene.views[view]).read_float(window, entry.bands[view])

        return LabelledScene(
            stored[entry.labels_start :][: 2 * math.prod(entry.grid.shape)].view(np.uint16).reshape(entry.grid.shape),
            classes,
            anchors,
            np.bincount(classes[classes >= 0], entry.areas[classes >= 0], len(self.legend)),
            len(scene.views),
            read_view,
            (lambda window: read_ids(pool.get(segments), window)) if entry.table_shape else None,
            table,
        )


def _name_classes_without_pixels(given: Legend, learned: Legend) -> None:
    known = {class_key(title(*item)) for item in learned.items()}
    if absent := [name for item in classes_of(given).items() if class_key(name := title(*item)) not in known]:
        log.warning(
            f"--legend: these classes have no pixels to train on, and will not be mapped: {listing(absent, 20)}"
        )
