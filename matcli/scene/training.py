"""Training a scene model: reading the labelled scenes, and choosing the network and its recipe."""

import math
from contextlib import ExitStack
from dataclasses import asdict

from matcli.errors import InputError, listing
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.legends import read_legend
from matcli.io.bands import band_list
from matcli.progress import log
from matcli.scene.band_space import BandSpace
from matcli.scene.model import SceneModel, SegmenterSpec
from matcli.scene.options import CROP_MULTIPLE, MIN_CROP, SceneOptions
from matcli.scene.recipes import SceneRecipe, decoder_recipe, scene_recipe
from matcli.scene.scenes import scenes_of
from matcli.scene.training_set import SceneSet
from matcli.tables.manifests import Manifest
from matcli.tables.selection import training_rows
from matcli.training.run import TrainingRun

# Sides of a training crop, in pixels.
_MAX_DEFAULT_CROP = 192
_PAPER_CROP = 480
_DECODER_CROP = 128

_EDGE_STEPS = (9, 3, 1)  # In pixels.
_MAX_EDGE_STEP_METRES = 30  # On coarse pixels, a wider filter would wipe out whole fields and hamlets.


def train_scene_model(manifest: Manifest, options: SceneOptions, run: TrainingRun) -> SceneModel:
    """Return a model trained on the labelled pixels of the manifest's training scenes."""
    if "mask" not in manifest.columns:
        raise InputError(
            f"{manifest.name}: has no mask column; give the views' labels with --labels, or use a photo --arch"
        )
    scenes = scenes_of(training_rows(manifest, labelled=False))
    with gdal_settings(), ExitStack() as stack:
        heights = options.takes_heights and any(scene.dsm for scene in scenes)
        examples = SceneSet(
            stack,
            scenes,
            band_list(options.bands or ()),
            read_legend(options.legend),
            needs_histograms=options.histograms and not options.is_probe,
            needs_heights=heights,
            seed=run.seed,
        )
        several_views = any(scene.view_count > 1 for scene in examples.scenes)
        if options.architecture.training_views > 1 and not several_views:
            raise InputError(f"{manifest.name}: {options.arch} needs scenes of several views; use --arch fcn")
        imagery = examples.imagery
        if examples.bins and (extra := set(examples.bins["bands"]) - set(imagery.used_bands)):
            log.warning(f"the histograms count {listing(sorted(extra))} too, so prediction will need those bands")
        spec = (_probe_spec if options.is_probe else _segmenter_spec)(options, examples, heights, several_views)
        labelled_pixels = sum(int(scene.areas.sum()) * scene.view_count for scene in examples.scenes)
        recipe = _recipe(options, spec, examples, labelled_pixels)
        untrained = SceneModel(
            spec,
            imagery,
            examples.legend,
            examples.bins,
            **asdict(examples.statistics),
            footprints=examples.footprints,
            weights={},
            training={"scenes": len(examples.scenes), "labelled_pixels": labelled_pixels},
            band_space=BandSpace.of(
                examples.band_sample, examples.statistics, imagery.used_bands, imagery.units == "8-bit"
            ),
            superpixels=examples.superpixels,
            example_shape=examples.scenes[0].shape,
        )
        from matcli.scene.learning import learn  # torch loads only here, so that bad input is refused quickly.

        return learn(untrained, examples, recipe, run)


def _probe_spec(options: SceneOptions, examples: SceneSet, heights: bool, several_views: bool) -> SegmenterSpec:
    """Return the description of a scene probe. It has a decoder if the labels are dense, or the options ask for one."""
    decoder = options.sets_training or examples.density.is_dense if options.decoder is None else options.decoder
    if decoder and options.decoder is None and not options.sets_training:
        log.info("the labels are dense, so a decoder is trained; --no-decoder is quicker, and less accurate")
    return SegmenterSpec(
        options.arch,
        options.backbones[0],
        dilated=False,
        crop=_DECODER_CROP,
        decoder=decoder,
        heights=heights,
        several_views=several_views,
        local_histograms=several_views and options.histograms,
        edge_steps=() if decoder else _edge_steps(examples),
    )


def _segmenter_spec(options: SceneOptions, examples: SceneSet, heights: bool, several_views: bool) -> SegmenterSpec:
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
    # Dense labels show a network the edges themselves, and it needs a pixel classifier only to take in the heights.
    has_start = options.takes_heights and (heights or not examples.density.is_dense)
    uses_views = has_start and several_views and options.histograms
    return SegmenterSpec(
        options.arch,
        backbone,
        dilated,
        crop,
        options.stacks,
        options.residual,
        heights=heights,
        several_views=uses_views,
        local_histograms=uses_views,
        edge_steps=_edge_steps(examples) if has_start else (),
    )


def _edge_steps(examples: SceneSet) -> list[int]:
    """Return the steps of the edge filter that suit the resolution of the imagery."""
    metres = examples.imagery.resolution or 0
    return [step for step in _EDGE_STEPS if step == 1 or step * metres <= _MAX_EDGE_STEP_METRES]


def _recipe(options: SceneOptions, spec: SegmenterSpec, examples: SceneSet, labelled_pixels: int) -> SceneRecipe:
    """Return the recipe that the options choose, with its length in steps even if they give it in epochs."""
    if options.is_probe:
        recipe = decoder_recipe(sum(int(scene.areas.sum()) for scene in examples.scenes))
    else:
        recipe = scene_recipe(bool(spec.backbone), options.follows_paper, spec.dilated, options.plain, labelled_pixels)
    recipe = options.applied_to(recipe)
    if options.epochs or (options.follows_paper and not options.steps):
        all_pixels = sum(scene.labels.size * (1 if options.is_probe else scene.view_count) for scene in examples.scenes)
        # An epoch is as many crops as would cover every view, or for the per-pixel network every labelled pixel.
        epoch_size = all_pixels / spec.crop**2 if spec.backbone else labelled_pixels
        return recipe.with_epochs(options.epochs, epoch_size)
    return recipe
