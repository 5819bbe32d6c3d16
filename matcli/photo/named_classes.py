"""Classifiers that know classes by their names, with photos of all, some or none of them.

A class's name scores a photo by how much nearer the photo's embedding is to it than to a neutral text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from matcli.architectures import LANGUAGE_IMAGE_MODELS
from matcli.classifiers.cross_validation import Validation
from matcli.classifiers.linear import Linear
from matcli.classifiers.name_trust import name_trust
from matcli.classifiers.novelty import Novelty
from matcli.errors import InputError, listing
from matcli.photo.model import Model
from matcli.photo.prepared_encoders import prepared_encoder
from matcli.photo.text_embeddings import NEUTRAL_TEXT, TextEncoder, has_words, text_of
from matcli.photo.training_set import TrainingSet, require_two_classes
from matcli.progress import log
from matcli.tables.class_lists import ClassList, Descriptions, read_classes
from matcli.tables.features import FeatureFile

BUILT_IN_CLASSES = Path(__file__).with_name("materials.txt")

_INVERSE_TEMPERATURE = 100.0  # On the cosines, where there are no photos to calibrate them.
_MIN_KNOWN_SCORE = 0.002  # Without photos, one whose best name scores less is novel.
_SCORE_STD = 0.015
_PRIOR_WEIGHT = 8.0  # Brings the cosines to the scale of one-hot labels.
_MIN_TRUST_TO_MENTION = 0.5


class NamedClasses:
    """Some classes with the embeddings of their names.

    Args:
        descriptions: Every class, with its description or an empty one.
        encoder: What embeds the texts.

    Attributes:
        embeddings: The embeddings that were needed, by text.
    """

    def __init__(self, descriptions: Descriptions, encoder: TextEncoder) -> None:
        self._texts = {name: text_of(name, description) for name, description in descriptions.items()}
        meaningful = [text for text in self._texts.values() if has_words(text)]
        self.embeddings = encoder.embed([NEUTRAL_TEXT, *meaningful]) if meaningful else {}

    def without_photos(self, model: Model, classes: Sequence[str], width: int) -> Model:
        """Return `model` with a classifier of names alone, for vectors of `width` features."""
        weight = _INVERSE_TEMPERATURE * self._weights(classes, width)
        return replace(
            model,
            classifier=Linear(weight, np.zeros(len(classes), np.float32)),
            classes=list(classes),
            training={"photos": 0, "samples": 0, "classifier": "linear"},
            novelty=Novelty.of_logits(1 / (_INVERSE_TEMPERATURE * _SCORE_STD), -_MIN_KNOWN_SCORE / _SCORE_STD),
        )

    def prior(self, vectors: np.ndarray, examples: TrainingSet) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the `prior` for `fit_linear`, or None if no name has words, and the trust in each class's name."""
        trust = np.zeros(len(examples.classes))
        if not self.embeddings:
            return None, trust
        directions = self._directions(examples.classes)
        members = [np.flatnonzero(examples.labels == label) for label in range(len(directions))]
        means = np.array([vectors[rows, : directions.shape[1]].mean(0) for rows in members])
        surfaces = np.array([len(np.unique(examples.groups[rows])) for rows in members])
        trust = name_trust(means, directions, surfaces) * directions.any(1)
        # A few fitting names among unfitting ones would draw their neighbours' photos, so they count for less.
        weights = _PRIOR_WEIGHT * trust * trust.mean() ** 2
        return (weights[:, None] * directions).astype(np.float32), trust

    def extended(
        self, classifier: Linear, validation: Validation, vectors: np.ndarray, classes: Sequence[str]
    ) -> Linear:
        """Return a classifier that was fitted to `vectors`, with further classes that have only their names.

        Those get a bias that halves the usual lead of the training photos' own classes over them.
        """
        inverse_temperature = validation.inverse_temperatures.mean()
        weight = (inverse_temperature * _PRIOR_WEIGHT * self._weights(classes, classifier.width)).astype(np.float32)
        rows = validation.rows if len(validation.rows) else np.arange(len(vectors))
        logits = validation.logits if len(validation.rows) else classifier.logits(vectors)
        used = slice(len(self.embeddings[NEUTRAL_TEXT]))
        leads = logits.max(1) - (vectors[rows, used] @ weight[:, used].T).max(1)
        bias = np.full(len(classes), np.median(leads) / 2, np.float32)
        return Linear(np.concatenate([classifier.weight, weight]), np.concatenate([classifier.bias, bias]))

    def _directions(self, classes: Sequence[str]) -> np.ndarray:
        """Return classes x dimensions, from the neutral text to each name. A name without words gets zeros."""
        neutral = self.embeddings[NEUTRAL_TEXT]
        return np.array([self.embeddings.get(self._texts[name], neutral) - neutral for name in classes])

    def _weights(self, classes: Sequence[str], width: int) -> np.ndarray:
        """Return the directions of classes that have no photos, as classes x `width` features."""
        if wordless := [name for name in classes if not has_words(self._texts[name])]:
            raise InputError(
                f"{listing(wordless)}: a class without photos needs words; write it as '{wordless[0]}: a description' "
                "in --classes, or give photos of it"
            )
        directions = self._directions(classes)
        return np.pad(directions, ((0, 0), (0, width - directions.shape[1])))


def report_names(trust: Mapping[str, float], without_photos: Sequence[str]) -> None:
    """Say which classes have only their names, and which names hardly count."""
    if without_photos:
        log.info(f"known by name alone: {listing(without_photos)}")
    doubted = [name for name, value in trust.items() if value < _MIN_TRUST_TO_MENTION]
    if len(doubted) == len(trust):
        log.info("the class names do not describe the photos, and are not used; --classes can add descriptions")
    elif doubted:
        log.info(f"these names do not describe their photos: {listing(doubted)}; --classes can add descriptions")


def model_of_names(classes: ClassList | None, features: FeatureFile | None = None) -> Model:
    """Return a model of these classes, or of the built-in ones. It takes photos, or else vectors like `features`."""
    descriptions = read_classes(BUILT_IN_CLASSES if classes is None else classes)
    require_two_classes(list(descriptions), "--classes")
    if features is None:
        encoder = prepared_encoder("names")
        model = Model(encoder, fingerprint=encoder.fingerprint)
        language_model, width = encoder.spec.language_model, encoder.width
    else:
        model = Model(None, fingerprint=features.meta.get("fingerprint"))
        language_model, width = features.meta.get("language_model"), features.vectors.shape[1]
    if language_model not in LANGUAGE_IMAGE_MODELS:
        raise InputError("these features cannot be matched with class names; give a model for them with -m")
    return NamedClasses(descriptions, TextEncoder(language_model)).without_photos(model, list(descriptions), width)
