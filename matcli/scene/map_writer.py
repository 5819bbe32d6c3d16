"""Writing the map of one scene, with its confidence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.class_pictures import is_png, write_class_png
from matcli.geo.class_rasters import class_output, write_classes
from matcli.geo.cloud_optimized import cloud_optimized_writer
from matcli.geo.footprints import footprints_under, sampled_pixels_under
from matcli.geo.geotiffs import Layout, raster_output
from matcli.geo.imagery_links import imagery_links
from matcli.geo.legends import UNLABELLED
from matcli.geo.masks import MAP
from matcli.geo.rasters import Grid, Raster, open_raster
from matcli.geo.segments import read_ids
from matcli.geo.view_sets import require_same_grid
from matcli.io import streams
from matcli.io.checkpoints import Checkpoint
from matcli.io.locations import Location, is_virtual
from matcli.io.metadata import Provenance, RasterMeta, provenance
from matcli.progress import log
from matcli.scene.histograms import open_histograms, require_same_bins, with_histograms
from matcli.scene.model import SceneModel
from matcli.scene.resuming import MapProgress
from matcli.scene.scenes import Scene
from matcli.scene.views import Views
from matcli.tiles import Window
from matcli.training.hardware import Compute

if TYPE_CHECKING:
    from matcli.scene.mapping import Mapper


@dataclass(frozen=True, kw_only=True)
class MapOptions:
    """The options of `predict` for a scene model. `matcli.stages.predict.predict` describes each of them."""

    split: str | None = None
    shard: str | None = None
    dsm: Location | None = None
    superpixels: Location | None = None
    anghist: Location | None = None
    out_dir: Location | None = None
    format: str | None = None
    multiview: str = "voting"
    confidence: Location | None = None
    crf: bool = False
    tile: int | None = None
    co: Mapping[str, str] | None = None

    @property
    def maps_each_view(self) -> bool:
        """Whether each view gets a map of its own."""
        return self.multiview == "none"

    def recorded(self) -> dict[str, Any]:
        """Return the options that affect a map's pixels, for its provenance and for telling runs of shards apart."""
        return {"multiview": self.multiview, "crf": self.crf, "tile": self.tile}


