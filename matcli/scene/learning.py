"""Giving an untrained scene model its weights, in the way that its kind of network needs."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from matcli.progress import log
from matcli.scene.closed_form_start import closed_form_start
from matcli.scene.familiarity import prototypes_of_scenes
from matcli.scene.model import SceneModel
from matcli.scene.probe.decoder_training import train_decoder
from matcli.scene.probe.fitting import fit_pixel_classifier
from matcli.scene.probe.network import SceneProbe
from matcli.scene.probe.results import ProbeResults
from matcli.scene.recipes import SceneRecipe
from matcli.scene.segmenters import build_segmenter
from matcli.scene.training_loop import train_pixel_net, train_segmenter
from matcli.scene.training_set import SceneSet
from matcli.training.placement import Placement, place
from matcli.training.run import TrainingRun


def learn(model: SceneModel, examples: SceneSet, recipe: SceneRecipe, run: TrainingRun) -> SceneModel:
    """Return the model with its weights, its prototypes and the record of its training."""
    placement = place(run.compute)
    pretrained = None
    if model.spec.backbone:
        from matcli.training.pretrained import fetch_weights

        pretrained = run.weights[0] if run.weights else fetch_weights(model.spec.backbone)
    torch.manual_seed(run.seed)
    net = build_segmenter(model, pretrained)
    if isinstance(net, SceneProbe):
        model = _fit_probe(net.to(placement.device), model, examples, recipe, placement, run)
    else:
        model = _train_network(net, model, pretrained, examples, recipe, placement, run)
    weights: dict[str, np.ndarray] = {
        name: tensor.cpu().contiguous().numpy() for name, tensor in net.state_dict().items()
    }
    return replace(model, weights=weights)


def _fit_probe(
    probe: SceneProbe,
    model: SceneModel,
    examples: SceneSet,
    recipe: SceneRecipe,
    placement: Placement,
    run: TrainingRun,
) -> SceneModel:
    """Fit a scene probe's head in place, and return the model with what that found."""
    if model.spec.decoder:
        results = train_decoder(probe, model, examples.scenes, recipe, placement, run)
        results.log("on blocks that were held out for most of the training")
        model = _with_record(model, recipe=asdict(recipe))
    else:
        results = fit_pixel_classifier(probe, model, examples.scenes, placement, run.seed)
        results.log("cross-validated over whole polygons")
    return _with_results(model, results)


def _train_network(
    net: nn.Module,
    model: SceneModel,
    pretrained: Path | None,
    examples: SceneSet,
    recipe: SceneRecipe,
    placement: Placement,
    run: TrainingRun,
) -> SceneModel:
    """Train a segmenter or the per-pixel network in place, and return the model with all else that it learned."""
    scenes = examples.scenes
    if pretrained and model.spec.edge_steps:
        start = closed_form_start(model, scenes, pretrained, not examples.density.is_dense, placement, run.seed)
        start.results.log("for the closed-form start, cross-validated over whole polygons")
        model = replace(_with_results(model, start.results), start_weights=start.weights)
        scenes = start.scenes
    losses = (train_segmenter if pretrained else train_pixel_net)(net, model, scenes, recipe, placement, run)
    log.info(f"{len(model.legend)} classes, {recipe.steps} steps; final loss {losses[-1]:.3f}")
    model = replace(model, prototypes=model.prototypes or prototypes_of_scenes(model, scenes, run.seed))
    return _with_record(model, recipe=asdict(recipe), losses=[round(loss, 4) for loss in losses])


def _with_results(model: SceneModel, results: ProbeResults) -> SceneModel:
    weights = {"feature_weights": results.feature_weights} if results.feature_weights else {}
    return _with_record(replace(model, prototypes=results.prototypes), class_accuracy=results.accuracies, **weights)


def _with_record(model: SceneModel, **entries: object) -> SceneModel:
    return replace(model, training=model.training | entries)
