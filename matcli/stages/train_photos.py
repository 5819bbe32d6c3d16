"""The part of `train` that makes photo models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from matcli.io.arrays import stack_on_disk
from matcli.io.tables import Row
from matcli.learn.architectures import FINE_TUNED
from matcli.learn.classifiers import fit_classifier
from matcli.learn.hardware import Compute
from matcli.learn.model import Encoder, EncoderSpec, Model
from matcli.progress import log
from matcli.stages.encoding import encode_rows, some_pictures
from matcli.stages.training_set import TrainingSet

_DICTIONARY_PHOTOS = 400
_MOST_KERNEL_ROWS = 5000


@dataclass(frozen=True)
class PhotoTrainer:
    """A `classifier` of None stands for the one that measures best on the encoder's features."""

    name: str
    classifier: str | None
    neighbours: int | None
    weights: Sequence[Path]
    tuning: dict[str, Any]
    compute: Compute
    seed: int

    def from_photos(self, start: Encoder | EncoderSpec, rows: Sequence[Row]) -> Model:
        """`start` is an encoder to keep, or describes one to make."""
        examples = TrainingSet(rows, self.name, self.seed) if self.classifier != "none" else None
        if isinstance(start, EncoderSpec) and start.coding:
            from matcli.learn.coded import coded_encoder

            photos = some_pictures(start, rows, _DICTIONARY_PHOTOS, self.seed)
            start = coded_encoder(start, photos, min(len(rows), _DICTIONARY_PHOTOS), self.compute, self.seed)
        elif isinstance(start, EncoderSpec):
            from matcli.stages.networks import fine_tuned_model, frozen_encoder

            if examples and start.arch in FINE_TUNED:
                return fine_tuned_model(start, self.weights, examples, self.tuning, self.compute, self.seed)
            start = frozen_encoder(start, self.weights, rows, self.compute, self.seed)
        model = Model(start, fingerprint=start.fingerprint)
        if not examples:
            return model
        return self.from_vectors(model, encode_rows(start, rows, len(rows), self.compute), start.emphasis)

    def best_of(self, specs: Sequence[EncoderSpec], rows: Sequence[Row]) -> Model:
        """By cross-validated accuracy."""
        models = (self.from_photos(spec, rows) for spec in specs)
        best = max(models, key=lambda model: model.training.get("validation_accuracy") or 0)
        if len(specs) > 1 and best.encoder and best.encoder.spec.coding:
            log.info(f"chose patches of {best.encoder.spec.coding.patch_size} pixels")
        return best

    def from_vectors(self, model: Model, pairs: Iterator[tuple[Row, np.ndarray]], emphasis: np.ndarray | None) -> Model:
        rows: list[Row] = []  # Where views are pooled, these are captures.

        def vectors() -> Iterator[np.ndarray]:
            for row, vector in pairs:
                rows.append(row)
                yield vector

        stacked, examples = stack_on_disk(vectors()), TrainingSet(rows, self.name, self.seed)
        is_coded = model.encoder and model.encoder.spec.coding
        name = self.classifier or ("exp-chi2" if is_coded and len(rows) <= _MOST_KERNEL_ROWS else "linear")
        classifier, validation = fit_classifier(
            name, stacked, examples.labels, examples.folds, emphasis, self.neighbours
        )
        summary = f"{len(rows)} photos of {len(examples.classes)} classes"
        if validation.accuracy is None:
            log.warning(f"{summary}: too few to cross-validate, so prob is not calibrated")
        elif examples.validates_by_photo:
            log.warning(f"{summary}: with one sample a class, validation is by photo and prob will be too confident")
        else:
            log.info(f"{summary}; cross-validated accuracy {validation.accuracy:.1%}")
        training = (
            examples.summary() | validation.chosen | {"classifier": name, "validation_accuracy": validation.accuracy}
        )
        return replace(model, classifier=classifier, classes=examples.classes, training=training)
