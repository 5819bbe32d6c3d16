"""Photo models, and reading and writing their files. A model is an encoder, a classifier, or both."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matcli.architectures import language_model_among
from matcli.classifiers.calibration import softmax
from matcli.classifiers.choice import Classifier, arrays_of, stored_classifier
from matcli.classifiers.linear import Linear
from matcli.classifiers.novelty import Novelty
from matcli.coding.spec import CodingSpec
from matcli.errors import InputError, first_line
from matcli.io.locations import Location
from matcli.io.metadata import ModelMeta, Provenance
from matcli.io.models import ModelFile, open_model_file, write_model
from matcli.photo.kept_examples import KeptExamples
from matcli.photo.memory import NO_PHOTOS

KIND = "photo-model"


@dataclass(frozen=True)
class EncoderSpec:
    """All that it takes to build an encoder again. Model files store these fields by name.

    Attributes:
        arch: The name in `matcli.architectures.ARCHITECTURES`.
        backbones: The timm name of each backbone. A patch code has none.
        sizes: The side in pixels of each backbone's input. A patch code has one size, and reduces a photo to the
            area of that square.
        centre: The share of the shorter side that the central crop spans, or None for the whole photo.
        published: Whether the head is built exactly as in the thesis.
        stream: The second input, if there is one: `offset` or `diff`.
        difference: For `diff`, the kind of differential image: the motion that registered it, or `external`.
        fusion: Where two streams are joined, as in `TwoStreams`.
        combine: How their feature maps are merged, as in `TwoStreams`.
        fuse_at: The stage after which they are merged, as in `TwoStreams`.
        multiview: How the views of a capture are joined, if they are: `pooling`, `filter3d` or `voting`.
        views: How many views `pooling` and `filter3d` take at once.
        coding: The settings of a patch code, or None for a network.
    """

    arch: str
    backbones: list[str]
    sizes: list[int]
    centre: float | None = None
    published: bool = False
    stream: str | None = None
    difference: str | None = None
    fusion: str = "hybrid"
    combine: str = "sum"
    fuse_at: int | None = None
    multiview: str | None = None
    views: int = 1
    coding: CodingSpec | None = None

    @property
    def size(self) -> int:
        """The side in pixels at which photos are loaded."""
        return max(self.sizes)

    @property
    def pools_views(self) -> bool:
        """Whether the network takes several views at once, and gives one vector for them."""
        return self.multiview in ("pooling", "filter3d")

    @property
    def language_model(self) -> str | None:
        """The backbone whose embedding leads the features and can be compared with class names, if there is one."""
        return language_model_among(self.backbones)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example: size x size x 3, or 6 with two streams. Pooled views add a first axis."""
        picture = (self.size, self.size, 6 if self.stream else 3)
        return (self.views, *picture) if self.pools_views else picture


@dataclass(frozen=True)
class Encoder:
    """The part of a model that turns a photo into a vector of features.

    Attributes:
        spec: Its description.
        fingerprint: A hash of the description and the weights. Feature files record it.
        emphasis: The weight of each feature in a classifier, as in `fit_linear`.
        weights: The network's state dict, or a patch code's dictionaries.
        graphs: The network's ONNX forms as uint8 arrays: any of `float32`, `int8` and their `quick` forms (see
            graph.py).
        graph_weights: The names of the weights that the float graphs refer to and do not hold.
        trained_photos: The memory of the photos that it was fine-tuned on (see memory.py).
        int8_weights: The weights that the 8-bit graphs refer to and do not hold. Some are among `weights`.
        pools_regions: Whether the network can give a vector for each of several regions of a picture, as `Probe` does.
        prefers_int8: Whether the 8-bit graph is so exact that a CPU runs it by default.
    """

    spec: EncoderSpec
    fingerprint: str
    emphasis: np.ndarray
    weights: dict[str, np.ndarray]
    graphs: dict[str, np.ndarray]
    graph_weights: list[str]
    trained_photos: np.ndarray = field(default_factory=NO_PHOTOS.copy)
    int8_weights: dict[str, np.ndarray] = field(default_factory=dict)
    pools_regions: bool = False
    prefers_int8: bool = False

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.emphasis)

    @property
    def shared_weights(self) -> dict[str, np.ndarray]:
        """The weights that a float graph must be given, by name."""
        return {name: self.weights[name] for name in self.graph_weights}

    @property
    def colour_features(self) -> int | None:
        """For two streams, how many leading features serve a photo without its pair.

        They are those of the colour stream, or all of them if the streams are merged into one.
        """
        if self.spec.stream is None:
            return None
        return self.width if self.spec.fusion == "intermediate" else self.width // 2


