"""How much a pixel resembles those that a model was trained on. A map's confidence is multiplied by it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from matcli.nets.layers import map_rows
from matcli.scene.crops import LabelledScene
from matcli.scene.model import Prototypes, SceneModel
from matcli.scene.planes import Planes, read_planes
from matcli.tiles import Window

_PROTOTYPES = 128
_FAMILIAR_SHARE = 0.98  # Of the labelled pixels, so many lie within the radius.
_MIN_RADIUS = 0.1  # In standard deviations for each component. A few flat polygons would make all else strange.
_WINDOWS = 100
_WINDOW_RADIUS = 4  # In pixels.


def choose_prototypes(appearances: Tensor) -> Prototypes:
    """Return the prototypes of labelled pixels x `Planes.appearance`, which are in random order."""
    points = appearances[: min(_PROTOTYPES, len(appearances) // 2 + 1)]
    radius = _nearest_distances(appearances, points).quantile(_FAMILIAR_SHARE).item()
    return Prototypes(points.numpy(), np.array([max(radius, _MIN_RADIUS * points.shape[1] ** 0.5)], np.float32))


def prototypes_of_scenes(model: SceneModel, scenes: Sequence[LabelledScene], seed: int) -> Prototypes | None:
    """Return the prototypes of the labelled pixels in small random windows, or None if no view sees any of those."""
    random = np.random.default_rng(seed)
    anchors = [(label, scene) for scene in scenes for label in scene.anchors]
    appearances = []
    for label in range(len(model.legend)):
        holders = [scene for held, scene in anchors if held == label]
        for index in random.integers(len(holders), size=_WINDOWS // len(model.legend) + 1):
            scene = holders[index]
            row, column = random.choice(scene.anchors[label]).tolist()
            window = Window(row, column, 1, 1).grown(_WINDOW_RADIUS).clipped(scene.shape)
            planes = read_planes(model, scene.views, window, torch.device("cpu"))
            is_labelled = torch.from_numpy(scene.classes[scene.labels[window.slices()]] == label)
            appearances.append(planes.appearance[:, is_labelled & (planes.count > 0)].T)
    sample = torch.cat(appearances)
    return choose_prototypes(sample[random.permutation(len(sample))]) if len(sample) else None


def familiarity(planes: Planes, prototypes: Prototypes) -> Tensor:
    """Return height x width factors, which are 1 within the radius of a prototype and fall to 0 beyond it."""
    appearance = planes.appearance
    points = torch.from_numpy(prototypes.points).to(appearance.device)
    distances = _nearest_distances(appearance.flatten(1).T, points).view(appearance.shape[1:])
    if planes.views is not None and not planes.has_views.all():  # One view shows nothing of the spread.
        by_bands = _nearest_distances(planes.bands.flatten(1).T, points[:, :-1]).view(distances.shape)
        distances = torch.where(planes.has_views, distances, by_bands)
    excess = (distances / float(prototypes.radius[0]) - 1).clamp(min=0)
    return 1 / (1 + excess.square())


def _nearest_distances(rows: Tensor, points: Tensor) -> Tensor:
    """Return the distance from each of rows x features to the nearest of points x features."""
    squared_lengths = points.square().sum(1)

    def distances(part: Tensor) -> Tensor:
        nearest = torch.addmm(squared_lengths, part, points.T, alpha=-2).amin(1)
        return (nearest + part.square().sum(1)).clamp(min=0).sqrt()

    return map_rows(distances, rows)
