from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from matcli.datasets.splits import refuse_leaks
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.arrays import stack_on_disk
from matcli.io.features import FeatureFile
from matcli.io.streams import Location, as_list, display_name, provenance
from matcli.io.tables import Row
from matcli.learn.architectures import FINE_TUNED, SCENE_ARCHITECTURES, check_options, encoder_spec
from matcli.learn.hardware import Compute
from matcli.learn.linear import fit_linear
from matcli.learn.model import Encoder, EncoderSpec, Model, save_model
from matcli.progress import log
from matcli.stages.encoding import encode_rows, open_features, photo_encoder, readable_rows, stored_rows
from matcli.stages.inputs import (
    band_list,
    files_read,
    first_option,
    given,
    join_manifests,
    open_model,
    open_sources,
    photo_manifest,
)
from matcli.stages.training_set import TrainingSet, is_for_training, training_rows


def train(
    data: Location | Sequence[Location],
    output: Location | None = None,
    *,
    arch: str | None = None,
    backbone: str | Sequence[str] = (),
    weights: Location | Sequence[Location] = (),
    size: int | None = None,
    classifier: str = "linear",
    model: Location | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    head_epochs: int | None = None,
    stages: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    multi_scale: bool | None = None,
    bands: str | Sequence[str] = (),
    legend: Location | None = None,
    steps: int | None = None,
    dilation: bool | None = None,
    histograms: bool | None = None,
    stacks: int | None = None,
    residual: bool | None = None,
    coarse_weight: float | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Learn a model from the train rows of folders, manifests or feature files. The arguments are `matcli train`'s."""
    data, weights, backbones = as_list(data), as_list(weights), [str(name) for name in as_list(backbone)]
    tuning = given(epochs=epochs, head_epochs=head_epochs, stages=stages, lr=lr, batch_size=batch_size)
    tuning |= given(multi_scale=multi_scale, steps=steps, coarse_weight=coarse_weight)
    shape = given(arch=arch, backbone=backbones, weights=weights, size=size, recipe=recipe)
    scenery = given(bands=band_list(bands), legend=legend, dilation=dilation, histograms=histograms)
    scenery |= given(stacks=stacks, residual=residual)
    flags = given(classifier=classifier if classifier != "linear" else None, model=model)
    check_options(arch, [*tuning, *shape, *scenery, *flags, *["skip_unreadable"] * skip_unreadable])
    if classifier == "none" and (arch in FINE_TUNED or model):
        raise UsageError("--classifier none makes a frozen encoder; use it with --arch probe or fv-cnn, without -m")
    if precision == "int8":
        raise UsageError("--precision int8 is for `predict` and `features`; training needs fp32 or bf16")
    compute = Compute(device, precision)
    with ExitStack() as stack:
        base = open_model(stack, model) if model else None
        sources = open_sources(stack, data)
        stored = open_features(sources, base)
        if (base or stored) and (shape or classifier == "none"):
            option = first_option(shape) if shape else "--classifier none"
            raise UsageError(f"{option} describes a new encoder; -m or a feature file has one")
        manifest = join_manifests([file.manifest for file in stored]) if stored else photo_manifest(sources)
        inputs = files_read([*data, *weights, model, legend], manifest)
        scratch = stack.enter_context(streams.output(output, inputs, binary=True))
        refuse_leaks(manifest)
        settings = {"classifier": classifier, "recipe": recipe or "tuned", "seed": seed, **asdict(compute), **tuning}
        files = [stack.enter_context(streams.seekable(file)) for file in weights]
        if arch in SCENE_ARCHITECTURES:
            from matcli.learn.scene_model import save_scene_model
            from matcli.stages.train_scenes import train_scenes

            options = shape | scenery | tuning | {"weights": files}
            segmenter = train_scenes(manifest, compute=compute, seed=seed, **options)
            return save_scene_model(scratch, segmenter, provenance("train", **settings))
        if "mask" in manifest.columns and "label" not in manifest.columns and classifier != "none":
            raise UsageError(f"{manifest.name} lists scenes; choose --arch from {', '.join(SCENE_ARCHITECTURES)}")
        rows = training_rows(manifest, labelled=classifier != "none")
        if stored:
            result = _from_features(stored, base, TrainingSet(rows, manifest.name, seed))
        else:
            kept = photo_encoder(base, display_name(model)) if base and model else None
            start = kept or encoder_spec(arch or "probe", backbones, size, recipe == "paper", len(weights))
            rows = list(readable_rows(rows, len(rows), skip_unreadable))
            examples = TrainingSet(rows, manifest.name, seed) if classifier != "none" else None
            result = _from_photos(start, files, rows, examples, tuning, compute, seed)
        save_model(scratch, result, provenance("train", **settings))


def _from_features(stored: Sequence[FeatureFile], base: Model | None, examples: TrainingSet) -> Model:
    vectors = stack_on_disk(vector for row, vector in stored_rows(stored) if is_for_training(row))
    base = base or Model(None, fingerprint=stored[0].meta.get("fingerprint"))
    return _with_classifier(base, vectors, base.encoder.emphasis if base.encoder else stored[0].emphasis, examples)


def _from_photos(
    start: Encoder | EncoderSpec,
    weights: Sequence[Path],
    rows: Sequence[Row],
    examples: TrainingSet | None,
    tuning: dict[str, Any],
    compute: Compute,
    seed: int,
) -> Model:
    """`start` is an encoder to keep, or describes one to make. Without `examples` the model gets no classifier."""
    if isinstance(start, EncoderSpec):
        from matcli.stages.networks import fine_tuned_model, frozen_encoder

        if examples and start.arch in FINE_TUNED:
            return fine_tuned_model(start, weights, examples, tuning, compute, seed)
        start = frozen_encoder(start, weights, rows, compute, seed)
    model = Model(start, fingerprint=start.fingerprint)
    if not examples:
        return model
    vectors = stack_on_disk(vector for _, vector in encode_rows(start, rows, len(rows), compute))
    return _with_classifier(model, vectors, start.emphasis, examples)


def _with_classifier(model: Model, vectors: np.ndarray, emphasis: np.ndarray | None, examples: TrainingSet) -> Model:
    linear, validation = fit_linear(vectors, examples.labels, examples.folds, emphasis)
    summary = f"{len(vectors)} photos of {len(examples.classes)} classes"
    if validation.accuracy is None:
        log.warning(f"{summary}: too few to cross-validate, so prob is not calibrated")
    elif examples.validates_by_photo:
        log.warning(f"{summary}: with one sample a class, validation is by photo and prob will be too confident")
    else:
        log.info(f"{summary}; cross-validated accuracy {validation.accuracy:.1%}")
    training = examples.summary() | {"penalty": validation.penalty, "validation_accuracy": validation.accuracy}
    return replace(model, classifier=linear, classes=examples.classes, training=training)
