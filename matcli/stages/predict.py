import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, tee
from pathlib import Path
from typing import TextIO

import numpy as np

from matcli.datasets.sources import (
    SPOOLED,
    chosen_rows,
    files_read,
    first_option,
    given,
    join_manifests,
    open_model,
    open_model_file,
    open_sources,
    photo_manifest,
    rows_digest,
    select_split,
    with_bits,
)
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name, is_standard
from matcli.photo.answers import Answers, without_answers
from matcli.photo.encoding import (
    Encoded,
    check_long_job,
    encode_rows,
    one_feature_file,
    open_features,
    photo_encoder,
    with_hashes,
    with_partners,
)
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import Model, load_model
from matcli.photo.options import SCENE_KIND
from matcli.stages.calls import stage_function
from matcli.tables.captures import capture_columns, capture_row, captures_of, middle_views
from matcli.tables.csv_tables import Row, table_writer
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import COLOUR_ONLY, Manifest, base_folder, open_text, parse_manifest, write_manifest
from matcli.tables.sharding import own_shard, run_size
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
    superpixels: Location | None = None,
    anghist: Location | None = None,
    out_dir: Location | None = None,
    confidence: Location | None = None,
    crf: bool | None = None,
    tile: int | None = None,
    co: Mapping[str, str] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """With a photo model, write the input rows with `pred` and `prob`. With a scene model, write maps.

    The arguments are `matcli predict`'s.
    """
    inputs = as_list(inputs)
    for_scenes = given(superpixels=superpixels, anghist=anghist, out_dir=out_dir, confidence=confidence)
    for_scenes |= given(crf=crf or None, tile=tile, co=co)
    with ExitStack() as stack:
        file = open_model_file(stack, model)
        sources = open_sources(stack, inputs)
        if file.meta.get("kind") == SCENE_KIND:
            from matcli.scene.model import load_scene_model
            from matcli.scene.prediction import predict_scenes

            if top_k > 1 or ignore_labels or skip_unreadable or views or bits:
                raise UsageError("--top-k, --views, --bits, --ignore-labels and --skip-unreadable are for photo models")
            compute, for_scenes = Compute(device, precision), for_scenes | given(multiview=multiview, shard=shard)
            return predict_scenes(sources, load_scene_model(file), output, compute, split=split, **for_scenes)
        if for_scenes:
            raise UsageError(f"{first_option(for_scenes)} is for scene models, and {file.name} is not one")
        loaded = load_model(file)
        answers = Answers(loaded, display_name(model), top_k, ignore_labels)
        stored = open_features(sources, loaded, shard)
        manifest = (
            join_manifests([file.manifest for file in stored])
            if stored
            else with_bits(photo_manifest(sources, shard), bits)
        )
        settings = [split, top_k, multiview, views, precision, loaded.fingerprint, answers.fingerprint]
        state = [settings, shard, skip_unreadable, rows_digest(manifest)]
        stack.enter_context(resumable(None if stored else output, state, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([], manifest)))
        refuse_leaks(manifest)
        chosen = chosen_rows(manifest, split)
        answers.check_labels(chosen)
        joining = _joining(loaded, file.name, multiview, views)
        checks_memory = answers.checks_memory(manifest.columns)
        listed: Iterable[Row] = ()
        if stored:
            manifest = own_shard(_numbered(manifest), shard, ["predict", settings])
            vectors = one_feature_file(stored).vectors
            encoded: Encoded[Row] = ((row, vectors[int(row.pop(SPOOLED))]) for row in select_split(manifest, split))
            if checks_memory:
                encoded = ((with_stored_hashes(row, vector), vector) for row, vector in encoded)
        else:
            encoder = photo_encoder(loaded, display_name(model))
            chosen = with_partners(chosen, encoder.spec)
            whole_count, manifest = run_size(chosen), own_shard(chosen, shard, ["predict", settings])
            rows: Iterable[Row] = _middle_views(list(manifest), views) if views else manifest
            count, compute = sum(1 for _ in rows), Compute(device, precision)
            check_long_job(rows, count, encoder.spec, skip_unreadable)
            rows = with_hashes(rows, encoder.spec) if checks_memory else rows
            rows, listed = tee(rows) if skip_unreadable and not joining else (rows, ())
            encoded = encode_rows(encoder, rows, count, compute, skip_unreadable, whole_count=whole_count)
        scored = answers.scored(encoded)
        if joining in ("voting", "average"):
            scored = _joined(list(scored), joining == "voting", views)
        columns = capture_columns(manifest.columns) if joining else manifest.columns
        write_manifest(scratch, output, answers.columns(columns), _with_skipped(answers.rows(scored), listed))


