"""The part of `train` that makes a scene model."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from matcli.errors import InputError, UsageError, listing
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.legends import read_legend
from matcli.io.locations import Location
from matcli.progress import log
from matcli.scene.model import SceneModel, SegmenterSpec
from matcli.scene.recipes import SceneRecipe, scene_recipe
from matcli.scene.scenes import scenes_of
from matcli.scene.training_set import SceneSet
from matcli.tables.manifests import Manifest
from matcli.tables.selection import training_rows
from matcli.training.hardware import Compute

_BACKBONE = "resnet18.tv_in1k"
_CROP, _PAPER_CROP = 192, 480
_CROP_MULTIPLE = 32


def train_scenes(
    manifest: Manifest,
    arch: str,
    compute: Compute,
    seed: int,
    *,
    backbone: Sequence[str] = (),
    weights: Sequence[Path] = (),
    size: int | None = None,
    recipe: str | None = None,
    bands: Sequence[str] = (),
    legend: Location | None = None,
    dilation: bool | None = None,
    histograms: bool = True,
    stacks: int = 2,
    residual: bool = True,
    epochs: int | None = None,
    **tuning: Any,
) -> SceneModel:
    """`tuning` overrides the recipe."""
    if len(backbone) > 1 or len(weights) > 1 or (size or 0) % _CROP_MULTIPLE or (size or _CROP) < 64:
        raise UsageError(f"--arch {arch} takes one --backbone, and a --size of 64, 96, 128 and so on")
    if epochs == 0 or (epochs and "steps" in tuning):
        raise UsageError("give --epochs or --steps, of at least 1")
    if "mask" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no mask column; list each view with its labels, or use a photo --arch")
    scenes, published = scenes_of(training_rows(manifest, labelled=False)), recipe == "paper"
    with gdal_settings():
        examples = SceneSet(scenes, bands, read_legend(legend), arch == "anglnet" and histograms, seed)
        if arch == "mvcnet" and all(scene.view_count == 1 for scene in examples.scenes):
            raise InputError(f"{manifest.name}: mvcnet needs scenes of several views; use --arch fcn")
        if examples.bins and (extra := set(examples.bins["bands"]) - set(examples.imagery.taken)):
            log.warning(f"the histograms count {listing(sorted(extra))} too, so prediction will need those bands")
        extent = math.isqrt(sum(scene.labels.size for scene in examples.scenes))
        crop = size or (_PAPER_CROP if published else min(max(extent // 96 * _CROP_MULTIPLE, 64), _CROP))
        name = None if arch == "pixelnet" else backbone[0] if backbone else _BACKBONE
        # In a given time, the baselines learn more from the extra steps that an undilated backbone allows.
        is_usually_dilated = (published or arch == "anglnet") and (name or "").startswith("resnet")
        dilated = is_usually_dilated if dilation is None else dilation
        spec = SegmenterSpec(arch, name, dilated, crop, stacks if arch == "anglnet" else 0, residual)
        pixels = sum(int(scene.areas.sum()) * scene.view_count for scene in examples.scenes)
        chosen = replace(scene_recipe(arch, published, dilated, pixels), **tuning)
        if epochs or (published and name and "steps" not in tuning):
            ground = sum(scene.labels.size * scene.view_count for scene in examples.scenes)
            chosen = chosen.lasting(epochs, ground / crop**2 if name else pixels)
        training = {"scenes": len(examples.scenes), "labelled_pixels": pixels, "recipe": asdict(chosen)}
        statistics = asdict(examples.statistics)
        model = SceneModel(
            spec,
            examples.imagery,
            examples.legend,
            examples.bins,
            **statistics,
            footprints=examples.footprints,
            weights={},
            training=training,
        )
        return _trained(model, examples, chosen, weights, compute, seed)


def _trained(
    model: SceneModel, examples: SceneSet, recipe: SceneRecipe, weights: Sequence[Path], compute: Compute, seed: int
) -> SceneModel:
    import torch

    from matcli.scene.segmenters import build_segmenter
    from matcli.scene.training_loop import train_pixel_net, train_segmenter
    from matcli.training.placement import place

    placement, pretrained = place(compute), None
    if model.spec.backbone:
        from matcli.training.pretrained import fetch_weights

        pretrained = weights[0] if weights else fetch_weights(model.spec.backbone)
    torch.manual_seed(seed)
    net = build_segmenter(model, pretrained)
    run = train_segmenter if pretrained else train_pixel_net
    losses = run(net, model, examples.scenes, recipe, placement, seed)
    log.info(f"{len(model.legend)} classes, {recipe.steps} steps; final loss {losses[-1]:.3f}")
    state = {name: tensor.cpu().contiguous().numpy() for name, tensor in net.state_dict().items()}
    return replace(model, weights=state, training=model.training | {"losses": [round(loss, 4) for loss in losses]})
