import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import tee
from pathlib import Path
from typing import TextIO

from matcli.datasets.sources import SPOOLED, open_sources, photo_manifest
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name, is_standard
from matcli.io.models import SCENE_KIND, open_model_file
from matcli.option_values import first_option, given
from matcli.photo.answers import Answers, without_answers
from matcli.photo.encoding import Encoded, check_long_job, encode_rows, photo_encoder, with_hashes, with_partners
from matcli.photo.feature_files import one_feature_file, open_features
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import load_model, open_model
from matcli.photo.prediction import _joined, _joining, _middle_views, _numbered, _with_skipped
from matcli.stages import stage_function
from matcli.tables.captures import capture_columns
from matcli.tables.csv_tables import Row, table_writer
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import (
    COLOUR_ONLY,
    Manifest,
    base_folder,
    files_read,
    join_manifests,
    open_text,
    parse_manifest,
    rows_digest,
    with_bits,
    write_manifest,
)
from matcli.tables.selection import chosen_rows, select_split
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
