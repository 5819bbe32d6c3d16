"""The part of `predict` that makes maps."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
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
from matcli.geo.rasters import open_raster, require_same_grid
from matcli.geo.segments import read_ids
from matcli.io import streams
from matcli.io.locations import Location, real_path
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.models import fingerprint
from matcli.io.names import distinct_names
from matcli.scene.histograms import open_histograms, require_same_bins
from matcli.scene.model import SceneModel
from matcli.scene.scenes import Scene, scenes_of
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, absolute, write_manifest
from matcli.tables.selection import no_rows, select_split
from matcli.tables.sharding import own_shard
from matcli.tiles import Window
from matcli.training.hardware import Compute

if TYPE_CHECKING:
    from matcli.scene.mapping import Mapper

_TABLE_COLUMNS = ("path", "sample", "view", "mask", "split")


def predict_scenes(
    sources: Sequence[Source],
    model: SceneModel,
    output: Location | None,
    compute: Compute,
    *,
    split: str | None = None,
    shard: str | None = None,
    superpixels: Location | None = None,
    anghist: Location | None = None,
    out_dir: Location | None = None,
    multiview: str = "voting",
    confidence: Location | None = None,
    crf: bool = False,
    tile: int | None = None,
    co: Mapping[str, str] | None = None,
) -> None:
    """The views of one scene give a map. A manifest gives maps in `out_dir`, and a table of them."""
    if compute.precision == "int8" or multiview not in ("voting", "average", "none"):
        raise UsageError("a scene model takes --precision auto, fp32 or bf16, and --multiview voting, average or none")
    if multiview == "none" and (out_dir is None or not model.spec.backbone):
        raise UsageError(
            "--multiview none makes a map of each view; it needs --out-dir, and a model other than pixelnet"
        )
    are_views = all(is_raster(*source) for source in sources)
    if shard and (out_dir is None or are_views):
        raise UsageError("with a scene model, --shard takes a manifest of scenes and --out-dir")
    maker = _MapMaker(model, compute, {"multiview": multiview, "crf": crf, "tile": tile}, co)
    inputs: list[Location | None] = [superpixels, anghist]
    if are_views:
        maker.spooled = {location: path for location, path, _ in sources}
        scenes = [Scene([location for location, _, _ in sources], None, superpixels, anghist)]
    else:
        if superpixels or anghist:
            raise UsageError("a manifest names the superpixels and anghist of each scene; leave out those options")
        manifest = photo_manifest(sources)
        refuse_leaks(manifest)
        scenes = scenes_of(select_split(manifest, split))
        inputs += [file for scene in scenes_of(manifest) for file in scene.files]
        if not scenes:
            raise no_rows(manifest.name, split)
    if out_dir is None:
        if len(scenes) > 1:
            raise UsageError(f"these are {len(scenes)} scenes; give --out-dir for their maps")
        streams.keep_apart(confidence, output, "--confidence")
        maker.write(scenes[0], output, confidence, inputs)
        return
    if multiview == "none":
        scenes = [
            replace(scene, views=[view], rows=scene.rows[index : index + 1])
            for scene in scenes
            for index, view in enumerate(scene.views)
        ]
    names = _file_names(scenes)
    if confidence is not None and real_path(confidence) == real_path(out_dir):
        raise UsageError("with --out-dir, --confidence names another folder; give two")
    columns = [c for c in _TABLE_COLUMNS if c == "path" or any(c in row for s in scenes for row in s.rows[:1])]
    maps = {absolute(name, out_dir): scene for scene, name in zip(scenes, names, strict=True)}
    rows = [(scene.rows[0] if scene.rows else {}) | {"path": path} for path, scene in maps.items()]
    table = Manifest("maps", [c for c in columns if c != "view" or multiview == "none"], lambda: iter(rows))
    table = own_shard(table, shard, ["predict", maker.settings, fingerprint(None, *model.weights.values())])
    with streams.output(output, inputs) as scratch:
        for path in (Path(row["path"]) for row in table):
            maker.write(maps[str(path)], path, confidence and Path(confidence, path.name), inputs)
        write_manifest(scratch, output, table.columns, table)


def _file_names(scenes: Sequence[Scene]) -> list[str]:
    """By scene, with the first view's name where that alone would not tell them apart."""
    samples = [scene.rows[0].get("sample", "") if scene.rows else "" for scene in scenes]
    uses = Counter(samples)
    names = (
        sample if sample and uses[sample] == 1 else f"{sample}-{Path(scene.views[0]).stem}"
        for scene, sample in zip(scenes, samples, strict=True)
    )
    return [name + ".tif" for name in distinct_names(names)]


class _MapMaker:
    def __init__(
        self, model: SceneModel, compute: Compute, settings: dict[str, Any], co: Mapping[str, str] | None
    ) -> None:
        self.model, self.compute, self.settings, self.co = model, compute, settings, co
        self.spooled: dict[Location, Path] = {}

    @cached_property
    def mapper(self) -> "Mapper":
        """Made on first use, so that bad input is refused before torch loads."""
        from matcli.scene.mapping import Mapper
        from matcli.training.placement import place

        multiview, use_crf, tile = self.settings.values()
        return Mapper(self.model, place(self.compute), multiview == "voting", use_crf, tile)

    def write(
        self, scene: Scene, target: Location | None, confidence: Location | None, inputs: Sequence[Location | None]
    ) -> None:
        model = self.model
        with ExitStack() as stack:
            rasters = [stack.enter_context(open_raster(view, self.spooled.get(view))) for view in scene.views]
            first, readers = rasters[0], []
            for raster in rasters:
                require_same_grid(raster, first)
                if not model.applies_scale:
                    raster.ignore_scale()
                readers.append(partial(raster.read_float, bands=model.imagery.bands_in(raster, "the model")))
            lookup: dict[str, Any] = {}
            if model.histograms:
                histograms = open_histograms(stack, scene, first)
                require_same_bins(histograms, model.histograms, "the model")
                lookup = {"read_segments": partial(read_ids, histograms.segments), "histograms": histograms.table}
            scratch = stack.enter_context(class_output(target, model.legend, inputs))
            made_by = provenance("predict", arch=model.spec.arch, views=len(rasters), **self.settings)
            write_confidence = None
            if confidence is not None:
                layout = Layout(
                    first.grid, np.dtype(np.float32), ["confidence"], np.nan, {"kind": "confidence", **made_by}
                )
                path = stack.enter_context(raster_output(confidence, inputs))
                write_confidence = stack.enter_context(raster_writer(path, layout, self.co))
            mapper, mapped = self.mapper, []
            from matcli.scene.mapping import Views

            def tiles() -> Iterator[tuple[Window, np.ndarray]]:
                for tile, ids, certainty in mapper.map(Views(first.grid.shape, readers, **lookup)):
                    mapped.append(np.count_nonzero(ids != UNLABELLED))
                    if write_confidence:
                        write_confidence(tile, certainty[None])
                    yield tile, ids[None]

            meta: RasterMeta = {"kind": MAP, **made_by, "simulated": any(raster.is_simulated for raster in rasters)}
            meta["footprints"] = [asdict(footprint) for footprint in footprints_under(rasters, model.footprints)]
            meta["trained_pixels"] = sampled_pixels_under(rasters, model.sampled_pixels)
            write_classes(scratch, first, model.legend, meta, tiles(), self.co)
            if not sum(mapped) and self.settings["multiview"] != "none":
                raise InputError(f"{scene.name}: no view has a valid pixel; check the stages that made them")
