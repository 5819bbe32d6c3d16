"""Training a scene model: reading the labelled scenes, choosing the network and its recipe, and running it."""

import math
from dataclasses import asdict, replace

from matcli.errors import InputError, listing
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.legends import read_legend
from matcli.io.bands import band_list
from matcli.progress import log
from matcli.scene.model import SceneModel, SegmenterSpec
from matcli.scene.options import CROP_MULTIPLE, MIN_CROP, SceneOptions
from matcli.scene.recipes import SceneRecipe, scene_recipe
from matcli.scene.scenes import scenes_of
from matcli.scene.training_set import SceneSet
from matcli.tables.manifests import Manifest
from matcli.tables.selection import training_rows
from matcli.training.run import TrainingRun

# Sides of a training crop, in pixels.
_MAX_DEFAULT_CROP = 192
_PAPER_CROP = 480


def train_scene_model(manifest: Manifest, options: SceneOptions, run: TrainingRun) -> SceneModel:
    """Return a model trained on the labelled pixels of the manifest's training scenes."""
    if "mask" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no mask column; list each view with its labels, or use a photo --arch")
    scenes = scenes_of(training_rows(manifest, labelled=False))
    with gdal_settings():
        bands = band_list(options.bands or ())
        examples = SceneSet(scenes, bands, read_legend(options.legend), options.histograms, run.seed)
        if options.architecture.training_views > 1 and all(scene.view_count == 1 for scene in examples.scenes):
            raise InputError(f"{manifest.name}: {options.arch} needs scenes of several views; use --arch fcn")
        if examples.bins and (extra := set(examples.bins["bands"]) - set(examples.imagery.used_bands)):
            log.warning(f"the histograms count {listing(sorted(extra))} too, so prediction will need those bands")
        spec = _segmenter_spec(options, examples)
        labelled_pixels = sum(int(scene.areas.sum()) * scene.view_count for scene in examples.scenes)
        recipe = _recipe(options, spec, examples, labelled_pixels)
        untrained = SceneModel(
            spec,
            examples.imagery,
            examples.legend,
            examples.bins,
            **asdict(examples.statistics),
            footprints=examples.footprints,
            weights={},
            training={"scenes": len(examples.scenes), "labelled_pixels": labelled_pixels, "recipe": asdict(recipe)},
        )
        return _trained(untrained, examples, recipe, run)


def _segmenter_spec(options: SceneOptions, examples: SceneSet) -> SegmenterSpec:
    """Return the network's description. By default a crop is a third as wide as a square of all the ground."""
    extent = math.isqrt(sum(scene.labels.size for scene in examples.scenes))
    third = extent // (3 * CROP_MULTIPLE) * CROP_MULTIPLE
    fitting_crop = min(max(third, MIN_CROP), _MAX_DEFAULT_CROP)
    crop = options.size or (_PAPER_CROP if options.follows_paper else fitting_crop)
    backbone = next(iter(options.backbones), None)
    dilated = options.dilation
    if dilated is None:
        # In a given time, a network without refinement stacks learns more from the extra undilated steps.
        is_resnet = backbone is not None and backbone.startswith("resnet")
        dilated = is_resnet and (options.follows_paper or options.stacks > 0)
    return SegmenterSpec(options.arch, backbone, dilated, crop, options.stacks, options.residual)


def _recipe(options: SceneOptions, spec: SegmenterSpec, examples: SceneSet, labelled_pixels: int) -> SceneRecipe:
    """Return the recipe that the options choose, with its length in steps even if they give it in epochs."""
    recipe = scene_recipe(bool(spec.backbone), options.follows_paper, spec.dilated, labelled_pixels)
    recipe = options.applied_to(recipe)
    if options.epochs or (options.follows_paper and not options.steps):
        all_pixels = sum(scene.labels.size * scene.view_count for scene in examples.scenes)
        # An epoch is as many crops as would cover every view, or for the per-pixel network every labelled pixel.
        epoch_size = all_pixels / spec.crop**2 if spec.backbone else labelled_pixels
        return recipe.with_epochs(options.epochs, epoch_size)
    return recipe


def _trained(model: SceneModel, examples: SceneSet, recipe: SceneRecipe, run: TrainingRun) -> SceneModel:
    """Return the model with trained weights. torch loads only here, so that bad input is refused quickly."""
    import torch

    from matcli.scene.segmenters import build_segmenter
    from matcli.scene.training_loop import train_pixel_net, train_segmenter
    from matcli.training.placement import place

    placement = place(run.compute)
    pretrained = None
    if model.spec.backbone:
        from matcli.training.pretrained import fetch_weights

        pretrained = run.weights[0] if run.weights else fetch_weights(model.spec.backbone)
    torch.manual_seed(run.seed)
    net = build_segmenter(model, pretrained)
    train = train_segmenter if pretrained else train_pixel_net
    losses = train(net, model, examples.scenes, recipe, placement, run)
    log.info(f"{len(model.legend)} classes, {recipe.steps} steps; final loss {losses[-1]:.3f}")
    weights = {name: tensor.cpu().contiguous().numpy() for name, tensor in net.state_dict().items()}
    return replace(model, weights=weights, training=model.training | {"losses": [round(loss, 4) for loss in losses]})
