"""The part of `train` that makes photo models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from matcli.classifiers.choice import fit_classifier
from matcli.classifiers.linear import Linear, fit_linear
from matcli.io.arrays import stack_on_disk
from matcli.photo.encoding import encode_rows, some_pictures
from matcli.photo.memory import memory_of
from matcli.photo.model import Encoder, EncoderSpec, Model
from matcli.photo.options import FINE_TUNED
from matcli.photo.training_set import TrainingSet
from matcli.progress import log
from matcli.tables.captures import captures_of
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.manifests import COLOUR_ONLY, is_yes
from matcli.training.hardware import Compute
from matcli.training.sampling import balanced_choice

_DICTIONARY_PHOTOS = 400
_MOST_KERNEL_ROWS = 5000
_COLOUR_PHOTOS = 1500  # Encoded once more after fine-tuning two streams, for the classifier of single photos.


@dataclass(frozen=True)
class FeatureTraits:
    """What a classifier needs to know of the encoder behind its features. The fields are as in `Encoder`."""

    emphasis: np.ndarray | None
    colour_features: int | None
    trained_photos: np.ndarray

    @classmethod
    def of(cls, source: Encoder | FeatureFile) -> "FeatureTraits":
        """Return the traits of an encoder, or those that a feature file records of its own."""
        if isinstance(source, Encoder):
            return cls(source.emphasis, source.colour_features, source.trained_photos)
        return cls(source.emphasis, source.meta.get("colour_features"), source.encoder_photos)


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
            from matcli.photo.coded import coded_encoder

            photos = some_pictures(start, rows, _DICTIONARY_PHOTOS, self.seed)
            start = coded_encoder(start, photos, min(len(rows), _DICTIONARY_PHOTOS), self.compute, self.seed)
        elif isinstance(start, EncoderSpec):
            from matcli.photo.networks import frozen_encoder

            if examples and start.arch in FINE_TUNED:
                return self._fine_tuned(start, examples)
            start = frozen_encoder(
                start,
                self.weights,
                [row for row in rows if not is_yes(row, COLOUR_ONLY)] or rows,
                self.compute,
                self.seed,
            )
        model = Model(start, fingerprint=start.fingerprint)
        if not examples:
            return model
        return self.from_vectors(model, encode_rows(start, rows, len(rows), self.compute), FeatureTraits.of(start))

    def _fine_tuned(self, spec: EncoderSpec, examples: TrainingSet) -> Model:
        from matcli.photo.networks import fine_tuned_model

        paired = self._paired(examples)[1]
        model = fine_tuned_model(spec, self.weights, paired, self.tuning, self.compute, self.seed)
        assert model.encoder
        encoder = replace(model.encoder, trained_photos=memory_of(paired.rows))
        model = replace(model, encoder=encoder, trained_photos=memory_of(examples.rows))
        if not spec.stream:
            return model
        units = captures_of(examples.rows) if spec.pools_views else [[number] for number in range(len(examples.rows))]
        chosen = balanced_choice(examples.labels[[unit[0] for unit in units]], _COLOUR_PHOTOS // spec.views, self.seed)
        alone = [examples.rows[number] | {COLOUR_ONLY: "yes"} for index in chosen for number in units[index]]
        vectors, some = self._stacked(encode_rows(encoder, alone, len(alone), self.compute))
        return replace(model, colour_classifier=_colour_classifier(vectors, some, FeatureTraits.of(encoder)))

    def _paired(self, examples: TrainingSet) -> tuple[np.ndarray, TrainingSet]:
        """Return the numbers of the rows with a usable pair, and those rows. If a class has none, all rows count."""
        numbers = np.flatnonzero([not is_yes(row, COLOUR_ONLY) for row in examples.rows])
        if len(numbers) == len(examples.rows) or len(np.unique(examples.labels[numbers])) < len(examples.classes):
            return np.arange(len(examples.rows)), examples
        log.info(
            f"{len(examples.rows) - len(numbers):,} rows have no usable pair, and train only the answers for such rows"
        )
        return numbers, TrainingSet([examples.rows[number] for number in numbers.tolist()], self.name, self.seed)

    def _stacked(self, pairs: Iterator[tuple[Row, np.ndarray]]) -> tuple[np.ndarray, TrainingSet]:
        rows: list[Row] = []  # Where views are pooled, these are captures.

        def vectors() -> Iterator[np.ndarray]:
            for row, vector in pairs:
                rows.append(row)
                yield vector

        return stack_on_disk(vectors()), TrainingSet(rows, self.name, self.seed)

    def best_of(self, specs: Sequence[EncoderSpec], rows: Sequence[Row]) -> Model:
        """By cross-validated accuracy."""
        models = (self.from_photos(spec, rows) for spec in specs)
        best = max(models, key=lambda model: model.training.get("validation_accuracy") or 0)
        if len(specs) > 1 and best.encoder and best.encoder.spec.coding:
            log.info(f"chose patches of {best.encoder.spec.coding.patch_size} pixels")
        return best

    def from_vectors(self, model: Model, pairs: Iterator[tuple[Row, np.ndarray]], traits: FeatureTraits) -> Model:
        """Return `model` with a new classifier, fitted to rows and their vectors."""
        stacked, examples = self._stacked(pairs)
        model = replace(model, trained_photos=memory_of(examples.rows, traits.trained_photos))
        if traits.colour_features:
            model = replace(model, colour_classifier=_colour_classifier(stacked, examples, traits))
            numbers, examples = self._paired(examples)
            stacked = stacked if len(numbers) == len(stacked) else stack_on_disk(stacked[number] for number in numbers)
        rows = examples.rows
        is_coded = model.encoder and model.encoder.spec.coding
        name = self.classifier or ("exp-chi2" if is_coded and len(rows) <= _MOST_KERNEL_ROWS else "linear")
        classifier, validation = fit_classifier(
            name, stacked, examples.labels, examples.folds, traits.emphasis, self.neighbours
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


def _colour_classifier(vectors: np.ndarray, examples: TrainingSet, traits: FeatureTraits) -> Linear:
    """Fit the classifier that answers for a photo without its pair."""
    colour = slice(traits.colour_features)
    emphasis = None if traits.emphasis is None else traits.emphasis[colour]
    return fit_linear(vectors[:, colour], examples.labels, examples.folds, emphasis)[0]
