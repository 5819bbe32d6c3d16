"""A photo model is an encoder and a classifier; either may be missing. This is how they lie in a model file."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from matcli.classifiers.choice import Classifier, arrays_of, stored_classifier
from matcli.classifiers.linear import Linear
from matcli.coding.spec import CodingSpec
from matcli.errors import InputError, first_line
from matcli.io.locations import Location
from matcli.io.metadata import ModelMeta, Provenance
from matcli.io.models import ModelFile, open_model_file, write_model
from matcli.photo.memory import NO_PHOTOS

KIND = "photo-model"


@dataclass(frozen=True)
class EncoderSpec:
    """All that it takes to build the network again. `centre` is as in `load_view`.

    `stream` is the second input: `offset`, or `diff` with its kind in `difference`. The next three are as in
    `TwoStreams`. `multiview` is how a capture's views are joined; all but `voting` take `views` of them at once.
    With `coding` there is no backbone, and a photo is reduced to the area of a square of the one size.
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
        return max(self.sizes)

    @property
    def pools_views(self) -> bool:
        return self.multiview in ("pooling", "filter3d")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one example; a second stream is three more channels."""
        return *[self.views] * self.pools_views, self.size, self.size, 6 if self.stream else 3


@dataclass(frozen=True)
class Encoder:
    """`graphs` are traced forms of the network (see graph.py); they share the weights in `graph_weights`."""

    spec: EncoderSpec
    fingerprint: str
    emphasis: np.ndarray  # For each feature, as in `fit_linear`.
    weights: dict[str, np.ndarray]
    graphs: dict[str, np.ndarray]
    graph_weights: list[str]
    trained_photos: np.ndarray = field(default_factory=NO_PHOTOS.copy)  # The memory of fine-tuning.

    @property
    def colour_features(self) -> int | None:
        """For two streams, how many leading features serve a photo without its pair.

        They are those of the colour stream, or all of them if the streams are merged into one.
        """
        if self.spec.stream is None:
            return None
        return len(self.emphasis) // (1 if self.spec.fusion == "intermediate" else 2)


@dataclass(frozen=True)
class Model:
    """`colour_classifier` answers, from the leading features, for a photo whose pair is unusable.

    `trained_photos` is the memory of the photos that the encoder or the classifier learned from.
    """

    encoder: Encoder | None
    classifier: Classifier | None = None
    classes: list[str] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)
    fingerprint: str | None = None  # Of the features that the classifier takes.
    colour_classifier: Linear | None = None
    trained_photos: np.ndarray = field(default_factory=NO_PHOTOS.copy)

    @property
    def width(self) -> int:
        """The number of features."""
        if self.encoder:
            return len(self.encoder.emphasis)
        assert self.classifier
        return self.classifier.width


def save_model(path: Path, model: Model, made_by: Provenance) -> None:
    encoder, classifier = model.encoder, model.classifier
    parts: dict[str, dict[str, np.ndarray]] = {}
    meta: ModelMeta = {"kind": KIND, **made_by, "arch": encoder.spec.arch if encoder else "classifier"}
    meta |= {"classes": model.classes, "training": model.training, "fingerprint": model.fingerprint, "encoder": None}
    if encoder:
        parts |= {"encoder": encoder.weights, "graph": encoder.graphs, "features": {"emphasis": encoder.emphasis}}
        meta |= {
            "bands": ["red", "green", "blue"],
            "preprocessing": {"size": encoder.spec.size, "centre": encoder.spec.centre, "range": [0, 1]},
            "encoder": asdict(encoder.spec),
            "precisions": ["fp32", "bf16", *["int8"] * ("int8" in encoder.graphs)],
            "graph_weights": encoder.graph_weights,
        }
    if classifier:
        parts["classifier"] = arrays_of(classifier)
        meta["classifier"] = classifier.kind
    if model.colour_classifier:
        parts["colour_classifier"] = arrays_of(model.colour_classifier)
    parts["trained_photos"] = {"all": model.trained_photos, "encoder": encoder.trained_photos if encoder else NO_PHOTOS}
    write_model(path, parts, meta)


def load_model(file: ModelFile) -> Model:
    meta = file.meta
    if meta.get("kind") != KIND:
        raise InputError(f"{file.name}: is a {meta.get('kind')}, not a {KIND}; give one made by `matcli train`")
    try:
        encoder = _stored_encoder(file)
        arrays = file.tensors("classifier")
        classifier = stored_classifier(meta.get("classifier", "linear"), arrays) if meta["classes"] else None
        colour = file.tensors("colour_classifier")
        return Model(
            encoder,
            classifier,
            meta["classes"],
            meta["training"],
            meta["fingerprint"],
            Linear(**colour) if colour else None,
            file.tensors("trained_photos").get("all", NO_PHOTOS),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); train it again") from error


def _stored_encoder(file: ModelFile) -> Encoder | None:
    """Return the encoder in a model file, if it has one. Raises KeyError or TypeError if a part is missing."""
    spec = file.meta["encoder"]
    if not spec:
        return None
    coding: Any = spec.get("coding") and CodingSpec(**spec["coding"])
    encoder = Encoder(
        EncoderSpec(**spec | {"coding": coding}),
        file.meta["fingerprint"] or "",
        file.tensors("features")["emphasis"],
        file.tensors("encoder"),
        file.tensors("graph"),
        file.meta["graph_weights"],
        file.tensors("trained_photos").get("encoder", NO_PHOTOS),
    )
    if missing := set(encoder.graph_weights) - set(encoder.weights):
        raise KeyError(min(missing))
    return encoder


def open_model(stack: ExitStack, location: Location) -> Model:
    return load_model(open_model_file(stack, location))
