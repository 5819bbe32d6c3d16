"""The `predict` stage, for files and for a live stream."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from matcli.datasets.sources import Source, open_sources
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import Checkpoint
from matcli.io.kinds import is_video_stream, may_be_video_stream
from matcli.io.locations import Location, as_list, display_name, is_plain_file
from matcli.io.models import SCENE_KIND, ModelFile, open_model_file
from matcli.option_values import flag_of, given
from matcli.photo.answers import CLASS_LIST_NAME, Answers
from matcli.photo.encoding import encode_rows, photo_encoder
from matcli.photo.model import Model, load_model
from matcli.photo.named_classes import model_of_names
from matcli.photo.prediction import PredictionOptions, predict_photos
from matcli.photo.row_loading import with_hashes
from matcli.stages import stage_function
from matcli.tables.class_lists import ClassList
from matcli.tables.csv_tables import Row, flushing_writer
from matcli.tables.features import read_features
from matcli.tables.manifests import (
    COLOUR_ONLY,
    Manifest,
    base_folder,
    parse_manifest,
    with_bits,
)
from matcli.tables.selection import select_split
from matcli.training.hardware import Compute

if TYPE_CHECKING:
    from matcli.photo.video_prediction import VideoInput


@stage_function
def predict(
    inputs: Location | Sequence[Location],
    model: Location | None = None,
    output: Location | None = None,
    *,
    classes: ClassList | None = None,
    dense: bool = False,
    overlay: Location | None = None,
    fps: float | None = None,
    steady: float | None = None,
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
    """Write the rows of photos or frames with `pred`, `prob` and `novel`; or with `dense` or a scene model, maps.

    Args:
        inputs: Photos, folders, manifests, lists of paths or feature files; or videos. For a scene model, the
            aligned views of one scene, a manifest of scenes, or with `out_dir` many separate images.
        model: A model file made by `train`. Without it and without `classes`, a built-in list of materials is used.
        output: The table or the map to write. None or `-` is standard output.
        classes: Classes that are known by their names, in place of a model: a list, a mapping of names to
            descriptions, names parted by commas, or a text file.
        dense: With a photo model, find the class of each pixel. Photos then get maps, and frames each class's share.
        overlay: For a video, also write this video with the answers drawn on it.
        fps: For a video, answer for this many frames a second. The default is all of them.
        steady: For a video, the seconds over which answers are averaged. The default is 0.3, and 0 turns it off.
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
    for_videos = given(overlay=overlay, fps=fps, steady=steady)
    for_maps = given(out_dir=out_dir, format=format, co=co)
    for_scenes = given(superpixels=superpixels, anghist=anghist, confidence=confidence, dsm=dsm, tile=tile)
    for_scenes |= given(crf=crf or None)
    for_rows = given(split=split, shard=shard, multiview=multiview)
    for_photos = given(views=views, bits=bits, skip_unreadable=skip_unreadable or None)
    inputs = as_list(inputs)
    with ExitStack() as stack:
        file = _model_file(stack, model, classes)
        is_one_pipe = len(inputs) == 1 and not is_plain_file(inputs[0])
        pipe = stack.enter_context(streams.opened(inputs[0])) if is_one_pipe else None
        videos: list[VideoInput] = [(inputs[0], pipe)] if pipe and is_video_stream(pipe.peek()) else []
        sources = [] if videos else open_sources(stack, inputs, pipe)
        if all(kind == "video" for _, _, kind in sources):
            videos += [(location, path) for location, path, _ in sources]
        if file and file.meta.get("kind") == SCENE_KIND:
            from matcli.scene.map_writer import MapOptions
            from matcli.scene.prediction import predict_scenes

            if top_k > 1 or ignore_labels or for_photos:
                raise UsageError("--top-k, --views, --bits, --ignore-labels and --skip-unreadable are for photo models")
            if videos or for_videos:
                raise UsageError(f"{file.name} is a scene model, and takes no videos; cut them up with `matcli frames`")
            map_options = MapOptions(**for_scenes, **for_maps, **for_rows)
            return predict_scenes(sources, file, output, compute, map_options)

        _refuse(for_scenes, f"scene models, and {file.name if file else 'a list of classes'} is not one")
        if videos:
            _refuse(for_maps | for_rows | for_photos, "photos, and not for videos")
            from matcli.report.video_results import VideoOptions, write_video_results

            options = VideoOptions(top_k, dense, fps, steady, compute)
            return write_video_results(videos, *_photo_model(file, classes), output, overlay, options)
        _refuse(for_videos, "videos; `matcli show PHOTO MAP --overlay` draws the map of a photo")
        _refuse(given(multiview=multiview, views=views) if dense else {}, "whole photos; leave out --dense")
        _refuse({} if dense else for_maps, "maps; add --dense, or give a scene model")
        # Subfolders that the user did not name as classes are no labels of the built-in list.
        ignore_labels = ignore_labels or not (file or classes)
        photo_options = PredictionOptions(
            split, shard, top_k, ignore_labels, bits, skip_unreadable, multiview, views, compute
        )
        if dense:
            from matcli.photo.dense_maps import DenseOutputs, map_photos

            return map_photos(sources, *_photo_model(file, classes), DenseOutputs(output, **for_maps), photo_options)
        predict_photos(sources, *_photo_model(file, classes, sources), output, photo_options)


