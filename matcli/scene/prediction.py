"""The part of `predict` that makes maps: which scenes its inputs are, and where their maps go."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from matcli.datasets.sources import Source, photo_manifest
from matcli.errors import UsageError
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.rasters import open_raster
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, is_virtual, real_path
from matcli.io.models import ModelFile, fingerprint
from matcli.io.names import distinct_names
from matcli.progress import log
from matcli.scene.map_writer import MapOptions, MapWriter
from matcli.scene.model import SceneModel, load_scene_model
from matcli.scene.scenes import Scene, scenes_of
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, absolute, files_read, write_manifest
from matcli.tables.selection import no_rows_error, select_split
from matcli.tables.sharding import select_shard
from matcli.training.hardware import Compute

# The columns that the table of maps takes over from the manifest, after `path`.
_COPIED_COLUMNS = ("sample", "view", "mask", "split")


def predict_scenes(
    sources: Sequence[Source], file: ModelFile, output: Location | None, compute: Compute, options: MapOptions
) -> None:
    """Write the map of one scene to `output`, or with `out_dir` write maps there and a table of them to `output`.

    Args:
        sources: The aligned views of one scene, or manifests of scenes.
        file: The file of the scene model.
        output: The map or the table to write. None or `-` is standard output.
        compute: The device and the precision.
        options: The other options of `predict`.
    """
    model = load_scene_model(file)
    _check_options(options, model, compute)
    are_views = all(is_raster(*source) for source in sources)
    if options.shard and (options.out_dir is None or are_views):
        raise UsageError("with a scene model, --shard takes a manifest of scenes and --out-dir")
    with ExitStack() as stack:
        if options.dsm and not is_virtual(options.dsm):  # It may be a pipe, and is read for every scene.
            options = replace(options, dsm=stack.enter_context(streams.seekable(options.dsm)))
        if are_views:
            local_paths = {location: path for location, path, _ in sources}
            scenes = _scenes_of_images(sources, model, options)
            protected = [*local_paths, options.superpixels, options.anghist, options.dsm]
        else:
            local_paths = {}
            scenes, protected = _manifest_scenes(sources, options)
        # Shards share a folder of maps, and the table may go to a pipe.
        beside = (
            output if options.out_dir is None else Path(options.out_dir, f"maps{options.shard or ''}".replace("/", "-"))
        )
        job = [fingerprint(None, file.content), options.recorded(), dict(options.co or {}), compute.precision]
        checkpoint = stack.enter_context(resumable(beside, job, []))
        writer = stack.enter_context(closing(MapWriter(model, compute, options, local_paths, protected, checkpoint)))
        if options.out_dir is not None:
            _write_folder_of_maps(writer, scenes, options.out_dir, output)
            return
        if len(scenes) > 1:
            raise UsageError(f"these are {len(scenes)} scenes; give --out-dir for their maps")
        streams.require_distinct_outputs(options.confidence, output, "--confidence")
        writer.write(scenes[0], output, options.confidence)


def _scenes_of_images(sources: Sequence[Source], model: SceneModel, options: MapOptions) -> list[Scene]:
    """Return the scenes that images show. Those on one map grid are views of one scene, as are all that `align` wrote.

    Photos are separate scenes if there is a folder for their maps, or if the model only knows single photos.
    """
    images = [location for location, _, _ in sources]
    joins_views = bool(model.histograms) or model.spec.several_views
    knows_single_photos = model.imagery.resolution is None and not joins_views and not model.spec.scores_each_view
    one_scene = Scene(images, None, options.superpixels, options.anghist, options.dsm)
    if len(images) == 1 or options.superpixels or (options.out_dir is None and not knows_single_photos):
        return [one_scene]
    groups: dict[object, list[Location]] = {}
    for index, (location, path, _) in enumerate(sources):
        with open_raster(location, path) as image:
            is_separate = image.is_photo and not image.meta and not joins_views
            groups.setdefault(index if is_separate else str(image.grid), []).append(location)
    return [replace(one_scene, views=views) for views in groups.values()]


def _check_options(options: MapOptions, model: SceneModel, compute: Compute) -> None:
    """Raise UsageError for a precision, or a way of joining views, that this model does not have."""
    if compute.precision == "int8" or options.multiview not in ("voting", "average", "none"):
        raise UsageError("a scene model takes --precision auto, fp32 or bf16, and --multiview voting, average or none")
    if options.maps_each_view and (options.out_dir is None or not model.spec.backbone):
        raise UsageError(
            "--multiview none makes a map of each view; it needs --out-dir, and a model other than pixelnet"
        )
    if options.format and options.out_dir is None:
        raise UsageError("--format is for the maps in --out-dir; a single map is a PNG if its name ends in .png")
    if options.dsm and not model.spec.heights:
        log.warning("the model was trained without heights, so --dsm is not used")


def _manifest_scenes(sources: Sequence[Source], options: MapOptions) -> tuple[list[Scene], list[Location | None]]:
    """Return the scenes to map, and the files of all the manifest's scenes, whatever their split."""
    if options.superpixels or options.anghist:
        raise UsageError("a manifest names the superpixels and anghist of each scene; leave out those options")
    manifest = photo_manifest(sources, with_unlabelled=True)
    refuse_leaks(manifest)
    scenes = scenes_of(select_split(manifest, options.split))
    if not scenes:
        raise no_rows_error(manifest.name, options.split)
    scenes = [replace(scene, dsm=options.dsm or scene.dsm) for scene in scenes]
    return scenes, list(files_read([options.dsm], manifest))


def _write_folder_of_maps(
    writer: MapWriter, scenes: Sequence[Scene], out_dir: Location, output: Location | None
) -> None:
    """Write this shard's maps into `out_dir`, and a table of them to `output`."""
    options = writer.options
    if options.confidence is not None and real_path(options.confidence) == real_path(out_dir):
        raise UsageError("with --out-dir, --confidence names another folder; give two")
    if options.maps_each_view:
        scenes = [
            replace(scene, only_view=index, rows=scene.rows[index : index + 1])
            for scene in scenes
            for index in range(len(scene.views))
        ]
    paths = (absolute(f"{name}.{options.format or 'tif'}", out_dir) for name in _file_names(scenes))
    scene_by_path = dict(zip(paths, scenes, strict=True))
    job = ["predict", options.recorded(), fingerprint(None, *writer.model.weights.values())]
    table = select_shard(_table_of_maps(scene_by_path, options.maps_each_view), options.shard, job)
    with streams.output(output, writer.protected) as scratch:
        for row in table:
            path = Path(row["path"])
            confidence = options.confidence and Path(options.confidence, f"{path.stem}.tif")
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
    """Return a distinct name for each scene's map: its sample, and its first view's name if that is not enough."""
    uses = Counter(scene.sample for scene in scenes)
    names = (
        scene.sample
        if scene.sample and uses[scene.sample] == 1
        else f"{scene.sample}-{Path(scene.views[scene.only_view or 0]).stem}"
        for scene in scenes
    )
    return list(distinct_names(names))
