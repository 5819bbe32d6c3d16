"""The part of `predict --dense` that writes a map of each photo."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matcli.datasets.sources import Source, photo_manifest
from matcli.errors import InputError, UsageError
from matcli.geo.class_pictures import is_png, write_class_png
from matcli.geo.class_rasters import class_output, write_classes
from matcli.geo.imagery_links import imagery_links
from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, numbered_legend
from matcli.geo.masks import MAP
from matcli.geo.rasters import open_raster
from matcli.imaging.edge_filter import class_map
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.names import distinct_names
from matcli.io.photos import UnreadablePhoto, read_with_alpha
from matcli.photo.answers import Answers
from matcli.photo.dense import cell_answers, windows_for
from matcli.photo.encoding import photo_encoder
from matcli.photo.inference import load_engine
from matcli.photo.loading import bits_of
from matcli.photo.model import Model
from matcli.photo.prediction import PredictionOptions
from matcli.photo.row_loading import UnreadablePhotos
from matcli.progress import track
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, absolute, base_folder, files_read, with_bits, write_manifest
from matcli.tables.selection import chosen_rows
from matcli.tables.sharding import select_shard
from matcli.tiles import Window

_COPIED_COLUMNS = ("sample", "mask", "split")  # The table of maps takes these over from the manifest.
_PHOTO = "photo"  # The key under which a row of that table holds its photo.


@dataclass(frozen=True)
class DenseOutputs:
    """Where the maps go. `matcli.stages.predict.predict` explains the fields."""

    output: Location | None
    out_dir: Location | None = None
    format: str | None = None
    co: Mapping[str, str] | None = None


def map_photos(
    sources: Sequence[Source], model: Model, name: str, outputs: DenseOutputs, options: PredictionOptions
) -> None:
    """Write the map of one photo, or with `out_dir` a map of each photo and a table of them."""
    fingerprint = Answers(model, name, 1, True).fingerprint
    if len(model.classes) > MAX_ID:
        raise InputError(f"{name}: has {len(model.classes)} classes, and a map holds {MAX_ID}; use fewer")
    manifest = with_bits(photo_manifest(sources, with_unlabelled=True), options.bits)
    protected = list(files_read([], manifest))
    rows = list(chosen_rows(manifest, options.split))
    if outputs.out_dir is None:
        if len(rows) > 1 or options.shard or outputs.format:
            raise UsageError("give --out-dir for the maps of several photos, and with --shard or --format")
        list(_write_maps([rows[0] | {_PHOTO: rows[0]["path"]}], model, name, outputs, options, protected))
        return
    names = distinct_names(Path(row["path"]).stem for row in rows)
    paths = [absolute(f"{stem}.{outputs.format or 'tif'}", outputs.out_dir) for stem in names]
    table = Manifest(
        manifest.name,
        ["path", _PHOTO, *(column for column in _COPIED_COLUMNS if column in manifest.columns)],
        lambda: (row | {"path": path, _PHOTO: row["path"]} for row, path in zip(rows, paths, strict=True)),
    )
    table = select_shard(table, options.shard, ["predict", "dense", options.compute.precision, fingerprint])
    with streams.output(outputs.output, protected) as scratch:
        written = _write_maps(list(table), model, name, outputs, options, protected)
        if base := base_folder(outputs.output):
            written = (row | {_PHOTO: os.path.relpath(row[_PHOTO], base)} for row in written)
        write_manifest(scratch, outputs.output, table.columns, written)


def _write_maps(
    rows: Sequence[Row],
    model: Model,
    name: str,
    outputs: DenseOutputs,
    options: PredictionOptions,
    protected: Sequence[Location | None],
) -> Iterator[Row]:
    """Map the photo of each row, and yield the row once its map is written."""
    encoder = photo_encoder(model, name)
    unreadable = UnreadablePhotos(options.skip_unreadable)

    def readable() -> Iterator[tuple[Row, np.ndarray, np.ndarray | None]]:
        for row in rows:
            try:
                yield row, *read_with_alpha(row[_PHOTO], bits=bits_of(row))
            except UnreadablePhoto as error:
                unreadable.skip(error)

    engine = load_engine(encoder, len(rows) * len(windows_for(model, quick=False)), options.compute)
    meta: RasterMeta = {"kind": MAP, **provenance("predict", arch=encoder.spec.arch, dense=True)}
    answered = cell_answers(model, engine, readable(), lambda entry: entry[1], quick=False)
    kept = 0
    for (row, photo, alpha), answers in track(answered, "mapping photos", len(rows)):
        ids = class_map(answers.cells, photo, (photo.shape[0], photo.shape[1])) + 1
        if alpha is not None:
            ids[alpha == 0] = UNLABELLED
        target = outputs.output if outputs.out_dir is None else row["path"]
        _write_map(ids, row[_PHOTO], target, numbered_legend(model.classes), meta, outputs.co, protected)
        kept += 1
        yield row
    unreadable.report(kept)


def _write_map(
    ids: np.ndarray,
    photo: str,
    target: Location | None,
    legend: Legend,
    meta: RasterMeta,
    creation: Mapping[str, str] | None,
    protected: Sequence[Location | None],
) -> None:
    """Write height x width class ids. A GeoTIFF gets the place on the ground of its `photo`, if that has one."""
    tiles = [(Window(0, 0, *ids.shape), ids[None])]
    with ExitStack() as stack:
        like = stack.enter_context(open_raster(photo))
        meta = {**meta, "imagery": imagery_links([like], target)}
        if not is_png(target):
            write_classes(
                stack.enter_context(class_output(target, legend, protected)), like, legend, meta, tiles, creation
            )
        elif like.is_photo and not creation:
            scratch = stack.enter_context(streams.output(target, protected, binary=True))
            write_class_png(scratch, like.grid.shape, legend, meta, tiles)
        else:
            raise UsageError(f"{target}: a PNG holds neither a place on the ground nor --co; name the map .tif")
