import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from matcli.datasets.captures import capture_columns, capture_row, captures_of, middle_views
from matcli.datasets.labels import class_key
from matcli.datasets.splits import refuse_leaks
from matcli.errors import InputError, UsageError, listing
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.manifests import Manifest, base_folder, open_text, parse_manifest, write_manifest
from matcli.io.models import fingerprint
from matcli.io.streams import Location, as_list, display_name
from matcli.io.tables import Row, table_writer
from matcli.learn.architectures import SCENE_KIND
from matcli.learn.classifiers import arrays_of
from matcli.learn.hardware import Compute
from matcli.learn.model import Model, load_model
from matcli.stages.encoding import (
    Encoded,
    check_long_job,
    encode_rows,
    one_feature_file,
    open_features,
    photo_encoder,
    with_partners,
)
from matcli.stages.inputs import (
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
)
from matcli.stages.sharding import own_shard, run_size

_ANSWER_COLUMN = re.compile(r"(pred|prob)(_\d+)?")


def predict(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    shard: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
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
            from matcli.learn.scene_model import load_scene_model
            from matcli.stages.predict_scenes import predict_scenes

            if top_k > 1 or ignore_labels or skip_unreadable or views:
                raise UsageError("--top-k, --views, --ignore-labels and --skip-unreadable are for photo models")
            compute, for_scenes = Compute(device, precision), for_scenes | given(multiview=multiview, shard=shard)
            return predict_scenes(sources, load_scene_model(file), model, output, compute, split=split, **for_scenes)
        if for_scenes:
            raise UsageError(f"{first_option(for_scenes)} is for scene models, and {file.name} is not one")
        loaded = load_model(file)
        answers = _Answers(loaded, display_name(model), top_k, ignore_labels)
        stored = open_features(sources, loaded, shard)
        manifest = join_manifests([file.manifest for file in stored]) if stored else photo_manifest(sources, shard)
        settings = [split, top_k, multiview, views, device, precision, loaded.fingerprint, answers.fingerprint]
        state = [settings, shard, skip_unreadable, rows_digest(manifest)]
        stack.enter_context(resumable(None if stored else output, state, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([*inputs, model], manifest)))
        refuse_leaks(manifest)
        chosen = chosen_rows(manifest, split)
        answers.check_labels(chosen)
        joining = _joining(loaded, file.name, multiview, views)
        if stored:
            manifest = own_shard(_numbered(manifest), shard, ["predict", settings])
            vectors = one_feature_file(stored).vectors
            encoded: Encoded[Row] = ((row, vectors[int(row.pop(SPOOLED))]) for row in select_split(manifest, split))
        else:
            encoder = photo_encoder(loaded, display_name(model))
            chosen = with_partners(chosen, encoder.spec)
            whole_count, manifest = run_size(chosen), own_shard(chosen, shard, ["predict", settings])
            rows: Iterable[Row] = _middle_views(list(manifest), views) if views else manifest
            count, compute = sum(1 for _ in rows), Compute(device, precision)
            check_long_job(rows, count, encoder.spec, skip_unreadable)
            encoded = encode_rows(encoder, rows, count, compute, skip_unreadable, whole_count=whole_count)
        scored = answers.scored(encoded)
        if joining in ("voting", "average"):
            scored = _joined(list(scored), joining == "voting", views)
        columns = capture_columns(manifest.columns) if joining else manifest.columns
        write_manifest(scratch, output, answers.columns(columns), answers.rows(scored))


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


def predict_stream(
    source: Location,
    model: Location,
    output: TextIO,
    *,
    split: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
    skip_unreadable: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Answer each line of a live manifest or path list before reading the next."""
    with ExitStack() as stack:
        loaded = open_model(stack, model)
        answers = _Answers(loaded, display_name(model), top_k, ignore_labels)
        lines = stack.enter_context(open_text(sys.stdin.fileno() if streams.is_standard(source) else source))
        columns, rows = parse_manifest(lines, display_name(source), base_folder(source) or Path.cwd())
        manifest = select_split(Manifest(display_name(source), columns, lambda: rows), split)
        encoder = photo_encoder(loaded, display_name(model))
        if encoder.spec.multiview:
            raise UsageError(f"--stream answers line by line, and {display_name(model)} takes whole captures")
        write = table_writer(output, answers.columns(manifest.columns))
        output.flush()

        def answer(row: Row) -> None:
            write(row)
            output.flush()

        def unanswered(row: Row) -> None:
            if encoder.spec.stream:  # Whoever sent a pair that does not register is still waiting for a line.
                answer({column: cell for column, cell in row.items() if not _ANSWER_COLUMN.fullmatch(column)})

        known = answers.with_known_labels(manifest)
        encoded = encode_rows(encoder, known, None, Compute(device, precision), skip_unreadable, unanswered)
        for row in answers.rows(answers.scored(encoded)):
            answer(row)


class _Answers:
    def __init__(self, model: Model, name: str, top_k: int, ignore_labels: bool) -> None:
        if model.classifier is None:
            raise InputError(f"{name}: is an encoder with no classifier; train one with `matcli train DATA -m {name}`")
        self.classifier, self.classes, self.ignore_labels = model.classifier, model.classes, ignore_labels
        self.fingerprint = fingerprint(model.classes, *arrays_of(model.classifier).values())
        self.suffixes = ["", *(f"_{rank}" for rank in range(2, min(top_k, len(self.classes)) + 1))]

    def with_known_labels(self, manifest: Manifest) -> Iterator[Row]:
        known = {"", *map(class_key, self.classes)}
        for row in manifest:
            if not self.ignore_labels and class_key(row.get("label", "")) not in known:
                raise InputError(
                    f"{manifest.name}: the label '{row['label']}' is unknown to the model, whose classes are "
                    f"{listing(self.classes)}; correct it, or pass --ignore-labels"
                )
            yield row

    def check_labels(self, manifest: Manifest) -> None:
        deque(self.with_known_labels(manifest), maxlen=0)

    def columns(self, given: Sequence[str]) -> list[str]:
        kept = [column for column in given if not _ANSWER_COLUMN.fullmatch(column)]
        return kept + [column + suffix for suffix in self.suffixes for column in ("pred", "prob")]

    def scored(self, encoded: Iterable[tuple[Row, np.ndarray]]) -> Iterator[tuple[Row, np.ndarray]]:
        return ((row, self.classifier.probabilities(vector)) for row, vector in encoded)

    def rows(self, scored: Iterable[tuple[Row, np.ndarray]]) -> Iterator[Row]:
        for row, probabilities in scored:
            for suffix, best in zip(self.suffixes, np.argsort(-probabilities, kind="stable"), strict=False):
                row[f"pred{suffix}"], row[f"prob{suffix}"] = self.classes[best], f"{probabilities[best]:.4f}"
            yield row
