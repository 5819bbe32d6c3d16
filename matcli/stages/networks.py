"""The part of `train` that needs torch: making an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from matcli.datasets.loading import load_view
from matcli.io.tables import Row
from matcli.learn.encoders import build, package
from matcli.learn.hardware import Compute
from matcli.learn.model import Encoder, EncoderSpec, Model
from matcli.learn.placement import place
from matcli.learn.recipes import paper_recipe, tuned_recipe
from matcli.nets.backbones import fetch_weights
from matcli.nets.photo import PhotoNet, Probe
from matcli.progress import log, track
from matcli.stages.inputs import photo_file
from matcli.stages.training_set import TrainingSet
from matcli.threads import ordered_map

_INT8_PICTURES = 24


def _pretrained(spec: EncoderSpec, weights: Sequence[Path], seed: int) -> Probe | PhotoNet:
    files = weights or [fetch_weights(name) for name in spec.backbones]
    torch.manual_seed(seed)
    return build(spec, files)


def _some_pictures(spec: EncoderSpec, rows: Sequence[Row], most: int, seed: int) -> Iterator[np.ndarray]:
    chosen = np.random.default_rng(seed).permutation(len(rows))[:most]
    return ordered_map(lambda index: load_view(photo_file(rows[index]), spec.size, spec.centre), chosen)


def frozen_encoder(
    spec: EncoderSpec, weights: Sequence[Path], rows: Sequence[Row], compute: Compute, seed: int
) -> Encoder:
    placement = place(compute)
    net = _pretrained(spec, weights, seed)
    if isinstance(net, PhotoNet):
        from matcli.learn.fisher import PHOTOS_USED, fit_fisher

        pictures = _some_pictures(spec, rows, PHOTOS_USED, seed)
        fit_fisher(net, track(pictures, "fitting the mixture", min(len(rows), PHOTOS_USED)), placement, seed)
    return package(spec, net)


def fine_tuned_model(
    spec: EncoderSpec,
    weights: Sequence[Path],
    examples: TrainingSet,
    tuning: dict[str, Any],
    compute: Compute,
    seed: int,
) -> Model:
    """`tuning` overrides the recipe."""
    from matcli.learn.finetune import Photos, fine_tune

    placement, overrides = place(compute), dict(tuning)
    multi_scale = overrides.pop("multi_scale", None)
    recipe = paper_recipe(multi_scale is not False) if spec.published else tuned_recipe(bool(multi_scale))
    recipe = replace(recipe, **overrides)
    net = _pretrained(spec, weights, seed)
    assert isinstance(net, PhotoNet)
    photos = Photos([photo_file(row) for row in examples.rows], examples.labels, examples.folds)
    classifier, losses = fine_tune(net, photos, recipe, spec.size, placement, seed)
    pictures = [] if net.backbone.gives_tokens else list(_some_pictures(spec, examples.rows, _INT8_PICTURES, seed))
    encoder = package(spec, net, pictures)
    final_loss = f"; final loss {losses[-1]:.3f}" if losses else ""
    log.info(f"{len(examples.rows)} photos of {len(examples.classes)} classes{final_loss}")
    training = examples.summary() | {"recipe": asdict(recipe), "losses": [round(loss, 4) for loss in losses]}
    return Model(encoder, classifier, examples.classes, training, encoder.fingerprint)
