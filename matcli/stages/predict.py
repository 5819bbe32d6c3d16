import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import numpy as np

from matcli.datasets.labels import class_key
from matcli.datasets.splits import refuse_leaks
from matcli.errors import InputError, UsageError, listing
from matcli.io import streams
from matcli.io.manifests import Manifest, base_folder, open_text, parse_manifest, write_manifest
from matcli.io.streams import Location, as_list, display_name
from matcli.io.tables import Row, write_table
from matcli.learn.architectures import SCENE_KIND
from matcli.learn.hardware import Compute
from matcli.learn.model import Model, load_model
from matcli.stages.encoding import check_long_job, encode_rows, open_features, photo_encoder, stored_rows
from matcli.stages.inputs import (
    files_read,
    first_option,
    given,
    in_split,
    join_manifests,
    no_rows,
    open_model,
    open_model_file,
    open_sources,
    photo_manifest,
    select_split,
)

_ANSWER_COLUMN = re.compile(r"(pred|prob)(_\d+)?")


def predict(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    top_k: int = 1,
    ignore_labels: bool = False,
    skip_unreadable: bool = False,
    multiview: str | None = None,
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
    for_scenes |= given(crf=crf or None, tile=tile, co=co, multiview=multiview)
    with ExitStack() as stack:
        file = open_model_file(stack, model)
        sources = open_sources(stack, inputs)
        if file.meta.get("kind") == SCENE_KIND:
            from matcli.learn.scene_model import load_scene_model
            from matcli.stages.predict_scenes import predict_scenes

            if top_k > 1 or ignore_labels or skip_unreadable:
                raise UsageError("--top-k, --ignore-labels and --skip-unreadable are for photo models")
            compute = Compute(device, precision)
            return predict_scenes(sources, load_scene_model(file), model, output, compute, split=split, **for_scenes)
        if for_scenes:
            raise UsageError(f"{first_option(for_scenes)} is for scene models, and {file.name} is not one")
        loaded = load_model(file)
        answers = _Answers(loaded, display_name(model), top_k, ignore_labels)
        stored = open_features(sources, loaded)
        manifest = join_manifests([file.manifest for file in stored]) if stored else photo_manifest(sources)
        scratch = stack.enter_context(streams.output(output, files_read([*inputs, model], manifest)))
        refuse_leaks(manifest)
        chosen = select_split(manifest, split)
        count = sum(1 for _ in answers.with_known_labels(chosen))
        if not count:
            raise no_rows(manifest.name, split)
        if stored:
            is_wanted = in_split(manifest, split)
            encoded: Iterable[tuple[Row, np.ndarray]] = (pair for pair in stored_rows(stored) if is_wanted(pair[0]))
        else:
            encoder = photo_encoder(loaded, display_name(model))
            check_long_job(chosen, count, skip_unreadable)
            encoded = encode_rows(encoder, chosen, count, Compute(device, precision), skip_unreadable)
        write_manifest(scratch, output, answers.columns(manifest), answers.rows(encoded))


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
        known = answers.with_known_labels(manifest)
        encoded = encode_rows(encoder, known, None, Compute(device, precision), skip_unreadable)

        def flushed() -> Iterator[Row]:
            for row in answers.rows(encoded):
                yield row
                output.flush()

        write_table(output, answers.columns(manifest), flushed())


class _Answers:
    def __init__(self, model: Model, name: str, top_k: int, ignore_labels: bool) -> None:
        if model.classifier is None:
            raise InputError(f"{name}: is an encoder with no classifier; train one with `matcli train DATA -m {name}`")
        self.classifier, self.classes, self.ignore_labels = model.classifier, model.classes, ignore_labels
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

    def columns(self, manifest: Manifest) -> list[str]:
        kept = [column for column in manifest.columns if not _ANSWER_COLUMN.fullmatch(column)]
        return kept + [column + suffix for suffix in self.suffixes for column in ("pred", "prob")]

    def rows(self, encoded: Iterable[tuple[Row, np.ndarray]]) -> Iterator[Row]:
        for row, vector in encoded:
            probabilities = self.classifier.probabilities(vector)
            for suffix, best in zip(self.suffixes, np.argsort(-probabilities, kind="stable"), strict=False):
                row[f"pred{suffix}"], row[f"prob{suffix}"] = self.classes[best], f"{probabilities[best]:.4f}"
            yield row
