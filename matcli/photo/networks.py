"""The part of `train` that needs torch: making an encoder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from matcli.nets.photo import PhotoNet, Probe
from matcli.photo.encoders import build, package
from matcli.photo.encoding import readers_of, some_pictures
from matcli.photo.model import Encoder, EncoderSpec, Model
from matcli.photo.recipes import paper_recipe, tuned_recipe, two_stream_recipe
from matcli.photo.training_set import TrainingSet
from matcli.progress import log, track
from matcli.tables.captures import captures_of
from matcli.tables.csv_tables import Row
from matcli.training.hardware import Compute
from matcli.training.placement import place
from matcli.training.pretrained import fetch_weights

_INT8_PICTURES = 24
_LEAST_SPREAD = 0.002


def _pretrained(spec: EncoderSpec, weights: Sequence[Path], rows: Sequence[Row], seed: int) -> Probe | PhotoNet:
    files = weights or [fetch_weights(name) for name in spec.backbones]
    torch.manual_seed(seed)
    net = build(spec, files)
    if spec.stream == "diff":  # Differences are faint, so they are raised to the contrast of photos.
        squares = [np.square(picture[..., 3:] - 0.5).mean() for picture in some_pictures(spec, rows, 64, seed)]
        net.set_difference_spread(max(float(np.sqrt(np.mean(squares))), _LEAST_SPREAD))
    return net


def frozen_encoder(
    spec: EncoderSpec, weights: Sequence[Path], rows: Sequence[Row], compute: Compute, seed: int
) -> Encoder:
    placement = place(compute)
    net = _pretrained(spec, weights, rows, seed)
    if isinstance(net, PhotoNet):
        from matcli.photo.fisher import PHOTOS_USED, fit_fisher

        pictures = some_pictures(spec, rows, PHOTOS_USED, seed)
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
    from matcli.photo.finetune import Photos, fine_tune

    placement, overrides = place(compute), dict(tuning)
    multi_scale = overrides.pop("multi_scale", None)
    recipe = paper_recipe(multi_scale is not False) if spec.published else tuned_recipe(bool(multi_scale))
    if spec.published and spec.stream:
        recipe = two_stream_recipe(spec.arch, bool(multi_scale))
    recipe = replace(recipe, **overrides)
    net = _pretrained(spec, weights, examples.rows, seed)
    assert isinstance(net, PhotoNet)
    captures = captures_of(examples.rows) if spec.pools_views else []
    photos = Photos(
        lambda number: readers_of(spec, examples.rows[number]),
        examples.labels,
        examples.folds,
        examples.groups,
        captures,
    )
    classifier, losses = fine_tune(net, photos, recipe, spec.size, placement, seed)
    is_plain = not (net.backbone.gives_tokens or spec.stream or spec.pools_views)
    pictures = [] if not is_plain else list(some_pictures(spec, examples.rows, _INT8_PICTURES, seed))
    encoder = package(spec, net, pictures)
    final_loss = f"; final loss {losses[-1]:.3f}" if losses else ""
    log.info(f"{len(examples.rows)} photos of {len(examples.classes)} classes{final_loss}")
    if examples.validates_by_photo and recipe.warm_start:
        log.warning("with one sample a class, validation is by photo and prob will be too confident")
    training = examples.summary() | {"recipe": asdict(recipe), "losses": [round(loss, 4) for loss in losses]}
    return Model(encoder, classifier, examples.classes, training, encoder.fingerprint)
