"""The `predict` stage, for files and for a live stream."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from matcli.datasets.sources import open_sources
from matcli.errors import UsageError
from matcli.io.checkpoints import Checkpoint
from matcli.io.locations import Location, as_list, display_name, is_standard
from matcli.io.models import SCENE_KIND, open_model_file
from matcli.option_values import flag_of, given
from matcli.photo.answers import Answers, without_answers
from matcli.photo.encoding import encode_rows, photo_encoder
from matcli.photo.model import load_model, open_model
from matcli.photo.prediction import PredictionOptions, predict_photos
from matcli.photo.row_loading import with_hashes
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row, open_text, table_writer
from matcli.tables.manifests import COLOUR_ONLY, Manifest, base_folder, parse_manifest, with_bits
from matcli.tables.selection import select_split
from matcli.training.hardware import Compute


@stage_function
def predict(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    shard: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
    bits: int | None = None,
    skip_unreadable: bool = False,
    multiview: str | None = None,
    views: int | None = None,
    dsm: Location | None = None,
    superpixels: Location | None = None,
    anghist: Location | None = None,
    out_dir: Location | None = None,
    format: str | None = None,
    confidence: Location | None = None,
    crf: bool | None = None,
    tile: int | None = None,
    co: Mapping[str, str] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """With a photo model, write the input rows with `pred` and `prob`. With a scene model, write maps.

    Args:
        inputs: Photos, folders, manifests, lists of paths or feature files. For a scene model, the aligned views of
            one scene, a manifest of scenes, or with `out_dir` many separate images.
        model: A model file made by `train`.
        output: The table or the map to write. None or `-` is standard output.
        split: Answer only for the rows of this split.
        shard: Do only this part of the work, given as `I/N` with I from 0.
        top_k: How many classes to give for each photo, best first.
        ignore_labels: Accept labels that are not classes of the model.
        bits: The bit depth of 16-bit photos that do not state it.
        skip_unreadable: Leave out the photos that cannot be read, instead of stopping.
        multiview: How to join the views of a capture or a scene: `voting`, `average` or `none`.
        views: Use only this many of each capture's views, from its middle.
        dsm: The scene's surface model, for a model that was trained with one.
        superpixels: The scene's superpixels, for AngLNet. By default they are made as in training.
        anghist: The scene's angular histograms, for AngLNet. By default they are counted as in training.
        out_dir: The folder for the maps of several scenes or views. `output` is then a table of them.
        format: The format of the maps in `out_dir`: `tif`, or for images that are on no map `png`.
        confidence: Also write each map's confidence to this file, or with `out_dir` into this folder.
        crf: Refine the map with a conditional random field.
        tile: The side in pixels of the tiles that are mapped at once.
        co: GeoTIFF creation options for the maps.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32`, `bf16`, or for some photo models `int8`.
    """
    compute = Compute(device, precision)
    for_scenes = given(superpixels=superpixels, anghist=anghist, out_dir=out_dir, confidence=confidence)
    for_scenes |= given(dsm=dsm, format=format, crf=crf or None, tile=tile, co=co)
    with ExitStack() as stack:
        file = open_model_file(stack, model)
        sources = open_sources(stack, as_list(inputs))
        if file.meta.get("kind") == SCENE_KIND:
            from matcli.scene.map_writer import MapOptions
            from matcli.scene.model import load_scene_model
            from matcli.scene.prediction import predict_scenes

            if top_k > 1 or ignore_labels or skip_unreadable or views or bits:
                raise UsageError("--top-k, --views, --bits, --ignore-labels and --skip-unreadable are for photo models")
            for_scenes |= given(multiview=multiview, shard=shard, split=split)
            predict_scenes(sources, load_scene_model(file), output, compute, MapOptions(**for_scenes))
        elif for_scenes:
            raise UsageError(f"{flag_of(next(iter(for_scenes)))} is for scene models, and {file.name} is not one")
        else:
            options = PredictionOptions(
                split, shard, top_k, ignore_labels, bits, skip_unreadable, multiview, views, compute
            )
            predict_photos(sources, load_model(file), file.name, output, options)


@stage_function
def predict_stream(
    source: Location,
    model: Location,
    output: TextIO,
    *,
    split: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
    bits: int | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Answer each line of a live manifest or path list before reading the next.

    Args:
        source: A file, a named pipe, or `-` for standard input.
        model: A photo model made by `train` that does not join the views of a capture.
        output: An open text stream. Each answer is flushed to it.
        split: Answer only for the rows of this split.
        top_k: How many classes to give for each photo, best first.
        ignore_labels: Accept labels that are not classes of the model.
        bits: The bit depth of 16-bit photos that do not state it.
        skip_unreadable: Leave out the photos that cannot be read, instead of stopping. An unreadable pair gets a
            line without an answer.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32`, `bf16`, or for some models `int8`.
    """
    with ExitStack() as stack:
        loaded = open_model(stack, model)
        answers = Answers(loaded, display_name(model), top_k, ignore_labels)
        manifest = select_split(with_bits(_live_manifest(stack, source), bits), split)
        encoder = photo_encoder(loaded, display_name(model))
        if encoder.spec.multiview:
            raise UsageError(f"--stream answers line by line, and {display_name(model)} takes whole captures")
        write = table_writer(output, answers.columns(manifest.columns))
        output.flush()

        def send(row: Row) -> None:
            write(row)
            output.flush()

        def on_skip(row: Row) -> None:
            if encoder.spec.stream:  # Whoever sent an unreadable pair is still waiting for a line.
                send(without_answers(row))

        rows: Iterator[Row] = (row | {COLOUR_ONLY: ""} for row in answers.with_known_labels(manifest))
        if answers.checks_memory(manifest.columns):
            rows = with_hashes(rows, encoder.spec)
        encoded = encode_rows(encoder, rows, None, Compute(device, precision), Checkpoint(), skip_unreadable, on_skip)
        for row in answers.rows(answers.scored(encoded)):
            send(row)


def _live_manifest(stack: ExitStack, source: Location) -> Manifest:
    """Return a manifest that reads each line only when its row is asked for, and so can be read only once."""
    name = display_name(source)
    lines = stack.enter_context(open_text(sys.stdin.fileno() if is_standard(source) else source))
    columns, rows = parse_manifest(lines, name, base_folder(source) or Path.cwd())
    return Manifest(name, columns, lambda: rows)
