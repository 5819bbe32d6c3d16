"""The part of `predict` that makes maps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matcli.datasets.sources import Source, photo_manifest
from matcli.errors import InputError, UsageError
from matcli.geo.class_rasters import class_output, write_classes
from matcli.geo.footprints import footprints_under, sampled_pixels_under
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.geotiffs import Layout, raster_output, raster_writer
from matcli.geo.legends import UNLABELLED
from matcli.geo.masks import MAP
from matcli.geo.rasters import Grid, Raster, open_raster, require_same_grid
from matcli.geo.segments import read_ids
from matcli.io import streams
from matcli.io.locations import Location, real_path
from matcli.io.metadata import Provenance, RasterMeta, provenance
from matcli.io.models import fingerprint
from matcli.io.names import distinct_names
from matcli.scene.histograms import SceneHistograms, open_histograms, require_same_bins
from matcli.scene.model import SceneModel
from matcli.scene.scenes import Scene, scenes_of
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, absolute, write_manifest
from matcli.tables.selection import no_rows_error, select_split
from matcli.tables.sharding import select_shard
from matcli.tiles import Window
from matcli.training.hardware import Compute

if TYPE_CHECKING:
    from matcli.scene.mapping import Mapper

# The columns that the table of maps takes over from the manifest, after `path`.
_COPIED_COLUMNS = ("sample", "view", "mask", "split")


@dataclass(frozen=True, kw_only=True)
class MapOptions:
    """The options of `predict` for a scene model. `matcli.stages.predict.predict` describes each of them."""

    split: str | None = None
    shard: str | None = None
    superpixels: Location | None = None
    anghist: Location | None = None
    out_dir: Location | None = None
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


def predict_scenes(
    sources: Sequence[Source], model: SceneModel, output: Location | None, compute: Compute, options: MapOptions
) -> None:
    """Write the map of one scene to `output`, or with `out_dir` write maps there and a table of them to `output`.

    Args:
        sources: The aligned views of one scene, or manifests of scenes.
        model: The scene model.
        output: The map or the table to write. None or `-` is standard output.
        compute: The device and the precision.
        options: The other options of `predict`.
    """
    _check_options(options, model, compute)
    are_views = all(is_raster(*source) for source in sources)
    if options.shard and (options.out_dir is None or are_views):
        raise UsageError("with a scene model, --shard takes a manifest of scenes and --out-dir")
    if are_views:
        local_paths = {location: path for location, path, _ in sources}
        scenes = [Scene([location for location, _, _ in sources], None, options.superpixels, options.anghist)]
        protected = [options.superpixels, options.anghist]
    else:
        local_paths = {}
        scenes, protected = _manifest_scenes(sources, options)
    writer = _MapWriter(model, compute, options, local_paths, protected)
    if options.out_dir is not None:
        _write_folder_of_maps(writer, scenes, options.out_dir, output)
        return
    if len(scenes) > 1:
        raise UsageError(f"these are {len(scenes)} scenes; give --out-dir for their maps")
    streams.require_distinct_outputs(options.confidence, output, "--confidence")
    writer.write(scenes[0], output, options.confidence)


def _check_options(options: MapOptions, model: SceneModel, compute: Compute) -> None:
    """Raise UsageError for a precision, or a way of joining views, that this model does not have."""
    if compute.precision == "int8" or options.multiview not in ("voting", "average", "none"):
        raise UsageError("a scene model takes --precision auto, fp32 or bf16, and --multiview voting, average or none")
    if options.maps_each_view and (options.out_dir is None or not model.spec.backbone):
        raise UsageError(
            "--multiview none makes a map of each view; it needs --out-dir, and a model other than pixelnet"
        )


def _manifest_scenes(sources: Sequence[Source], options: MapOptions) -> tuple[list[Scene], list[Location | None]]:
    """Return the scenes to map, and the files of all the manifest's scenes, whatever their split."""
    if options.superpixels or options.anghist:
        raise UsageError("a manifest names the superpixels and anghist of each scene; leave out those options")
    manifest = photo_manifest(sources)
    refuse_leaks(manifest)
    scenes = scenes_of(select_split(manifest, options.split))
    if not scenes:
        raise no_rows_error(manifest.name, options.split)
    return scenes, [file for scene in scenes_of(manifest) for file in scene.files]