@dataclass
class MapWriter:
    """Writes the maps of one run.

    Attributes:
        model: The scene model.
        compute: The device and the precision.
        options: The other options of the run.
        local_paths: The files that hold the views given directly, of which one may have come through a pipe.
        protected: The inputs that no output may replace.
        checkpoint: Where the run's progress is saved.
    """

    model: SceneModel
    compute: Compute
    options: MapOptions
    local_paths: Mapping[Location, Path]
    protected: Sequence[Location | None]
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    # The latest scene with its histograms, which the maps of its single views share, and their temporary files.
    _with_histograms: tuple[list[Location | None], Scene] | None = None
    _temporary_files: ExitStack = field(default_factory=ExitStack)

    def close(self) -> None:
        """Delete the superpixels and histograms that were made for the latest scene."""
        self._temporary_files.close()
        self._with_histograms = None

    @cached_property
    def mapper(self) -> Mapper:
        """The model, ready to run. It is made on first use, so that bad input is refused before torch loads."""
        from matcli.scene.mapping import Mapper
        from matcli.training.placement import place

        options = self.options
        return Mapper(self.model, place(self.compute), options.multiview == "voting", options.crf, options.tile)

    def write(self, scene: Scene, target: Location | None, confidence: Location | None) -> None:
        """Write a scene's map to `target`, and its confidence too if a file is given for that."""
        model = self.model
        with ExitStack() as stack:
            rasters = [stack.enter_context(open_raster(view, self.local_paths.get(view))) for view in scene.views]
            first = rasters[0]
            progress = MapProgress(self.checkpoint, scene, rasters, target, confidence)
            if progress.is_written():
                log.info(f"{target}: is finished already")
                return
            views = self.views(stack, scene, rasters)
            if is_png(target):
                if not first.is_photo or self.options.co:
                    raise UsageError(f"{target}: a PNG holds neither a place on the ground nor --co; name the map .tif")
                scratch = stack.enter_context(streams.output(target, self.protected, binary=True))
            else:
                scratch = stack.enter_context(class_output(target, model.legend, self.protected))
            made_by = provenance("predict", arch=model.spec.arch, views=len(views.scored), **self.options.recorded())
            write_confidence = None
            if confidence is not None:
                write_confidence = self._open_confidence(stack, confidence, first.grid, made_by)
            mapped_tiles = progress.mapped_tiles(self.mapper, views)
            mapped_pixels = 0

            def class_tiles() -> Iterator[tuple[Window, np.ndarray]]:
                nonlocal mapped_pixels
                for tile, ids, tile_confidence in mapped_tiles:
                    mapped_pixels += int(np.count_nonzero(ids != UNLABELLED))
                    if write_confidence and tile_confidence is not None:
                        write_confidence(tile, tile_confidence[None])
                    yield tile, ids[None]

            meta = self._map_meta(rasters, made_by)
            meta["imagery"] = imagery_links(rasters if scene.only_view is None else [rasters[scene.only_view]], target)
            if is_png(target):
                write_class_png(scratch, first.grid.shape, model.legend, meta, class_tiles())
            else:
                write_classes(scratch, first, model.legend, meta, class_tiles(), self.options.co)
            if not mapped_pixels and not self.options.maps_each_view:
                raise InputError(f"{scene.name}: no view has a valid pixel; check the stages that made them")
        progress.mark_written()

    def views(self, stack: ExitStack, scene: Scene, rasters: Sequence[Raster]) -> Views:
        """Check a scene against the model, and return all that the model reads of it."""
        model = self.model
        first = rasters[0]
        views = Views(first.grid.shape, [self._view_reader(raster, first) for raster in rasters])
        if scene.only_view is not None:
            views = replace(views, only_view=scene.only_view)
            if not model.histograms:  # Only AngLNet draws on all the views even for the map of one.
                views = Views(views.shape, views.scored)
        if model.spec.heights:
            if not scene.dsm:
                raise InputError(
                    f"{scene.name}: the model was trained with heights; give the surface model with --dsm or in a dsm "
                    "column, or train without one"
                )
            from matcli.satellite.above_ground import HeightsAboveGround

            dsm = stack.enter_context(open_raster(scene.dsm))
            views = replace(views, read_heights=HeightsAboveGround(dsm, first).read)
        if model.histograms:
            histograms = open_histograms(stack, self._completed(scene), first)
            require_same_bins(histograms, model.histograms, "the model")
            views = replace(views, read_segments=partial(read_ids, histograms.segments), histograms=histograms.table)
        return views

    def _completed(self, scene: Scene) -> Scene:
        """Return the scene with superpixels and histograms, which are made as the model's were if it lacks them."""
        model = self.model
        assert model.histograms
        if not self._with_histograms or self._with_histograms[0] != scene.files:
            self._temporary_files.close()
            views = [view if is_virtual(view) else self.local_paths.get(view, view) for view in scene.views]
            completed = with_histograms(
                self._temporary_files,
                replace(scene, views=views),
                model.histograms,
                model.imagery.wanted_bands,
                model.superpixels,
                model.applies_scale,
            )
            self._with_histograms = (scene.files, completed)
        return self._with_histograms[1]

    def _view_reader(self, view: Raster, first_view: Raster) -> Callable[[Window], np.ndarray]:
        """Check a view against the scene and the model, and return a function that reads the model's bands of it."""
        require_same_grid(view, first_view)
        if not self.model.applies_scale:
            view.ignore_scale()
        return partial(view.read_float, bands=self.model.imagery.bands_in(view, "the model"))

    def _open_confidence(
        self, stack: ExitStack, target: Location, grid: Grid, made_by: Provenance
    ) -> Callable[[Window, np.ndarray], None]:
        """Open a float32 raster, and return the function that writes a tile of it, given as 1 x height x width."""
        layout = Layout(grid, np.dtype(np.float32), ["confidence"], np.nan, {"kind": "confidence", **made_by})
        scratch = stack.enter_context(raster_output(target, self.protected))
        return stack.enter_context(cloud_optimized_writer(scratch, layout, self.options.co))

    def _map_meta(self, views: Sequence[Raster], made_by: Provenance) -> RasterMeta:
        """Return a map's description. It tells which pixels the model was trained on, so that no score counts them."""
        return {
            "kind": MAP,
            **made_by,
            "simulated": any(view.is_simulated for view in views),
            "footprints": [asdict(footprint) for footprint in footprints_under(views, self.model.footprints)],
            "trained_pixels": sampled_pixels_under(views, self.model.sampled_pixels),
        }