@stage_function
def predict_stream(
    source: Location,
    model: Location | None,
    output: TextIO,
    *,
    classes: ClassList | None = None,
    split: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
    bits: int | None = None,
    skip_unreadable: bool = False,
    dense: bool = False,
    overlay: Location | None = None,
    fps: float | None = None,
    steady: float | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Answer each line of a live manifest or path list, or each frame of a live video, before reading the next.

    Args:
        source: A file, a named pipe, or `-` for standard input.
        model: A photo model made by `train` that does not join the views of a capture, or None as in `predict`.
        output: An open text stream. Each answer is flushed to it.
        classes: Classes that are known by their names, as in `predict`.
        split: Answer only for the rows of this split.
        top_k: How many classes to give for each photo, best first.
        ignore_labels: Accept labels that are not classes of the model.
        bits: The bit depth of 16-bit photos that do not state it.
        skip_unreadable: Leave out the photos that cannot be read, instead of stopping. An unreadable pair gets a
            line without an answer.
        dense: For a video, as in `predict`.
        overlay: For a video, as in `predict`.
        fps: For a video, as in `predict`.
        steady: For a video, as in `predict`.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32`, `bf16`, or for some models `int8`.
    """
    compute = Compute(device, precision)
    with ExitStack() as stack:
        loaded, name = _photo_model(_model_file(stack, model, classes), classes)
        pipe = stack.enter_context(streams.opened(source))
        if may_be_video_stream(pipe.peek()):
            from matcli.report.video_results import VideoOptions, write_video_results

            options = VideoOptions(top_k, dense, fps, steady, compute)
            return write_video_results([(source, pipe)], loaded, name, output, overlay, options)
        _refuse(given(dense=dense or None, overlay=overlay, fps=fps, steady=steady), "videos under --stream")
        answers = Answers(loaded, name, top_k, ignore_labels or not (model or classes))
        manifest = select_split(with_bits(_live_manifest(stack, source, pipe), bits), split)
        encoder = photo_encoder(loaded, name)
        if encoder.spec.multiview:
            raise UsageError(f"--stream answers line by line, and {name} takes whole captures")
        send = flushing_writer(output, answers.columns(manifest.columns))

        def on_skip(row: Row) -> None:
            if encoder.spec.stream:  # Whoever sent an unreadable pair is still waiting for a line.
                send(answers.unanswered(row))

        rows: Iterator[Row] = (row | {COLOUR_ONLY: ""} for row in answers.with_known_labels(manifest))
        if answers.checks_memory(manifest.columns):
            rows = with_hashes(rows, encoder.spec)
        encoded = encode_rows(encoder, rows, None, compute, Checkpoint(), skip_unreadable, on_skip)
        for row in answers.rows(answers.scored(encoded)):
            send(row)


def _refuse(options: Mapping[str, Any], purpose: str) -> None:
    """Raise UsageError if any of these options is given, and say what it is for."""
    for name in options:
        raise UsageError(f"{flag_of(name)} is for {purpose}")


def _model_file(stack: ExitStack, model: Location | None, classes: ClassList | None) -> ModelFile | None:
    """Open the model's file, if one is given."""
    if model is not None and classes is not None:
        raise UsageError("give either -m or --classes; `matcli train --classes LIST -m MODEL --add` joins the two")
    return None if model is None else open_model_file(stack, model)


def _photo_model(
    file: ModelFile | None, classes: ClassList | None, sources: Sequence[Source] = ()
) -> tuple[Model, str]:
    """Return the model in a file, or else one that knows classes by name, and what messages call it."""
    if file:
        return load_model(file), file.name
    features = None
    if sources and all(kind == "arrays" for _, _, kind in sources):
        location, path, _ = sources[0]
        features = read_features(path, location)
    return model_of_names(classes, features), CLASS_LIST_NAME


def _live_manifest(stack: ExitStack, source: Location, pipe: BufferedReader) -> Manifest:
    """Return a manifest that reads each line only when its row is asked for, and so can be read only once."""
    name = display_name(source)
    lines = TextIOWrapper(pipe, "utf-8-sig", newline="")
    stack.callback(lines.detach)  # The pipe is for its opener to close.
    columns, rows = parse_manifest(lines, name, base_folder(source) or Path.cwd())
    return Manifest(name, columns, lambda: rows)
