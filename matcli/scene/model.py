"""A scene model, which is a segmentation network with its imagery and its classes, and how a file stores it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from matcli.architectures import DEFAULT_SCENE_ARCHITECTURE
from matcli.errors import InputError, first_line
from matcli.geo.footprints import Footprint
from matcli.geo.legends import Legend, class_title, legend_from_json, legend_to_json
from matcli.geo.rasters import knows_band_scales
from matcli.io.metadata import HistogramBins, ModelMeta, Provenance, SuperpixelSettings
from matcli.io.models import SCENE_KIND, ModelFile, write_model
from matcli.scene.band_space import BandSpace
from matcli.scene.scenes import Imagery
from matcli.tiles import Shape


@dataclass(frozen=True)
class SegmenterSpec:
    """The choices that shape a scene model's network. Model files store the fields by name.

    Attributes:
        arch: A name from `matcli.architectures.ARCHITECTURES`.
        backbone: The backbone's name in timm, or None for a network that classifies single pixels.
        dilated: Whether the backbone's last stages keep a stride of 8.
        crop: The side of a training crop, in pixels.
        stacks: The number of AngLNet's refinement stacks.
        residual: Whether each stack adds to the scores of the one before it.
        decoder: Whether a scene probe's head is a decoder, and not a pixel classifier.
        heights: Whether the model takes a surface model.
        several_views: Whether its `Planes` say how the views differ.
        local_histograms: Whether they hold angular histograms too.
        edge_steps: The `steps` of the filter that makes its maps follow the edges of the imagery, if it has one.
    """

    arch: str
    backbone: str | None
    dilated: bool
    crop: int
    stacks: int = 0
    residual: bool = True
    decoder: bool = False
    heights: bool = False
    several_views: bool = False
    local_histograms: bool = False
    edge_steps: Sequence[int] = ()

    @property
    def histogram_strides(self) -> list[int]:
        """The strides at which the stacks take histograms: 8, 4 and so on."""
        return [8 // 2**level for level in range(self.stacks)]

    @property
    def scores_each_view(self) -> bool:
        """Whether the network looks at one view at a time. The others see all the views of a pixel at once."""
        return bool(self.backbone) and self.arch != DEFAULT_SCENE_ARCHITECTURE


@dataclass(frozen=True)
class Prototypes:
    """What the labelled pixels looked like. Model files store the fields by name, both as float32.

    Attributes:
        points: The `Planes.appearance` of some of them, as pixels x features.
        radius: One number: the distance from the nearest of those within which nearly all the others lay.
    """

    points: np.ndarray
    radius: np.ndarray


@dataclass(frozen=True)
class SceneModel:
    """All that a model file holds of a network that maps scenes.

    Attributes:
        spec: How to build the network.
        imagery: The bands, units and resolution that it takes.
        legend: Its classes, in the order of the network's scores.
        histograms: The bins of the angular histograms, if it takes any.
        mean: The mean of each band of the training imagery.
        std: The standard deviation of each band.
        quantiles: The quantiles of each band, as bands x levels.
        footprints: The pixels that it learned from.
        weights: The network's state dict, which is empty before training.
        training: A record for people to read, which docs/formats.md describes.
        start_weights: The state dict of the pixel classifier that a segmenter corrects, if it has one.
        band_space: How it reduces the bands. Models of version 0.2.0 have none.
        prototypes: What the labelled pixels looked like. Models of version 0.2.0 have none.
        superpixels: The `size` and `compactness` of the superpixels that its histograms were counted on, if known.
        example_shape: The height and width of its first training scene, if known.
        sampled_pixels: A sample of the training pixels, which models of version 0.2.0 have in place of footprints.
        applies_scale: False for models of version 0.2.0, which were trained on stored numbers without the band scale.
    """

    spec: SegmenterSpec
    imagery: Imagery
    legend: Legend
    histograms: HistogramBins | None
    mean: np.ndarray
    std: np.ndarray
    quantiles: np.ndarray
    footprints: list[Footprint]
    weights: dict[str, np.ndarray]
    training: dict[str, Any]
    start_weights: dict[str, np.ndarray] = field(default_factory=dict)
    band_space: BandSpace | None = None
    prototypes: Prototypes | None = None
    superpixels: SuperpixelSettings = field(default_factory=SuperpixelSettings)
    example_shape: Shape | None = None
    sampled_pixels: dict[str, np.ndarray] = field(default_factory=dict)
    applies_scale: bool = True

    @property
    def bin_count(self) -> int:
        """The length of a histogram, coarse and fine bins together, or 0 if it takes none."""
        if not self.histograms:
            return 0
        return sum(len(self.histograms[key]) - 1 for key in ("coarse_edges", "fine_edges"))


def save_scene_model(path: Path, model: SceneModel, made_by: Provenance) -> None:
    """Write a scene model as a model file."""
    meta: ModelMeta = {
        "kind": SCENE_KIND,
        **made_by,
        "arch": model.spec.arch,
        "classes": [class_title(number, entry) for number, entry in model.legend.items()],
        "legend": legend_to_json(model.legend),
        "bands": model.imagery.used_bands,
        "units": model.imagery.units,
        "imagery": asdict(model.imagery),
        "histograms": model.histograms,
        "superpixels": model.superpixels,
        "example_shape": model.example_shape,
        "network": asdict(model.spec),
        "training": model.training,
    }
    footprints = json.dumps([asdict(footprint) for footprint in model.footprints])
    parts = {
        "network": model.weights,
        "bands": {"mean": model.mean, "std": model.std, "quantiles": model.quantiles},
        "start": model.start_weights,
        "band_space": asdict(model.band_space) if model.band_space else {},
        "prototypes": asdict(model.prototypes) if model.prototypes else {},
        "footprints": {"json": np.frombuffer(footprints.encode(), np.uint8)},
    }
    write_model(path, parts, meta)


def load_scene_model(file: ModelFile) -> SceneModel:
    """Return the scene model in a model file, or raise InputError if it holds something else or is incomplete."""
    meta = file.meta
    if meta.get("kind") != SCENE_KIND:
        raise InputError(f"{file.name}: is a {meta.get('kind')}, not a {SCENE_KIND}; give one trained on scenes")
    band_space = file.tensors("band_space")
    prototypes = file.tensors("prototypes")
    try:
        return SceneModel(
            SegmenterSpec(**meta["network"]),
            Imagery(**meta["imagery"]),
            legend_from_json(meta["legend"]),
            meta["histograms"],
            **file.tensors("bands"),
            footprints=_stored_footprints(file),
            start_weights=file.tensors("start"),
            band_space=BandSpace(**band_space) if band_space else None,
            prototypes=Prototypes(**prototypes) if prototypes else None,
            superpixels=meta.get("superpixels", {}),
            example_shape=meta.get("example_shape"),
            sampled_pixels=file.tensors("trained"),
            applies_scale=knows_band_scales(meta),
            weights=file.tensors("network"),
            training=meta["training"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); train it again") from error


def _stored_footprints(file: ModelFile) -> list[Footprint]:
    """Return the footprints, which a file holds as a tensor of JSON bytes. One of version 0.2.0 has none."""
    stored = file.tensors("footprints").get("json")
    return [] if stored is None else [Footprint(**fields) for fields in json.loads(stored.tobytes())]
