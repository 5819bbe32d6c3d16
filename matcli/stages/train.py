from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from matcli.datasets.splits import refuse_leaks
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.arrays import stack_on_disk
from matcli.io.streams import Location, as_list, display_name, provenance
from matcli.learn.architectures import FINE_TUNED, encoder_spec
from matcli.learn.hardware import Compute
from matcli.learn.linear import fit_linear
from matcli.learn.model import Encoder, Model, save_model
from matcli.progress import log
from matcli.stages.encoding import encode_rows, open_features, photo_encoder, readable_rows, stored_rows
from matcli.stages.inputs import files_read, join_manifests, open_model, open_sources, photo_manifest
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
    skip_unreadable: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Learn a model from the train rows of folders, manifests or feature files. The arguments are `matcli train`'s."""
    data, weights, backbones = as_list(data), as_list(weights), [str(name) for name in as_list(backbone)]
    tuning = _given(
        epochs=epochs, head_epochs=head_epochs, stages=stages, lr=lr, batch_size=batch_size, multi_scale=multi_scale
    )
    shape = _given(arch=arch, backbone=backbones or None, weights=weights or None, size=size, recipe=recipe)
    if tuning and arch not in FINE_TUNED:
        raise UsageError(f"{_option(tuning)} is for --arch {', '.join(FINE_TUNED)}; the others do not fine-tune")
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
            raise UsageError(
                f"{_option(shape or {'classifier': 0})} describes a new encoder; -m or a feature file has one"
            )
        manifest = join_manifests([file.manifest for file in stored]) if stored else photo_manifest(sources)
        inputs = files_read([*data, *weights, model], manifest)
        scratch = stack.enter_context(streams.output(output, inputs, binary=True))
        refuse_leaks(manifest)
        rows = training_rows(manifest, labelled=classifier != "none")
        if stored:
            vectors = stack_on_disk(vector for row, vector in stored_rows(stored) if is_for_training(row))
            encoder = base.encoder if base else None
            result = _with_classifier(encoder, vectors, TrainingSet(rows, manifest.name, seed))
            result = replace(result, fingerprint=base.fingerprint if base else stored[0].meta.get("fingerprint"))
        else:
            spec = None if base else encoder_spec(arch or "probe", backbones, size, recipe == "paper", len(weights))
            rows = list(readable_rows(rows, len(rows), skip_unreadable))
            examples = TrainingSet(rows, manifest.name, seed) if classifier != "none" else None
            files = [stack.enter_context(streams.seekable(file)) for file in weights]
            if spec and examples and spec.arch in FINE_TUNED:
                from matcli.stages.networks import fine_tuned_model

                result = fine_tuned_model(spec, files, examples, tuning, compute, seed)
            else:
                if spec:
                    from matcli.stages.networks import frozen_encoder

                    encoder = frozen_encoder(spec, files, rows, compute, seed)
                else:
                    assert base and model
                    encoder = photo_encoder(base, display_name(model))
                result = Model(encoder, fingerprint=encoder.fingerprint)
                if examples:
                    vectors = stack_on_disk(vector for _, vector in encode_rows(encoder, rows, len(rows), compute))
                    result = _with_classifier(encoder, vectors, examples)
        settings = {"classifier": classifier, "recipe": recipe or "tuned", "seed": seed, **asdict(compute), **tuning}
        save_model(scratch, result, provenance("train", **settings))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _option(options: dict[str, Any]) -> str:
    return "--" + next(iter(options)).replace("_", "-")


def _with_classifier(encoder: Encoder | None, vectors: np.ndarray, examples: TrainingSet) -> Model:
    linear, validation = fit_linear(vectors, examples.labels, examples.folds, encoder.emphasis if encoder else None)
    summary = f"{len(vectors)} photos of {len(examples.classes)} classes"
    if validation.accuracy is None:
        log.warning(f"{summary}: too few to cross-validate, so prob is not calibrated")
    elif examples.validates_by_photo:
        log.warning(f"{summary}: with one sample a class, validation is by photo and prob will be too confident")
    else:
        log.info(f"{summary}; cross-validated accuracy {validation.accuracy:.1%}")
    training = examples.summary() | {"penalty": validation.penalty, "validation_accuracy": validation.accuracy}
    return Model(encoder, linear, examples.classes, training, encoder.fingerprint if encoder else None)
