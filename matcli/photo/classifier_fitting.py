"""Fitting a photo model's classifier, and all that goes with it, to the features of a finished encoder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matcli.classifiers.choice import Classifier, fit_classifier
from matcli.classifiers.cross_validation import Validation
from matcli.classifiers.held_out import held_out_logits
from matcli.classifiers.linear import Linear, fit_linear
from matcli.classifiers.novelty import Novelty, fit_novelty, novelty_from_logits
from matcli.errors import InputError, listing
from matcli.io.arrays import stack_on_disk
from matcli.photo.duplicates import mark_for_training
from matcli.photo.encoding import stacked
from matcli.photo.kept_examples import KeptExamples
from matcli.photo.memory import memory_of
from matcli.photo.model import Encoder, Model
from matcli.photo.named_classes import NamedClasses, report_names
from matcli.photo.options import ClassifierOptions
from matcli.photo.text_embeddings import TextEncoder
from matcli.photo.training_set import TrainingSet, require_two_classes
from matcli.progress import log
from matcli.tables.class_lists import Descriptions, read_classes
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.labels import class_key, class_names
from matcli.tables.manifests import COLOUR_ONLY, is_yes

_MAX_KERNEL_ROWS = 5000  # Past this, patch codes get the linear classifier by default.


@dataclass(frozen=True)
class FeatureTraits:
    """What a classifier needs to know of the encoder behind its features. The fields are as in `Encoder`."""

    width: int
    emphasis: np.ndarray | None
    colour_features: int | None
    trained_photos: np.ndarray

    @classmethod
    def of(cls, source: Encoder | FeatureFile) -> FeatureTraits:
        """Return the traits of an encoder, or those that a feature file records of its own."""
        if isinstance(source, Encoder):
            return cls(source.width, source.emphasis, source.colour_features, source.trained_photos)
        return cls(source.vectors.shape[1], source.emphasis, source.meta.get("colour_features"), source.encoder_photos)


@dataclass(frozen=True)
class _Names:
    """What the class names add to a fit: the `prior` of `fit_linear`, and the classes that have no photos."""

    classes: NamedClasses | None = None
    prior: np.ndarray | None = None
    without_photos: Sequence[str] = ()


class Fit(NamedTuple):
    """A classifier, with what cross-validation found and the novelty score that follows from that."""

    classifier: Classifier
    validation: Validation
    novelty: Novelty | None


# Gives cross-validated logits by the number of their row. It is called only on demand, since it may have to fit again.
type HeldOutLogits = Callable[[], dict[int, np.ndarray]]


class Trained(NamedTuple):
    """A model, the rows that were given to its classifier, and their logits while they were held out."""

    model: Model
    rows: Sequence[Row] = ()
    held_out_logits: HeldOutLogits = dict


@dataclass(frozen=True)
class ClassifierFitter:
    """Gives a model a new classifier.

    Attributes:
        options: The options of `train`.
        source: What messages call the training data.
        seed: The seed of the folds.
        base: The model of `-m`, or an empty one. With `options.add`, all that it knows is kept.
        language_model: The language-image model whose embedding leads the features, if one does.
        language_weights: The user's file of that model's weights, if one was given.
    """

    options: ClassifierOptions
    source: str
    seed: int
    base: Model
    language_model: str | None
    language_weights: Path | None = None

    @cached_property
    def _described(self) -> Descriptions:
        return read_classes(self.options.classes) if self.options.classes else {}

    def check(self, rows: Iterable[Row]) -> None:
        """Raise InputError if no classifier could be fitted to these new rows. Call it before they are encoded."""
        base = self.base
        labels = [row["label"] for row in rows]
        if self.options.add and base.examples:
            labels += [base.classes[label] for label in np.unique(base.examples.labels)]
        elif self.options.add and base.training.get("photos"):
            raise InputError(
                "--add: the model is from before matcli 0.5.0, and keeps no features of its photos; train it once "
                "more on all of them, with -m and without --add"
            )
        with_photos = class_names(labels, self.source)
        classes = list(self._descriptions(with_photos))
        if not self._uses_names() and (named := classes[len(with_photos) :] or list(self._described)):
            raise InputError(
                f"{listing(named)}: only the default encoder with the linear classifier can know a class by its name; "
                "give photos of each class and leave out --classes, or train a new default model"
            )
        require_two_classes(classes, self.source)

    def fit(self, model: Model, traits: FeatureTraits, encoded: Iterable[tuple[Row, np.ndarray]]) -> Trained:
        """Return a model of an encoder with a classifier added, which is fitted to rows and their vectors, if any."""
        base = self.base
        vectors, rows = stacked(encoded)
        given_rows = rows
        if found := mark_for_training(rows):
            log.info(found)
        earlier_photos = base.trained_photos if self.options.add else traits.trained_photos
        model = replace(model, trained_photos=memory_of(rows, earlier_photos))
        if self.options.add and base.examples:
            if len(base.examples.labels) < base.training["photos"]:
                log.info(f"the model kept {len(base.examples.labels):,} of its {base.training['photos']:,} photos")
            vectors, rows = stacked(base.examples.joined_with(base.classes, rows, vectors))
        examples = TrainingSet(rows, self.source, self.seed) if rows else None
        descriptions = self._descriptions(examples.classes if examples else [])
        classes = list(descriptions)
        require_two_classes(classes, self.source)
        names = NamedClasses(descriptions, self._text_encoder()) if self._uses_names() else None
        held_out: HeldOutLogits = dict
        if examples and len(examples.classes) > 1:
            model, held_out = self._with_classifier(replace(model, classes=classes), traits, vectors, examples, names)
        else:
            assert names
            model = names.without_photos(model, classes, traits.width)
            if examples:
                log.warning(f"only '{classes[0]}' has photos; they are kept, and count once a second class has some")
        self._report_dropped(classes)
        model = replace(
            model,
            descriptions={name: text for name, text in descriptions.items() if text},
            embeddings=names.embeddings if names else {},
            examples=KeptExamples.of(vectors, examples, self.seed) if examples else None,
        )
        kept = len(rows) - len(given_rows)  # The model's own examples come first.
        return Trained(model, given_rows, lambda: {row - kept: one for row, one in held_out().items() if row >= kept})

    def _with_classifier(
        self,
        model: Model,
        traits: FeatureTraits,
        vectors: np.ndarray,
        examples: TrainingSet,
        named: NamedClasses | None,
    ) -> tuple[Model, HeldOutLogits]:
        """Return `model` with a classifier of its classes, of which the first are those of the examples."""
        names = _Names()
        training: dict[str, Any] = {}
        if named:
            prior, trust = named.prior(vectors, examples)
            names = _Names(named, prior, model.classes[len(examples.classes) :])
            training["name_trust"] = dict(zip(examples.classes, trust.round(3).tolist(), strict=True))
            report_names(training["name_trust"], names.without_photos)
        numbers = np.arange(len(vectors))
        unpaired_logits: HeldOutLogits = dict
        if traits.colour_features:
            job = ("linear", vectors[:, : traits.colour_features], examples, traits, names)
            colour = self._fit(*job)
            model = with_colour_classifier(model, colour)
            numbers, examples = paired_rows(examples, self.seed)
            if len(numbers) < len(vectors):
                unpaired_logits = partial(self._held_out_logits, colour.validation, *job)
                vectors = stack_on_disk(vectors[number] for number in numbers)
        kind = self._kind(suits_kernel=len(vectors) <= _MAX_KERNEL_ROWS and vectors.min() >= 0)
        classifier, validation, novelty = self._fit(kind, vectors, examples, traits, names)
        _report_validation(examples, validation.accuracy)
        training = {
            **examples.summary(),
            **validation.chosen,
            "classifier": kind,
            "validation_accuracy": validation.accuracy,
            **training,
        }

        def held_out() -> dict[int, np.ndarray]:
            if examples.validates_by_photo:  # Those folds split samples, and would flatter the model.
                return {}
            paired = self._held_out_logits(validation, kind, vectors, examples, traits, names)
            return unpaired_logits() | {int(numbers[row]): logits for row, logits in paired.items()}

        return replace(model, classifier=classifier, training=training, novelty=novelty), held_out

    def _held_out_logits(
        self,
        validation: Validation,
        kind: str,
        vectors: np.ndarray,
        examples: TrainingSet,
        traits: FeatureTraits,
        names: _Names,
    ) -> dict[int, np.ndarray]:
        """Return `held_out_logits` for what `_fit` did with the same arguments."""

        def fit(numbers: np.ndarray) -> Classifier:
            subset = TrainingSet([examples.rows[number] for number in numbers.tolist()], examples.name, self.seed)
            prior = None if names.prior is None else names.prior[np.unique(examples.labels[numbers])]
            subset_vectors = stack_on_disk(vectors[number] for number in numbers)
            return self._fit(kind, subset_vectors, subset, traits, _Names(prior=prior)).classifier

        return held_out_logits(validation, vectors, examples.labels, examples.folds, fit)

    def _fit(self, kind: str, vectors: np.ndarray, examples: TrainingSet, traits: FeatureTraits, names: _Names) -> Fit:
        """Fit one classifier. `vectors` may hold only the leading features."""
        emphasis = None if traits.emphasis is None else traits.emphasis[: vectors.shape[1]]
        arguments = (vectors, examples.labels, examples.folds, emphasis)
        if kind != "linear":
            classifier, validation = fit_classifier(kind, *arguments, self.options.neighbours)
            return Fit(classifier, validation, fit_novelty(*arguments, validation))
        # The usual penalty is known only for the features of the language-image model.
        surfaces = int(examples.groups.max()) + 1 if self.language_model else None
        linear, validation = fit_linear(*arguments, names.prior, surfaces)
        if not (names.classes and names.without_photos):
            return Fit(linear, validation, fit_novelty(*arguments, validation))
        # A class without photos has no centre, so the distance to the centres would call its photos novel.
        linear = names.classes.extended(linear, validation, vectors, names.without_photos)
        return Fit(linear, validation, novelty_from_logits(validation.logits))

    def _kind(self, suits_kernel: bool = True) -> str:
        """Return the `--classifier` to fit: the one asked for, else that of an extended model, else the default."""
        kept_kind = self.base.training.get("classifier") if self.options.add else None
        is_patch_code = self.base.encoder and self.base.encoder.spec.coding
        usual = "exp-chi2" if is_patch_code and suits_kernel else "linear"
        return self.options.classifier or kept_kind or usual

    def _uses_names(self) -> bool:
        """Return whether the names count. A model that was trained without them stays so when it is extended."""
        base = self.base
        was_without = self.options.add and base.classes and "name_trust" not in base.training and not base.embeddings
        is_wanted = bool(self._described) or not (self.options.no_names or was_without)
        return bool(self.language_model) and is_wanted and self._kind() == "linear"

    def _text_encoder(self) -> TextEncoder:
        assert self.language_model
        return TextEncoder(self.language_model, self.language_weights, self.base.embeddings)

    def _descriptions(self, with_photos: Sequence[str]) -> Descriptions:
        """Return every class with its description: first those `with_photos`, and then those that are only named."""
        given = [*self.base.descriptions.items(), *self._described.items()]
        texts = {class_key(name): text for name, text in given if text}
        classes: dict[str, str] = {}
        for name in (*with_photos, *(self.base.classes if self.options.add else ()), *self._described):
            classes.setdefault(class_key(name), name)
        return {name: texts.get(key, "") for key, name in classes.items()}

    def _report_dropped(self, classes: Sequence[str]) -> None:
        kept = set(map(class_key, classes))
        if dropped := [name for name in self.base.classes if class_key(name) not in kept]:
            log.warning(f"these classes of the model are dropped: {', '.join(dropped)}; pass --add to keep them")


def with_colour_classifier(model: Model, fit: Fit) -> Model:
    """Return the model with the classifier that answers for a photo without its pair."""
    assert isinstance(fit.classifier, Linear)
    return replace(model, colour_classifier=fit.classifier, colour_novelty=fit.novelty)


def paired_rows(examples: TrainingSet, seed: int) -> tuple[np.ndarray, TrainingSet]:
    """Return the numbers of the rows with a usable pair, and those rows. If a class has none, all rows count."""
    numbers = np.flatnonzero([not is_yes(row, COLOUR_ONLY) for row in examples.rows])
    unpaired = len(examples.rows) - len(numbers)
    if not unpaired or len(np.unique(examples.labels[numbers])) < len(examples.classes):
        return np.arange(len(examples.rows)), examples
    log.info(f"{unpaired:,} rows have no usable pair, and train only the answers for such rows")
    return numbers, TrainingSet([examples.rows[number] for number in numbers.tolist()], examples.name, seed)


def _report_validation(examples: TrainingSet, accuracy: float | None) -> None:
    """Log the cross-validated accuracy, or warn that the probabilities cannot be trusted."""
    summary = f"{len(examples.rows)} photos of {len(examples.classes)} classes"
    if accuracy is None:
        log.warning(f"{summary}: too few to cross-validate, so prob is not calibrated")
    elif examples.validates_by_photo:
        log.warning(f"{summary}: with one sample a class, validation is by photo and prob will be too confident")
    else:
        log.info(f"{summary}; cross-validated accuracy {accuracy:.1%}")
