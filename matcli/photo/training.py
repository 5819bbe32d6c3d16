"""Training a photo model: making or keeping an encoder, and fitting a classifier to its features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from matcli.architectures import DEFAULT_ARCHITECTURE, Family, language_model_among, names_in
from matcli.classifiers.linear import fit_linear
from matcli.classifiers.novelty import fit_novelty
from matcli.errors import InputError, UsageError
from matcli.io.locations import display_name
from matcli.photo.classifier_fitting import (
    ClassifierFitter,
    FeatureTraits,
    Fit,
    Trained,
    paired_rows,
    with_colour_classifier,
)
from matcli.photo.coded import coded_encoder
from matcli.photo.duplicates import add_signatures, mark_for_training
from matcli.photo.encoding import encode_rows, photo_encoder, stacked
from matcli.photo.feature_files import stored_rows
from matcli.photo.kept_examples import KeptExamples
from matcli.photo.memory import memory_of, with_stored_hashes
from matcli.photo.model import Encoder, EncoderSpec, Model
from matcli.photo.options import ClassifierOptions, FineTunedOptions, NetworkOptions, PatchCodeOptions, PhotoOptions
from matcli.photo.pairs import difference_kind, has_partner, with_offset_views
from matcli.photo.prepared_encoders import prepared_encoder
from matcli.photo.row_loading import random_pictures, readable_rows, with_hashes, with_partners
from matcli.photo.specs import network_spec, patch_code_specs, prepared_purpose
from matcli.photo.training_set import TrainingSet, require_two_classes
from matcli.progress import log
from matcli.tables.captures import captures_of
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.groups import has_sample
from matcli.tables.manifests import COLOUR_ONLY, Manifest, is_yes, join_manifests
from matcli.tables.selection import is_for_training, matches, select_where, training_rows
from matcli.training.run import TrainingRun
from matcli.training.sampling import balanced_choice

_DICTIONARY_PHOTOS = 400  # A patch code's dictionary is learned from at most this many.
# After fine-tuning, this many photos are encoded for `train --add` and for the classifier of single photos.
_ENCODED_PHOTOS = 1500


@dataclass(frozen=True)
class PhotoTrainer:
    """Trains a photo model.

    Attributes:
        manifest: The photos, of which the training rows are learned. It is None if no photos were given.
        options: The options of `train`.
        run: The settings of the run.
        source: What messages call the training data.
    """

    manifest: Manifest | None
    options: PhotoOptions
    run: TrainingRun
    source: str

    def with_new_encoder(self) -> Trained:
        """Return a model of the encoder that the options describe."""
        options = self.options
        columns = self.manifest.columns if self.manifest else []
        if "mask" in columns and "label" not in columns and options.needs_labels:
            raise UsageError(f"{self.source} lists scenes; choose --arch from {', '.join(names_in(Family.SCENE))}")
        if isinstance(options, PatchCodeOptions):
            return self._best_patch_code(patch_code_specs(options))
        assert isinstance(options, NetworkOptions)
        spec = network_spec(options)
        if spec.stream == "diff":
            paired = (row for row in self.manifest or () if is_for_training(row) and has_partner(row, "diff"))
            spec = replace(spec, difference=difference_kind(next(paired, {})))
        elif "diff" in columns and not spec.stream and spec.arch == DEFAULT_ARCHITECTURE:
            log.info("the differential images are not used; pass --stream diff to learn from them too")
        rows = self._usable_rows(spec)
        if isinstance(options, FineTunedOptions):
            return Trained(self._fine_tuned(spec, rows, options))
        return self._frozen(spec, rows)

    def with_given_encoder(
        self, base: Model | None, files: Sequence[FeatureFile], where: Mapping[str, Sequence[str]]
    ) -> Trained:
        """Return a model that keeps the encoder of `base`, or that is a classifier for feature files alone.

        It learns from the rows of the `files` that `where` chooses, and from the photos.
        """
        encoder = self._given_encoder(base, files)
        stored = []
        if files:
            manifest = select_where(join_manifests([file.manifest for file in files]), where)
            stored = training_rows(manifest, labelled=True)
        rows = self._usable_rows(encoder.spec) if encoder else []
        if encoder:
            model = Model(encoder, fingerprint=encoder.fingerprint)
            language_model = encoder.spec.language_model
        else:
            model = Model(None, fingerprint=base.fingerprint if base else files[0].meta.get("fingerprint"))
            language_model = language_model_among([files[0].meta.get("language_model", "")])
        fitter = self._fitter(base or model, language_model)
        fitter.check([*stored, *rows])
        from_files = (
            (with_stored_hashes(row, vector), vector.astype(np.float32))
            for row, vector in stored_rows(files)
            if is_for_training(row) and matches(row, where)
        )
        from_photos = self._encoded(encoder, rows) if encoder and rows else ()
        return fitter.fit(model, FeatureTraits.of(encoder or files[0]), chain(from_files, from_photos))

    def _given_encoder(self, base: Model | None, files: Sequence[FeatureFile]) -> Encoder | None:
        """Return the encoder of the model or of the feature files. Only those files alone can do without one."""
        if files and not self.manifest:
            return base.encoder if base else None
        if base:
            return photo_encoder(base, display_name(self.options.model or ""))
        encoder = prepared_encoder("photos") if files[0].meta.get("language_model") else None
        if not encoder or any(file.meta.get("fingerprint") != encoder.fingerprint for file in files):
            raise InputError(f"{self.source}: photos beside feature files need the encoder of those; give it with -m")
        return encoder

    def _fitter(self, base: Model, language_model: str | None) -> ClassifierFitter:
        assert isinstance(self.options, ClassifierOptions)
        weights = None
        if language_model and self.run.weights and isinstance(self.options, NetworkOptions):
            weights = self.run.weights[self.options.backbones.index(language_model)]
        return ClassifierFitter(self.options, self.source, self.run.seed, base, language_model, weights)

    def _usable_rows(self, spec: EncoderSpec) -> list[Row]:
        """Return the training rows whose photos can be read, with the hashes of those photos."""
        if self.manifest is None:
            return []
        rows = training_rows(with_partners(self.manifest, spec), labelled=self.options.needs_labels)
        if spec.published and not (spec.stream or spec.pools_views):
            rows = with_offset_views(rows)
        if self.options.needs_labels and not all(map(has_sample, rows)):
            add_signatures(rows)  # Cross-validation will need them, and reading them spares the check below.
        return list(with_hashes(readable_rows(rows, len(rows), spec, self.options.skip_unreadable), spec))

    def _check_labels(self, spec: EncoderSpec, rows: Sequence[Row]) -> None:
        """Refuse bad labels before any work, if a classifier is wanted."""
        if self.options.needs_labels:
            self._fitter(Model(None), spec.language_model).check(rows)

    def _frozen(self, spec: EncoderSpec, rows: Sequence[Row]) -> Trained:
        """Return a model of a frozen pretrained network."""
        self._check_labels(spec, rows)
        if (purpose := prepared_purpose(spec)) and not self.run.weights:
            encoder = replace(prepared_encoder(purpose), prefers_int8=self.run.compute.precision == "auto")
        else:
            from matcli.photo.networks import frozen_encoder

            paired = [row for row in rows if not is_yes(row, COLOUR_ONLY)]
            encoder = frozen_encoder(spec, paired or rows, self.run)
        return self._with_classifier(encoder, rows)

    def _best_patch_code(self, specs: Sequence[EncoderSpec]) -> Trained:
        """Train with each patch size, and return the model with the best cross-validated accuracy."""
        rows = self._usable_rows(specs[-1])
        self._check_labels(specs[-1], rows)
        count = min(len(rows), _DICTIONARY_PHOTOS)

        def trained(number: int, spec: EncoderSpec) -> Trained:
            photos = random_pictures(spec, rows, count, self.run.seed)
            encoder = coded_encoder(spec, photos, count, self.run.compute, self.run.seed)
            return replace(self, run=self.run.for_step(f"size{number}"))._with_classifier(encoder, rows)

        models = (trained(number, spec) for number, spec in enumerate(specs))
        best = max(models, key=lambda one: one.model.training.get("validation_accuracy") or 0)
        encoder = best.model.encoder
        if len(specs) > 1 and encoder and encoder.spec.coding:
            log.info(f"chose patches of {encoder.spec.coding.patch_size} pixels")
        return best

    def _with_classifier(self, encoder: Encoder, rows: Sequence[Row]) -> Trained:
        """Return a model of a finished encoder, with a classifier of the rows' features if one is wanted."""
        model = Model(encoder, fingerprint=encoder.fingerprint)
        if not self.options.needs_labels:
            return Trained(model)
        encoded = self._encoded(encoder, rows) if rows else ()
        return self._fitter(model, encoder.spec.language_model).fit(model, FeatureTraits.of(encoder), encoded)

    def _encoded(
        self, encoder: Encoder, rows: Sequence[Row], step: str = "features"
    ) -> Iterator[tuple[Row, np.ndarray]]:
        """Yield each row with its vector."""
        return encode_rows(encoder, rows, len(rows), self.run.compute, self.run.checkpoint.child(step))

    def _fine_tuned(self, spec: EncoderSpec, rows: Sequence[Row], options: FineTunedOptions) -> Model:
        """Return a model of a network that is fine-tuned on the rows."""
        found = mark_for_training(rows)
        examples = TrainingSet(rows, self.source, self.run.seed)
        require_two_classes(examples.classes, self.source)  # Bad labels are refused before torch loads.
        if found:
            log.info(found)
        from matcli.photo.networks import fine_tuned_model

        _, paired = paired_rows(examples, self.run.seed)
        model = fine_tuned_model(spec, paired, options, self.run.for_step("network"))
        assert model.encoder
        encoder = replace(model.encoder, trained_photos=memory_of(paired.rows))
        chosen = self._even_choice(examples, spec)
        vectors, encoded = stacked(self._encoded(encoder, chosen, "kept"))
        encoded_examples = TrainingSet(encoded, self.source, self.run.seed)
        kept = KeptExamples.of(vectors, encoded_examples, self.run.seed)
        model = replace(model, encoder=encoder, trained_photos=memory_of(rows), examples=kept)
        if not spec.stream:
            return model
        if spec.fusion == "intermediate":  # No feature is then free of the second stream, so it is left blank.
            vectors, encoded = stacked(self._encoded(encoder, [row | {COLOUR_ONLY: "yes"} for row in chosen]))
            encoded_examples = TrainingSet(encoded, self.source, self.run.seed)
        return with_colour_classifier(model, self._fit_to_colour_features(encoder, vectors, encoded_examples))

    def _even_choice(self, examples: TrainingSet, spec: EncoderSpec) -> list[Row]:
        """Return up to `_ENCODED_PHOTOS` rows, evenly from the classes, and in whole captures if views are pooled."""
        rows = examples.rows
        captures = captures_of(rows) if spec.pools_views else [[number] for number in range(len(rows))]
        labels = examples.labels[[members[0] for members in captures]]
        chosen = balanced_choice(labels, _ENCODED_PHOTOS // spec.views, self.run.seed)
        return [rows[number] for capture in chosen for number in captures[capture]]

    def _fit_to_colour_features(self, encoder: Encoder, vectors: np.ndarray, examples: TrainingSet) -> Fit:
        """Fit the classifier for photos without a pair, to the leading features of the examples' vectors."""
        colour = slice(encoder.colour_features)
        arguments = (vectors[:, colour], examples.labels, examples.folds, encoder.emphasis[colour])
        classifier, validation = fit_linear(*arguments)
        return Fit(classifier, validation, fit_novelty(*arguments, validation))
