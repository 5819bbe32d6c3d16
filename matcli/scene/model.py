"""A scene model: a segmentation network, what imagery it takes, and its classes. This is how it lies in a file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from matcli.errors import InputError, first_line
from matcli.geo.footprints import Footprint
from matcli.geo.legends import Legend, legend_from_json, legend_to_json, title
from matcli.geo.rasters import knows_band_scales
from matcli.io.metadata import HistogramBins, ModelMeta, Provenance
from matcli.io.models import SCENE_KIND, ModelFile, write_model
from matcli.scene.scenes import Imagery


@dataclass(frozen=True)
class SegmenterSpec:
    """All that it takes to build the network again. `crop` is the side of a training crop."""

    arch: str
    backbone: str | None
    dilated: bool
    crop: int
    stacks: int = 0
    residual: bool = True

    @property
    def histogram_strides(self) -> list[int]:
        return [8 >> level for level in range(self.stacks)]


@dataclass(frozen=True)
class SceneModel:
    """`histograms` describes the bins, if it takes any. `quantiles` (bands x levels), `mean` and `std` are those of
    the training imagery. `footprints` are the pixels that it learned from.

    The last two fields are for models of version 0.2.0, which have a sample of pixels in place of footprints and were
    trained on stored numbers without their band scale.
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
    sampled_pixels: dict[str, np.ndarray] = field(default_factory=dict)
    applies_scale: bool = True

    @property
    def bins(self) -> int:
        return sum(len(self.histograms[key]) - 1 for key in ("coarse_edges", "fine_edges")) if self.histograms else 0


def save_scene_model(path: Path, model: SceneModel, made_by: Provenance) -> None:
    meta: ModelMeta = {"kind": SCENE_KIND, **made_by, "arch": model.spec.arch}
    meta |= {"classes": [title(*item) for item in model.legend.items()], "legend": legend_to_json(model.legend)}
    meta |= {"bands": model.imagery.taken, "units": model.imagery.units, "imagery": asdict(model.imagery)}
    meta |= {"histograms": model.histograms, "network": asdict(model.spec), "training": model.training}
    statistics = {"mean": model.mean, "std": model.std, "quantiles": model.quantiles}
    footprints = np.frombuffer(json.dumps([asdict(one) for one in model.footprints]).encode(), np.uint8)
    write_model(path, {"network": model.weights, "bands": statistics, "footprints": {"json": footprints}}, meta)


def load_scene_model(file: ModelFile) -> SceneModel:
    meta = file.meta
    if meta.get("kind") != SCENE_KIND:
        raise InputError(f"{file.name}: is a {meta.get('kind')}, not a {SCENE_KIND}; give one trained on scenes")
    try:
        return SceneModel(
            SegmenterSpec(**meta["network"]),
            Imagery(**meta["imagery"]),
            legend_from_json(meta["legend"]),
            meta["histograms"],
            **file.tensors("bands"),
            footprints=[
                Footprint(**one) for part in file.tensors("footprints").values() for one in json.loads(part.tobytes())
            ],
            sampled_pixels=file.tensors("trained"),
            applies_scale=knows_band_scales(meta),
            weights=file.tensors("network"),
            training=meta["training"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); train it again") from error