def _with_skipped(answered: Iterable[Row], listed: Iterable[Row]) -> Iterator[Row]:
    """Put the held-out rows that were skipped back among the `answered` ones, so that `evaluate` counts them.

    `listed` has every row that was to be answered, as the same objects and in the same order.
    """
    remaining = iter(listed)
    for row in chain(answered, [None]):
        for earlier in remaining:
            if earlier is row:
                break
            if earlier.get("split") in ("test", "val"):
                yield without_answers(earlier)
        if row is not None:
            yield row


def _numbered(manifest: Manifest) -> Manifest:
    return replace(manifest, rows=lambda: (row | {SPOOLED: str(number)} for number, row in enumerate(manifest)))


def _joining(model: Model, name: str, multiview: str | None, views: int | None) -> str | None:
    """How the views of a capture are joined, if at all."""
    trained = model.encoder.spec.multiview if model.encoder else None
    learned = [way for way in ("pooling", "filter3d") if way in (trained, multiview)]
    if multiview and multiview != trained and learned:
        raise UsageError(f"--multiview {multiview} does not suit {name}: {' and '.join(learned)} is set by `train`")
    if multiview == "none" and views:
        raise UsageError("--views is for joining views; leave it out, or --multiview none")
    return None if multiview == "none" else multiview or trained or ("voting" if views else None)


def _middle_views(rows: Sequence[Row], views: int) -> list[Row]:
    return [rows[number] for members in captures_of(rows) for number in middle_views(members, views)]


def _joined(
    scored: Sequence[tuple[Row, np.ndarray]], voting: bool, views: int | None
) -> Iterator[tuple[Row, np.ndarray]]:
    """Each capture with its classes' mean probabilities, or their shares of the votes with ties broken by those."""
    for members in captures_of([row for row, _ in scored]):
        rows, probabilities = zip(*(scored[number] for number in middle_views(members, views)), strict=True)
        mean = np.mean(probabilities, axis=0)
        votes = np.bincount(np.argmax(probabilities, axis=1), minlength=len(mean)) / len(rows)
        yield capture_row(rows), votes + 1e-6 * mean if voting else mean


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
    """Answer each line of a live manifest or path list before reading the next."""
    with ExitStack() as stack:
        loaded = open_model(stack, model)
        answers = Answers(loaded, display_name(model), top_k, ignore_labels)
        lines = stack.enter_context(open_text(sys.stdin.fileno() if is_standard(source) else source))
        columns, rows = parse_manifest(lines, display_name(source), base_folder(source) or Path.cwd())
        manifest = select_split(with_bits(Manifest(display_name(source), columns, lambda: rows), bits), split)
        encoder = photo_encoder(loaded, display_name(model))
        if encoder.spec.multiview:
            raise UsageError(f"--stream answers line by line, and {display_name(model)} takes whole captures")
        write = table_writer(output, answers.columns(manifest.columns))
        output.flush()

        def answer(row: Row) -> None:
            write(row)
            output.flush()

        def unanswered(row: Row) -> None:
            if encoder.spec.stream:  # Whoever sent an unreadable pair is still waiting for a line.
                answer(without_answers(row))

        known: Iterator[Row] = (row | {COLOUR_ONLY: ""} for row in answers.with_known_labels(manifest))
        known = with_hashes(known, encoder.spec) if answers.checks_memory(manifest.columns) else known
        encoded = encode_rows(encoder, known, None, Compute(device, precision), skip_unreadable, unanswered)
        for row in answers.rows(answers.scored(encoded)):
            answer(row)
