"""Answering for the photos of a manifest, or for the rows of feature files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, tee

import numpy as np

from matcli.datasets.sources import Source, photo_manifest, with_piped_names
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import Checkpoint, resumable
from matcli.io.locations import Location
from matcli.photo.answers import Answers, without_answers
from matcli.photo.encoding import Encoded, check_long_job, encode_rows, photo_encoder, with_hashes, with_partners
from matcli.photo.feature_files import one_feature_file, open_features
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import Encoder, Model
from matcli.tables.captures import capture_columns, capture_row, captures_of, middle_views
from matcli.tables.csv_tables import Row
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, files_read, join_manifests, rows_digest, with_bits, write_manifest
from matcli.tables.selection import chosen_rows, in_split
from matcli.tables.sharding import numbered_shard, own_shard, run_size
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
    """Write the rows of photos or feature files with the model's answers. `name` is the model's, for messages."""
    answers = Answers(model, name, options.top_k, options.ignore_labels)
    feature_files = open_features(sources, model, options.shard)
    if feature_files:
        manifest = join_manifests([file.manifest for file in feature_files])
    else:
        manifest = with_bits(photo_manifest(sources, options.shard), options.bits)
    settings = [options.split, options.top_k, options.multiview, options.views, options.compute.precision]
    settings += [model.fingerprint, answers.fingerprint]
    job = [settings, options.shard, options.skip_unreadable, rows_digest(manifest)]
    with ExitStack() as stack:
        checkpoint = stack.enter_context(resumable(None if feature_files else output, job, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([], manifest)))
        refuse_leaks(manifest)
        chosen = chosen_rows(manifest, options.split)
        answers.check_labels(chosen)
        joining = _joining(model, name, options.multiview, options.views)
        checks_memory = answers.checks_memory(manifest.columns)
        listed: Iterable[Row] = ()
        if feature_files:
            columns, numbered = numbered_shard(manifest, options.shard, ["predict", settings])
            vectors = one_feature_file(feature_files).vectors
            is_wanted = in_split(manifest, options.split)
            encoded: Encoded[Row] = ((row, vectors[number]) for number, row in numbered() if is_wanted(row))
            if checks_memory:
                encoded = ((with_stored_hashes(row, vector), vector) for row, vector in encoded)
        else:
            encoder = photo_encoder(model, name)
            chosen = with_partners(chosen, encoder.spec)
            own = own_shard(chosen, options.shard, ["predict", settings])
            columns = own.columns
            encoded, listed = _encoded_photos(
                encoder, own, run_size(chosen), checks_memory, joining, options, checkpoint
            )
        scored = answers.scored(encoded)
        if joining in ("voting", "average"):
            scored = _joined(list(scored), joining == "voting", options.views)
        columns = answers.columns(capture_columns(columns) if joining else columns)
        write_manifest(scratch, output, columns, with_piped_names(_with_skipped(answers.rows(scored), listed), sources))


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