class Answer(NamedTuple):
    """A model's probability for each class, and how unlike all of them the photo is, from 0 to 1."""

    probabilities: np.ndarray
    novelty: float


@dataclass(frozen=True)
class Model:
    """An encoder and a classifier, of which one may be missing.

    Attributes:
        encoder: The encoder, or None for a model that was trained on a feature file alone.
        classifier: The classifier, or None after `--classifier none`.
        classes: The class names, in the order of the classifier's probabilities.
        training: What training found and chose, for `matcli info`. Its keys depend on the kind of model.
        fingerprint: The fingerprint of the encoder whose features the classifier takes, if it is known.
        colour_classifier: With two streams, the classifier for a photo whose pair is unusable. It takes the leading
            features only.
        trained_photos: The memory of the photos that the encoder or the classifier learned from (see memory.py).
        novelty: What tells an unknown photo, if training had photos to hold out.
        colour_novelty: The same for `colour_classifier`.
        descriptions: The description of each class that has one.
        embeddings: The embedding of each text that stands for a class, so that it need not be computed again.
        examples: The features of the training photos, for `train --add`.
    """

    encoder: Encoder | None
    classifier: Classifier | None = None
    classes: list[str] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)
    fingerprint: str | None = None
    colour_classifier: Linear | None = None
    trained_photos: np.ndarray = field(default_factory=NO_PHOTOS.copy)
    novelty: Novelty | None = None
    colour_novelty: Novelty | None = None
    descriptions: dict[str, str] = field(default_factory=dict)
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    examples: KeptExamples | None = None

    def logits(self, vector: np.ndarray, colour_only: bool = False) -> np.ndarray:
        """Return each class's calibrated logit for the features of a photo, which may lack its pair."""
        if colour_only and self.colour_classifier:
            return self.colour_classifier.logits(vector[: self.colour_classifier.width])
        assert self.classifier
        return self.classifier.logits(vector)

    def answer(self, vector: np.ndarray, colour_only: bool = False, is_blank: bool = False) -> Answer:
        """Return the answer for the features of a photo. One that `is_blank` resembles no class."""
        logits = self.logits(vector, colour_only)
        probabilities = softmax(logits)
        novelty = self.colour_novelty if colour_only and self.colour_classifier else self.novelty
        if is_blank:
            return Answer(probabilities, 1.0)
        return Answer(probabilities, novelty(vector, logits) if novelty else Novelty.unvalidated(probabilities))

    @property
    def width(self) -> int:
        """The number of features."""
        if self.encoder:
            return self.encoder.width
        assert self.classifier
        return self.classifier.width

    @property
    def has_second_stream(self) -> bool:
        """Whether the features come from pairs of views."""
        return bool(self.encoder.spec.stream if self.encoder else self.colour_classifier)