def _write_folder_of_maps(
    writer: "_MapWriter", scenes: Sequence[Scene], out_dir: Location, output: Location | None
) -> None:
    """Write this shard's maps into `out_dir`, and a table of them to `output`."""
    options = writer.options
    if options.confidence is not None and real_path(options.confidence) == real_path(out_dir):
        raise UsageError("with --out-dir, --confidence names another folder; give two")
    if options.maps_each_view:
        scenes = [
            replace(scene, views=[view], rows=scene.rows[index : index + 1])
            for scene in scenes
            for index, view in enumerate(scene.views)
        ]
    scene_by_path = {absolute(name, out_dir): scene for scene, name in zip(scenes, _file_names(scenes), strict=True)}
    job = ["predict", options.recorded(), fingerprint(None, *writer.model.weights.values())]
    table = select_shard(_table_of_maps(scene_by_path, options.maps_each_view), options.shard, job)
    with streams.output(output, writer.protected) as scratch:
        for row in table:
            path = Path(row["path"])
            confidence = options.confidence and Path(options.confidence, path.name)
            writer.write(scene_by_path[row["path"]], path, confidence)
        write_manifest(scratch, output, table.columns, table)


def _table_of_maps(scene_by_path: Mapping[str, Scene], maps_each_view: bool) -> Manifest:
    """Return a manifest with a row for each map, which copies some columns from the row of the scene's first view."""
    rows = [(scene.rows[0] if scene.rows else {}) | {"path": path} for path, scene in scene_by_path.items()]
    columns = [column for column in _COPIED_COLUMNS if any(column in row for row in rows)]
    if "view" in columns and not maps_each_view:
        columns.remove("view")
    return Manifest("maps", ["path", *columns], lambda: iter(rows))


def _file_names(scenes: Sequence[Scene]) -> list[str]:
    """Return a distinct file name for each scene's map: its sample, and its first view's name if that is not enough."""
    uses = Counter(scene.sample for scene in scenes)
    names = (
        scene.sample if scene.sample and uses[scene.sample] == 1 else f"{scene.sample}-{Path(scene.views[0]).stem}"
        for scene in scenes
    )
    return [name + ".tif" for name in distinct_names(names)]


@dataclass
class _MapWriter:
    """Writes the maps of one run.

    Attributes:
        model: The scene model.
        compute: The device and the precision.
        options: The other options of the run.
        local_paths: The files that hold the views given directly, of which one may have come through a pipe.
        protected: The inputs that no output may replace.
    """

    model: SceneModel
    compute: Compute
    options: MapOptions
    local_paths: Mapping[Location, Path]
    protected: Sequence[Location | None]

    @cached_property
    def mapper(self) -> "Mapper":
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
            readers = [self._view_reader(raster, first) for raster in rasters]
            histograms = None
            if model.histograms:
                histograms = open_histograms(stack, scene, first)
                require_same_bins(histograms, model.histograms, "the model")
            scratch = stack.enter_context(class_output(target, model.legend, self.protected))
            made_by = provenance("predict", arch=model.spec.arch, views=len(rasters), **self.options.recorded())
            write_confidence = None
            if confidence is not None:
                write_confidence = self._open_confidence(stack, confidence, first.grid, made_by)
            mapped_tiles = self._map(first.grid, readers, histograms)
            mapped_pixels = 0

            def class_tiles() -> Iterator[tuple[Window, np.ndarray]]:
                nonlocal mapped_pixels
                for tile, ids, tile_confidence in mapped_tiles:
                    mapped_pixels += int(np.count_nonzero(ids != UNLABELLED))
                    if write_confidence:
                        write_confidence(tile, tile_confidence[None])
                    yield tile, ids[None]

            meta = self._map_meta(rasters, made_by)
            write_classes(scratch, first, model.legend, meta, class_tiles(), self.options.co)
            if not mapped_pixels and not self.options.maps_each_view:
                raise InputError(f"{scene.name}: no view has a valid pixel; check the stages that made them")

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
        return stack.enter_context(raster_writer(scratch, layout, self.options.co))

    def _map(
        self, grid: Grid, readers: Sequence[Callable[[Window], np.ndarray]], histograms: SceneHistograms | None
    ) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """Return the tiles of a scene's map, as `Mapper.map` yields them."""
        from matcli.scene.mapping import Views

        if histograms is None:
            return self.mapper.map(Views(grid.shape, readers))
        return self.mapper.map(Views(grid.shape, readers, partial(read_ids, histograms.segments), histograms.table))

    def _map_meta(self, views: Sequence[Raster], made_by: Provenance) -> RasterMeta:
        """Return a map's description. It tells which pixels the model was trained on, so that no score counts them."""
        return {
            "kind": MAP,
            **made_by,
            "simulated": any(view.is_simulated for view in views),
            "footprints": [asdict(footprint) for footprint in footprints_under(views, self.model.footprints)],
            "trained_pixels": sampled_pixels_under(views, self.model.sampled_pixels),
        }
