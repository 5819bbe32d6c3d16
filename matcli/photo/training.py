"""Training a photo model: making or keeping an encoder, and fitting a classifier to its features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from matcli.architectures import Family, names_in
from matcli.classifiers.choice import fit_classifier
from matcli.classifiers.linear import Linear, fit_linear
from matcli.errors import UsageError
from matcli.io.arrays import stack_on_disk
from matcli.io.locations import display_name
from matcli.photo.coded import coded_encoder
from matcli.photo.encoding import encode_rows, photo_encoder
from matcli.photo.feature_files import stored_rows
from matcli.photo.memory import memory_of, with_stored_hashes
from matcli.photo.model import Encoder, EncoderSpec, Model
from matcli.photo.options import ClassifierOptions, FineTunedOptions, NetworkOptions, PatchCodeOptions, PhotoOptions
from matcli.photo.pairs import difference_kind, has_partner
from matcli.photo.row_loading import random_pictures, readable_rows, with_hashes, with_partners
from matcli.photo.specs import network_spec, patch_code_specs
from matcli.photo.training_set import TrainingSet
from matcli.progress import log
from matcli.tables.captures import captures_of
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.manifests import COLOUR_ONLY, Manifest, is_yes
from matcli.tables.selection import is_for_training, matches, training_rows
from matcli.training.run import TrainingRun
from matcli.training.sampling import balanced_choice

_DICTIONARY_PHOTOS = 400  # A patch code's dictionary is learned from at most this many.
_MAX_KERNEL_ROWS = 5000  # Past this, patch codes get the linear classifier by default.
_COLOUR_PHOTOS = 1500  # Encoded once more after fine-tuning two streams, for the classifier of single photos.


@dataclass(frozen=True)
class FeatureTraits:
    """What a classifier needs to know of the encoder behind its features. The fields are as in `Encoder`."""

    emphasis: np.ndarray | None
    colour_features: int | None
    trained_photos: np.ndarray

    @classmethod
    def of(cls, source: Encoder | FeatureFile) -> FeatureTraits:
        """Return the traits of an encoder, or those that a feature file records of its own."""
        if isinstance(source, Encoder):
            return cls(source.emphasis, source.colour_features, source.trained_photos)
        return cls(source.emphasis, source.meta.get("colour_features"), source.encoder_photos)


@dataclass(frozen=True)
class PhotoTrainer:
    """Trains the photo model that `options` describe on the training rows of `manifest`."""

    manifest: Manifest
    options: PhotoOptions
    run: TrainingRun

    def train(self, base: Model | None) -> Model:
        """Return a model learned from the photos. It keeps the encoder of `base`, if that is given."""
        options = self.options
        if "mask" in self.manifest.columns and "label" not in self.manifest.columns and options.needs_labels:
            choices = ", ".join(names_in(Family.SCENE))
            raise UsageError(f"{self.manifest.name} lists scenes; choose --arch from {choices}")
        if base and options.model:
            encoder = photo_encoder(base, display_name(options.model))
            return self._with_classifier(encoder, self._training_set(self._usable_rows(encoder.spec)))
        if isinstance(options, PatchCodeOptions):
            return self._best_patch_code(patch_code_specs(options))
        assert isinstance(options, NetworkOptions)
        spec = network_spec(options)
        if spec.stream == "diff":
            paired = (row for row in self.manifest if is_for_training(row) and has_partner(row, "diff"))
            spec = replace(spec, difference=difference_kind(next(paired, {})))
        rows = self._usable_rows(spec)
        if isinstance(options, FineTunedOptions):
            return self._fine_tuned(spec, rows, options)
        return self._frozen(spec, rows)

    def from_feature_files(
        self, files: Sequence[FeatureFile], base: Model | None, where: Mapping[str, Sequence[str]]
    ) -> Model:
        """Return a model whose classifier is fitted to stored vectors. Only with `base` does it have an encoder."""
        training_rows(self.manifest, labelled=True)  # Refuses a row without a label, or with a misspelt split.
        encoded = (
            (with_stored_hashes(row, vector), vector)
            for row, vector in stored_rows(files)
            if is_for_training(row) and matches(row, where)
        )
        base = base or Model(None, fingerprint=files[0].meta.get("fingerprint"))
        return self._fit_classifier(base, encoded, FeatureTraits.of(base.encoder or files[0]))

    def _usable_rows(self, spec: EncoderSpec) -> list[Row]:
        """Return the training rows whose photos can be read, with the hashes of those photos."""
        rows = training_rows(with_partners(self.manifest, spec), labelled=self.options.needs_labels)
        return list(with_hashes(readable_rows(rows, len(rows), spec, self.options.skip_unreadable), spec))

    def _examples(self, rows: Sequence[Row]) -> TrainingSet:
        """Return the rows with their classes and folds."""
        return TrainingSet(rows, self.manifest.name, self.run.seed)

    def _training_set(self, rows: Sequence[Row]) -> TrainingSet | None:
        """Return the rows with their classes, if a classifier is wanted. Bad labels are refused before any work."""
        return self._examples(rows) if self.options.needs_labels else None

    def _frozen(self, spec: EncoderSpec, rows: Sequence[Row]) -> Model:
        """Return a model of a frozen pretrained network."""
        examples = self._training_set(rows)  # Bad labels are refused before torch loads.
        from matcli.photo.networks import frozen_encoder

        paired = [row for row in rows if not is_yes(row, COLOUR_ONLY)]
        return self._with_classifier(frozen_encoder(spec, paired or rows, self.run), examples)

    def _best_patch_code(self, specs: Sequence[EncoderSpec]) -> Model:
        """Train with each patch size, and return the model with the best cross-validated accuracy."""
        rows = self._usable_rows(specs[-1])
        examples = self._training_set(rows)
        count = min(len(rows), _DICTIONARY_PHOTOS)

        def trained(number: int, spec: EncoderSpec) -> Model:
            photos = random_pictures(spec, rows, count, self.run.seed)
            encoder = coded_encoder(spec, photos, count, self.run.compute, self.run.seed)
            return replace(self, run=self.run.for_step(f"size{number}"))._with_classifier(encoder, examples)

        models = (trained(number, spec) for number, spec in enumerate(specs))
        best = max(models, key=lambda model: model.training.get("validation_accuracy") or 0)
        if len(specs) > 1 and best.encoder and best.encoder.spec.coding:
            log.info(f"chose patches of {best.encoder.spec.coding.patch_size} pixels")
        return best

    def _fine_tuned(self, spec: EncoderSpec, rows: Sequence[Row], options: FineTunedOptions) -> Model:
        """Return a model of a network that is fine-tuned on the rows."""
        examples = self._examples(rows)  # Bad labels are refused before torch loads.
        from matcli.photo.networks import fine_tuned_model

        _, paired = self._paired(examples)
        model = fine_tuned_model(spec, paired, options, self.run.for_step("network"))
        assert model.encoder
        encoder = replace(model.encoder, trained_photos=memory_of(paired.rows))
        model = replace(model, encoder=encoder, trained_photos=memory_of(rows))
        if not spec.stream:
            return model
        return replace(model, colour_classifier=self._classifier_without_pairs(encoder, examples))

    def _classifier_without_pairs(self, encoder: Encoder, examples: TrainingSet) -> Linear:
        """Encode some of the examples as if they had no pair, and fit the colour classifier to those vectors."""
        rows = examples.rows
        captures = captures_of(rows) if encoder.spec.pools_views else [[number] for number in range(len(rows))]
        labels = examples.labels[[members[0] for members in captures]]
        chosen = balanced_choice(labels, _COLOUR_PHOTOS // encoder.spec.views, self.run.seed)
        unpaired = [rows[number] | {COLOUR_ONLY: "yes"} for capture in chosen for number in captures[capture]]
        vectors, encoded = self._stacked(self._encoded(encoder, unpaired))
        return _colour_classifier(vectors, encoded, FeatureTraits.of(encoder))

    def _with_classifier(self, encoder: Encoder, examples: TrainingSet | None) -> Model:
        """Return a model of a finished encoder. With `examples`, a classifier is fitted to their features."""
        model = Model(encoder, fingerprint=encoder.fingerprint)
        if examples is None:
            return model
        return self._fit_classifier(model, self._encoded(encoder, examples.rows), FeatureTraits.of(encoder))

    def _encoded(self, encoder: Encoder, rows: Sequence[Row]) -> Iterator[tuple[Row, np.ndarray]]:
        """Yield each row with its vector."""
        return encode_rows(encoder, rows, len(rows), self.run.compute, self.run.checkpoint.child("features"))

    def _paired(self, examples: TrainingSet) -> tuple[np.ndarray, TrainingSet]:
        """Return the numbers of the rows with a usable pair, and those rows. If a class has none, all rows count."""
        numbers = np.flatnonzero([not is_yes(row, COLOUR_ONLY) for row in examples.rows])
        unpaired = len(examples.rows) - len(numbers)
        if not unpaired or len(np.unique(examples.labels[numbers])) < len(examples.classes):
            return np.arange(len(examples.rows)), examples
        log.info(f"{unpaired:,} rows have no usable pair, and train only the answers for such rows")
        return numbers, self._examples([examples.rows[number] for number in numbers.tolist()])

    def _stacked(self, encoded: Iterator[tuple[Row, np.ndarray]]) -> tuple[np.ndarray, TrainingSet]:
        """Return the vectors as rows x features, and their rows. Where views are pooled, a row is a capture."""
        rows: list[Row] = []

        def vectors() -> Iterator[np.ndarray]:
            for row, vector in encoded:
                rows.append(row)
                yield vector

        return stack_on_disk(vectors()), self._examples(rows)

    def _fit_classifier(self, model: Model, encoded: Iterator[tuple[Row, np.ndarray]], traits: FeatureTraits) -> Model:
        """Return `model` with a new classifier, fitted to rows and their vectors."""
        assert isinstance(self.options, ClassifierOptions)
        vectors, examples = self._stacked(encoded)
        model = replace(model, trained_photos=memory_of(examples.rows, traits.trained_photos))
        if traits.colour_features:
            model = replace(model, colour_classifier=_colour_classifier(vectors, examples, traits))
            numbers, examples = self._paired(examples)
            if len(numbers) < len(vectors):
                vectors = stack_on_disk(vectors[number] for number in numbers)
        name = self.options.classifier or _default_classifier(model.encoder, len(vectors))
        classifier, validation = fit_classifier(
            name, vectors, examples.labels, examples.folds, traits.emphasis, self.options.neighbours
        )
        _report_validation(examples, validation.accuracy)
        training = {
            **examples.summary(),
            **validation.chosen,
            "classifier": name,
            "validation_accuracy": validation.accuracy,
        }
        return replace(model, classifier=classifier, classes=examples.classes, training=training)


def _default_classifier(encoder: Encoder | None, row_count: int) -> str:
    """Return the kind of classifier to fit when `--classifier` is not given."""
    is_patch_code = encoder and encoder.spec.coding
    return "exp-chi2" if is_patch_code and row_count <= _MAX_KERNEL_ROWS else "linear"


def _report_validation(examples: TrainingSet, accuracy: float | None) -> None:
    """Log the cross-validated accuracy, or warn that the probabilities cannot be trusted."""
    summary = f"{len(examples.rows)} photos of {len(examples.classes)} classes"
    if accuracy is None:
        log.warning(f"{summary}: too few to cross-validate, so prob is not calibrated")
    elif examples.validates_by_photo:
        log.warning(f"{summary}: with one sample a class, validation is by photo and prob will be too confident")
    else:
        log.info(f"{summary}; cross-validated accuracy {accuracy:.1%}")


def _colour_classifier(vectors: np.ndarray, examples: TrainingSet, traits: FeatureTraits) -> Linear:
    """Fit the classifier that answers for a photo without its pair."""
    colour = slice(traits.colour_features)
    emphasis = None if traits.emphasis is None else traits.emphasis[colour]
    return fit_linear(vectors[:, colour], examples.labels, examples.folds, emphasis)[0]
