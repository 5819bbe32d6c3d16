"""Training segmenters on crops, and the per-pixel network on labelled pixels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.architectures import ARCHITECTURES
from matcli.errors import InputError
from matcli.nets.segmenters import Scores
from matcli.scene.crops import Crop, CropSampler, LabelledScene
from matcli.scene.model import SceneModel
from matcli.scene.recipes import SceneRecipe
from matcli.scene.segmenters import standardised
from matcli.threads import ordered_map
from matcli.tiles import Window, tiles
from matcli.training.loop import NEW_LAYER_RATE, Schedule, fit
from matcli.training.placement import Placement
from matcli.training.run import TrainingRun

_LOGGED_EPOCHS = 10


@dataclass(frozen=True)
class _Batch:
    images: Tensor
    labels: Tensor
    histograms: list[Tensor]


def train_segmenter(
    net: nn.Module,
    model: SceneModel,
    scenes: Sequence[LabelledScene],
    recipe: SceneRecipe,
    placement: Placement,
    run: TrainingRun,
) -> list[float]:
    """Train `net` in place, and return the loss in each tenth of the steps."""
    spec = model.spec
    views = ARCHITECTURES[spec.arch].training_views
    crops = max(recipe.batch_size // views, 1)
    sampler = CropSampler(scenes, spec.crop, recipe.zooms, views, spec.histogram_strides, run.seed)
    weights = _class_weights(scenes, recipe.balance).to(placement.device)

    def load(plan: Iterable[range]) -> Iterator[_Batch]:
        workers = 1 if placement.device.type == "cpu" else None  # A CPU has no core to spare for loading ahead.
        return map(collated, ordered_map(lambda numbers: list(ordered_map(sampler, numbers)), plan, workers))

    def collated(batch: list[Crop]) -> _Batch:
        images, seen = standardised(placement.maps(np.concatenate([crop.views for crop in batch])), model)
        labels = torch.from_numpy(np.stack([crop.labels for crop in batch])).to(placement.device)
        histograms = [placement.maps(np.stack(maps)) for maps in zip(*(crop.histograms for crop in batch), strict=True)]
        return _Batch(images, labels.repeat_interleave(views, 0).long().masked_fill_(~seen, -1), histograms)

    def loss_of(batch: _Batch) -> Tensor:
        scores: Scores = net(batch.images, batch.histograms, views)
        loss = pixel_loss(scores.fine, batch.labels, weights)
        for coarse in scores.coarse:
            loss = loss + recipe.coarse_weight * pixel_loss(coarse, batch.labels, weights)
        if scores.present is not None:
            present = torch.zeros(len(batch.labels), len(weights) + 1, device=placement.device)
            present = present.scatter_(1, batch.labels.flatten(1) + 1, 1)[:, 1:]
            loss = loss + recipe.coarse_weight * functional.binary_cross_entropy_with_logits(scores.present, present)
        return loss

    placement.module(net).train()
    pretrained = net.get_submodule("trunk.net")
    old = set(pretrained.parameters())
    new_layers = nn.ParameterList([parameter for parameter in net.parameters() if parameter not in old])
    schedule = _schedule(recipe)
    plan = (range(step * crops, (step + 1) * crops) for step in range(schedule.steps))
    groups = [(pretrained, recipe.lr), (new_layers, recipe.lr * NEW_LAYER_RATE)]
    return fit(net, groups, plan, load, loss_of, schedule, placement, run.checkpoint, "training")


def _schedule(recipe: SceneRecipe) -> Schedule:
    epochs = min(_LOGGED_EPOCHS, recipe.steps)
    return Schedule("poly", epochs, math.ceil(recipe.steps / epochs), recipe.optimiser)


def _class_weights(scenes: Sequence[LabelledScene], balance: float) -> Tensor:
    areas = np.sum([scene.areas for scene in scenes], axis=0)
    return torch.from_numpy((areas.max() / areas) ** balance).float()


def pixel_loss(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy of the scores enlarged to the labels' size. A label of -1 carries no loss."""
    enlarged = functional.interpolate(scores.float().contiguous(), labels.shape[1:], mode="bilinear")
    total = functional.cross_entropy(enlarged, labels, weights, ignore_index=-1, reduction="sum")
    return total / weights[labels[labels >= 0]].sum().clamp(min=1)


def train_pixel_net(
    net: nn.Module,
    model: SceneModel,
    scenes: Sequence[LabelledScene],
    recipe: SceneRecipe,
    placement: Placement,
    run: TrainingRun,
) -> list[float]:
    """Train `net` in place on the scenes' anchors."""
    spectra, classes = (np.concatenate(part) for part in zip(*ordered_map(_anchor_spectra, scenes), strict=True))
    inputs, seen = standardised(torch.from_numpy(spectra).to(placement.device), model)
    if not seen.any():
        raise InputError("no view sees any labelled pixel; check the labels and the views")
    inputs, labels = inputs[seen[:, 0]].flatten(1), torch.from_numpy(classes).to(placement.device)[seen[:, 0]].long()
    chances = torch.bincount(labels).double()[labels].cpu() ** -0.5
    schedule = _schedule(recipe)
    generator = torch.Generator().manual_seed(run.seed)
    picks = torch.multinomial(chances, schedule.steps * recipe.batch_size, True, generator=generator)

    def loss_of(batch: Tensor) -> Tensor:
        return functional.cross_entropy(net(inputs[batch]).float(), labels[batch])

    net.to(placement.device).train()
    return fit(
        net,
        [(net, recipe.lr)],
        picks.split(recipe.batch_size),
        iter,
        loss_of,
        schedule,
        placement,
        run.checkpoint,
        "training",
    )


def _anchor_spectra(scene: LabelledScene) -> tuple[np.ndarray, np.ndarray]:
    from matcli.imaging.spectra import spectra_across_views

    points = np.concatenate(list(scene.anchors.values()))
    spectra, classes = [], []
    for tile in tiles((scene.labels.shape[0], scene.labels.shape[1])):
        rows, columns = points[((points >= tile[:2]) & (points < (tile.bottom, tile.right))).all(1)].T
        if len(rows):
            box = Window.around(rows.min(), columns.min(), rows.max(), columns.max())
            values = [
                scene.read_view(view, box)[:, rows - box.top, columns - box.left] for view in range(scene.view_count)
            ]
            spectra.append(spectra_across_views(np.stack(values)))
            classes.append(scene.classes[scene.labels[rows, columns]])
    return np.concatenate(spectra), np.concatenate(classes)