def save_model(path: Path, model: Model, made_by: Provenance) -> None:
    """Write a model file. docs/formats.md describes its contents."""
    encoder = model.encoder
    classifier = model.classifier
    parts: dict[str, dict[str, np.ndarray]] = {}
    meta: ModelMeta = {
        "kind": KIND,
        **made_by,
        "arch": encoder.spec.arch if encoder else "classifier",
        "classes": model.classes,
        "training": model.training,
        "fingerprint": model.fingerprint,
        "encoder": None,
    }
    if encoder:
        parts |= {"encoder": encoder.weights, "graph": encoder.graphs, "features": {"emphasis": encoder.emphasis}}
        meta |= {
            "bands": ["red", "green", "blue"],
            "preprocessing": {"size": encoder.spec.size, "centre": encoder.spec.centre, "range": [0, 1]},
            "encoder": asdict(encoder.spec),
            "precisions": ["fp32", "bf16", "int8"] if "int8" in encoder.graphs else ["fp32", "bf16"],
            "graph_weights": encoder.graph_weights,
            "int8_weights": list(encoder.int8_weights),
            "prefers_int8": encoder.prefers_int8,
            "pools_regions": encoder.pools_regions,
        }
        parts["int8"] = {name: array for name, array in encoder.int8_weights.items() if name not in encoder.weights}
    if classifier:
        parts["classifier"] = arrays_of(classifier)
        meta["classifier"] = classifier.kind
    for name in ("colour_classifier", "novelty", "colour_novelty", "examples"):
        if part := getattr(model, name):
            parts[name] = arrays_of(part)
    if model.descriptions:
        meta["descriptions"] = model.descriptions
    if model.embeddings:
        meta["embedded_texts"] = list(model.embeddings)
        parts["texts"] = {"embeddings": np.stack(list(model.embeddings.values()))}
    parts["trained_photos"] = {"all": model.trained_photos, "encoder": encoder.trained_photos if encoder else NO_PHOTOS}
    write_model(path, parts, meta)


def load_model(file: ModelFile) -> Model:
    """Return the photo model in an open file, or raise InputError if it is of another kind or incomplete."""
    meta = file.meta
    if meta.get("kind") != KIND:
        raise InputError(f"{file.name}: is a {meta.get('kind')}, not a {KIND}; give one made by `matcli train`")
    try:
        encoder = _stored_encoder(file)
        arrays = file.tensors("classifier")
        classifier = stored_classifier(meta.get("classifier", "linear"), arrays) if meta["classes"] else None
        embeddings = file.tensors("texts").get("embeddings", ())
        return Model(
            encoder,
            classifier,
            meta["classes"],
            meta["training"],
            meta["fingerprint"],
            _stored_part(file, "colour_classifier", Linear),
            file.tensors("trained_photos").get("all", NO_PHOTOS),
            _stored_part(file, "novelty", Novelty),
            _stored_part(file, "colour_novelty", Novelty),
            meta.get("descriptions", {}),
            dict(zip(meta.get("embedded_texts", ()), embeddings, strict=True)),
            _stored_part(file, "examples", KeptExamples),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); train it again") from error


def _stored_part[Part](file: ModelFile, name: str, kind: type[Part]) -> Part | None:
    """Return a dataclass of arrays from a model file, if it has that part."""
    arrays = file.tensors(name)
    return kind(**arrays) if arrays else None


def _stored_encoder(file: ModelFile) -> Encoder | None:
    """Return the encoder in a model file, if it has one. A missing part raises KeyError or TypeError."""
    spec = file.meta["encoder"]
    if not spec:
        return None
    coding: Any = spec.get("coding") and CodingSpec(**spec["coding"])
    weights = file.tensors("encoder")
    all_weights = weights | file.tensors("int8")
    encoder = Encoder(
        EncoderSpec(**spec | {"coding": coding}),
        file.meta["fingerprint"] or "",
        file.tensors("features")["emphasis"],
        weights,
        file.tensors("graph"),
        file.meta["graph_weights"],
        file.tensors("trained_photos").get("encoder", NO_PHOTOS),
        {name: all_weights[name] for name in file.meta.get("int8_weights", ())},
        file.meta.get("pools_regions", False),
        file.meta.get("prefers_int8", False),
    )
    if missing := set(encoder.graph_weights) - set(encoder.weights):
        raise KeyError(min(missing))
    return encoder


def open_model(stack: ExitStack, location: Location) -> Model:
    """Return the photo model at `location`. Its file stays open until `stack` closes."""
    return load_model(open_model_file(stack, location))
