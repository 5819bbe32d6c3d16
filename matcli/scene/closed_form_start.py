"""The closed-form start of a segmenter: a pixel classifier whose logits the network only has to correct.

A scene probe is first fitted on the network's own frozen backbone. Its pixel classifier stays in the model, and brings
the heights and the edges at full resolution. The network takes the place of the probe's frozen features. Where the
labels are sparse, the probe also labels the ground around them, or the network's classes would swell into it.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from matcli.nets.cell_encoder import CELL
from matcli.nets.filters import follow_edges
from matcli.progress import track
from matcli.scene.crops import LabelledScene
from matcli.scene.model import SceneModel
from matcli.scene.planes import read_planes
from matcli.scene.probe.blocks import Blocks, CellFeatures, cells_over
from matcli.scene.probe.fitting import fit_pixel_classifier
from matcli.scene.probe.network import SceneProbe
from matcli.scene.probe.results import ProbeResults
from matcli.training.placement import Placement


class ClosedFormStart(NamedTuple):
    """The pixel classifier's state dict without the cells' weights, what its fit found, and the scenes to train on."""

    weights: dict[str, np.ndarray]
    results: ProbeResults
    scenes: list[LabelledScene]


@torch.no_grad()
def closed_form_start(
    model: SceneModel,
    scenes: Sequence[LabelledScene],
    pretrained: Path,
    fills_labels: bool,
    placement: Placement,
    seed: int,
) -> ClosedFormStart:
    """Fit the pixel classifier, and give the scenes its logits in every block that has labels.

    With `fills_labels`, the unlabelled pixels of those blocks get the probe's class too.
    """
    probe = SceneProbe(model, pretrained).to(placement.device)
    results = fit_pixel_classifier(probe, model, scenes, placement, seed)
    class_count = len(model.legend)
    ends = np.cumsum([scene.labels.size for scene in scenes])
    all_logits = _scratch_array((ends[-1], class_count), np.float16)
    all_labels = _scratch_array((ends[-1],), np.uint8)  # 1 + the class number, or 0.
    started = []
    for scene, end in track(zip(scenes, ends, strict=True), "applying the closed-form start", len(scenes)):
        pixels = slice(end - scene.labels.size, end)
        logits = all_logits[pixels].reshape(*scene.shape, class_count)
        labels = all_labels[pixels].reshape(scene.shape)
        cells = CellFeatures.of_views(model, probe.encoder, scene.views, placement)
        for block in Blocks(scene.shape).all:
            area = block.scaled(CELL).clipped(scene.shape)
            known = scene.classes[scene.labels[area.slices()]]
            if known.max() < 0:
                continue
            window = area.grown(probe.reach).clipped(scene.shape)
            planes = read_planes(model, scene.views, window, placement.device)
            logits[area.slices()] = probe.head(planes, None)[:, *area.slices(window)].permute(1, 2, 0).cpu().numpy()
            if fills_labels:
                probabilities = probe(planes, cells.read(cells_over(window))).softmax(0)
                probabilities = follow_edges(probabilities, planes.guide, model.spec.edge_steps)
                guessed = probabilities[:, *area.slices(window)].max(0).indices
                known = np.where(known >= 0, known, guessed.cpu().numpy())
            labels[area.slices()] = known + 1
        started.append(replace(scene, labels=labels, classes=np.arange(-1, class_count, dtype=np.int16), start=logits))
    weights = {name: tensor.cpu().numpy() for name, tensor in probe.head.state_dict().items()}
    return ClosedFormStart(weights | {"cell_weight": weights["cell_weight"][:, :0]}, results, started)


def _scratch_array(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Return zeros in a temporary file, of which only the parts that are written take room."""
    with tempfile.TemporaryFile(prefix="matcli-") as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))  # The mapping outlives the file.
