"""Answering for the photos of a manifest, or for the rows of feature files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, tee

from matcli.datasets.sources import Source, photo_manifest, with_piped_names
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import Checkpoint, resumable
from matcli.io.locations import Location
from matcli.photo.answers import Answers, joined_views
from matcli.photo.encoding import Encoded, encode_rows, photo_encoder
from matcli.photo.feature_files import by_kind, one_feature_file, open_features
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import Answer, Encoder, Model
from matcli.photo.row_loading import check_long_job, with_hashes, with_partners
from matcli.tables.captures import capture_columns, capture_row, captures_of, middle_views
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, files_read, join_manifests, rows_digest, with_bits, write_manifest
from matcli.tables.selection import chosen_rows, in_split, select_split
from matcli.tables.sharding import numbered_shard, run_size, select_shard
from matcli.training.hardware import Compute


@dataclass(frozen=True)
class PredictionOptions:
    """The options of `predict` for a photo model. `matcli.stages.predict.predict` explains them."""

    split: str | None
    shard: str | None
    top_k: int
    ignore_labels: bool
    bits: int | None
    skip_unreadable: bool
    multiview: str | None
    views: int | None
    compute: Compute


def predict_photos(
    sources: Sequence[Source], model: Model, name: str, output: Location | None, options: PredictionOptions
) -> None:
    """Write the rows of photos or feature files with the model's answers. `name` is the model's, for messages.

    If both are given, the rows of the feature files come first.
    """
    answers = Answers(model, name, options.top_k, options.ignore_labels)
    feature_sources, photo_sources = by_kind(sources)
    if feature_sources and photo_sources and options.shard:
        raise UsageError("--shard takes either photos or feature files; give them to separate runs")
    feature_files = open_features(feature_sources, model, options.shard)
    stored = one_feature_file(feature_files) if feature_files else None
    photos = (
        with_bits(photo_manifest(photo_sources, options.shard, with_unlabelled=True), options.bits)
        if photo_sources
        else None
    )
    manifest = join_manifests([part for part in (stored and stored.manifest, photos) if part])
    settings = [
        options.split,
        options.top_k,
        options.multiview,
        options.views,
        options.compute.precision,
        model.fingerprint,
        answers.fingerprint,
    ]
    shard_settings = ["predict", settings]
    job = [settings, options.shard, options.skip_unreadable, rows_digest(manifest)]
    with ExitStack() as stack:
        checkpoint = stack.enter_context(resumable(output if photos else None, job, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([], manifest)))
        refuse_leaks(manifest)
        answers.check_labels(chosen_rows(manifest, options.split))
        joining = _view_joining(model, name, options.multiview, options.views)
        needs_hashes = answers.checks_memory(manifest.columns)
        listed: Iterable[Row] = ()
        columns: list[str] = []
        encoded: Encoded[Row] = ()
        if stored:
            columns, numbered = numbered_shard(stored.manifest, options.shard, shard_settings)
            is_wanted = in_split(stored.manifest, options.split)
            wanted = ((number, row) for number, row in numbered() if is_wanted(row))
            encoded = _stored_vectors(stored, wanted, needs_hashes)
        if photos:
            encoder = photo_encoder(model, name)
            chosen = with_partners(select_split(photos, options.split), encoder.spec)
            shard = select_shard(chosen, options.shard, shard_settings)
            columns = list(dict.fromkeys([*columns, *shard.columns]))
            from_photos, listed = _encoded_photos(
                encoder, shard, run_size(chosen), needs_hashes, joining, options, checkpoint
            )
            if stored and listed:
                encoded = list(encoded)
                listed = chain((row for row, _ in encoded), listed)
            encoded = chain(encoded, from_photos)
        scored = answers.scored(encoded)
        if joining in ("voting", "average"):
            scored = _joined_captures(list(scored), joining == "voting", options.views)
        columns = answers.columns(capture_columns(columns) if joining else columns)
        rows = _with_skipped(answers, answers.rows(scored), listed)
        write_manifest(scratch, output, columns, with_piped_names(rows, sources))


def _stored_vectors(file: FeatureFile, numbered: Iterable[tuple[int, Row]], needs_hashes: bool) -> Encoded[Row]:
    """Yield the given rows of a feature file, each with the vector at its number."""
    for number, row in numbered:
        vector = file.vectors[number]
        if needs_hashes:
            row = with_stored_hashes(row, vector)
        yield row, vector


def _encoded_photos(
    encoder: Encoder,
    manifest: Manifest,
    whole_count: int,
    needs_hashes: bool,
    joining: str | None,
    options: PredictionOptions,
    checkpoint: Checkpoint,
) -> tuple[Encoded[Row], Iterable[Row]]:
    """Return the rows with their vectors, and the `listed` rows for `_with_skipped` if any may be skipped."""
    rows: Iterable[Row] = _middle_views(list(manifest), options.views) if options.views else manifest
    count = sum(1 for _ in rows)
    check_long_job(rows, count, encoder.spec, options.skip_unreadable)
    if needs_hashes:
        rows = with_hashes(rows, encoder.spec)
    listed: Iterable[Row] = ()
    if options.skip_unreadable and not joining:
        rows, listed = tee(rows)
    encoded = encode_rows(
        encoder, rows, count, options.compute, checkpoint, options.skip_unreadable, whole_count=whole_count
    )
    return encoded, listed


def _with_skipped(answers: Answers, answered: Iterable[Row], listed: Iterable[Row]) -> Iterator[Row]:
    """Put the held-out rows that were skipped back among the `answered` ones, so that `evaluate` counts them.

    `listed` has every row that was to be answered, as the same objects and in the same order.
    """
    remaining = iter(listed)
    for row in chain(answered, [None]):
        for listed_row in remaining:
            if listed_row is row:
                break
            if listed_row.get("split") in ("test", "val"):
                yield answers.unanswered(listed_row)
        if row is not None:
            yield row


def _view_joining(model: Model, name: str, multiview: str | None, views: int | None) -> str | None:
    """Return how the views of a capture are joined, or None. Options that do not suit the model raise UsageError."""
    trained = model.encoder.spec.multiview if model.encoder else None
    built_in = [method for method in ("pooling", "filter3d") if method in (trained, multiview)]
    if multiview and multiview != trained and built_in:
        raise UsageError(f"--multiview {multiview} does not suit {name}: {' and '.join(built_in)} is set by `train`")
    if multiview == "none" and views:
        raise UsageError("--views is for joining views; leave it out, or --multiview none")
    if multiview == "none":
        return None
    return multiview or trained or ("voting" if views else None)


def _middle_views(rows: Sequence[Row], views: int) -> list[Row]:
    """Return the rows of the middle `views` of each capture."""
    return [rows[number] for members in captures_of(rows) for number in middle_views(members, views)]


def _joined_captures(
    scored: Sequence[tuple[Row, Answer]], voting: bool, views: int | None
) -> Iterator[tuple[Row, Answer]]:
    """Yield a row for each capture, with the answers of its views joined."""
    for members in captures_of([row for row, _ in scored]):
        rows, answers = zip(*(scored[number] for number in middle_views(members, views)), strict=True)
        yield capture_row(rows), joined_views(answers, voting)
