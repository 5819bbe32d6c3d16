import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from matcli.coding.spec import CODED
from matcli.datasets.sources import open_sources, photo_manifest
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.bands import band_list
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name
from matcli.io.streams import provenance
from matcli.option_values import first_option, given
from matcli.photo.encoding import photo_encoder, readable_rows, with_hashes, with_partners
from matcli.photo.feature_files import open_features, stored_rows
from matcli.photo.memory import with_stored_hashes
from matcli.photo.model import EncoderSpec, Model, open_model, save_model
from matcli.photo.options import FINE_TUNED, SCENE_ARCHITECTURES, check_options, coded_specs, encoder_spec
from matcli.photo.pairs import difference_kind, has_partner
from matcli.photo.training import FeatureTraits, PhotoTrainer
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, files_read, join_manifests, rows_digest, with_bits
from matcli.tables.selection import is_for_training, matches, matching, training_rows
from matcli.training.hardware import Compute, team_place


@stage_function
def train(
    data: Location | Sequence[Location],
    output: Location | None = None,
    *,
    arch: str | None = None,
    backbone: str | Sequence[str] = (),
    weights: Location | Sequence[Location] = (),
    size: int | None = None,
    classifier: str | None = None,
    neighbours: int | None = None,
    model: Location | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    head_epochs: int | None = None,
    stages: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    multi_scale: bool | None = None,
    stream: str | None = None,
    fusion: str | None = None,
    combine: str | None = None,
    fuse_at: int | None = None,
    views: int | None = None,
    multiview: str | None = None,
    patch_size: int | str | None = None,
    stride: int | None = None,
    atoms: int | None = None,
    patches: int | None = None,
    pooling: str | None = None,
    signed: bool | None = None,
    colour: bool | None = None,
    pattern: str | None = None,
    where: Mapping[str, Sequence[str]] | None = None,
    bands: str | Sequence[str] = (),
    legend: Location | None = None,
    steps: int | None = None,
    dilation: bool | None = None,
    histograms: bool | None = None,
    stacks: int | None = None,
    residual: bool | None = None,
    coarse_weight: float | None = None,
    bits: int | None = None,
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
    angular = given(stream=stream, fusion=fusion, combine=combine, fuse_at=fuse_at, views=views, multiview=multiview)
    coding = given(patch_size=patch_size, stride=stride, atoms=atoms, patches=patches, pooling=pooling, pattern=pattern)
    coding |= given(signed=signed or None, colour=colour or None)
    shape |= angular | coding
    scenery = given(bands=band_list(bands), legend=legend, dilation=dilation, histograms=histograms)
    scenery |= given(stacks=stacks, residual=residual)
    flags = given(
        classifier=classifier if classifier != "linear" else None, model=model, neighbours=neighbours, bits=bits
    )
    check_options(arch, [*tuning, *shape, *scenery, *flags, *["skip_unreadable"] * skip_unreadable])
    if neighbours and classifier != "knn":
        raise UsageError("--neighbours is for --classifier knn")
    if classifier == "none" and (model or patch_size == "auto"):
        raise UsageError("--classifier none makes a new encoder without labels; leave out -m and --patch-size auto")
    rank, processes = team_place()
    if processes > 1 and arch not in FINE_TUNED + SCENE_ARCHITECTURES:
        raise UsageError("only fine-tuned and scene models train on several processes; use `features --shard` instead")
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
        manifest = (
            join_manifests([file.manifest for file in stored]) if stored else with_bits(photo_manifest(sources), bits)
        )
        settings = {"classifier": classifier, "recipe": recipe or "tuned", "seed": seed, **asdict(compute), **tuning}
        # Neither the device nor the number of processes counts, so that a job can carry on wherever there is room.
        state = [settings | {"device": None}, shape, scenery, where, skip_unreadable, base and base.fingerprint]
        state.append(rows_digest(manifest))
        # A manifest may be written again with the same rows, as Make does; only the files that it lists count.
        stack.enter_context(resumable(output, state, files_read([*weights, legend], manifest), is_owner=rank == 0))
        scratch = stack.enter_context(
            streams.output(os.devnull if rank else output, files_read([*weights, legend], manifest), binary=True)
        )
        refuse_leaks(manifest)
        manifest = matching(manifest, where or {})
        files = [stack.enter_context(streams.seekable(file)) for file in weights]
        if arch in SCENE_ARCHITECTURES:
            from matcli.scene.model import save_scene_model
            from matcli.scene.training import train_scenes

            options: dict[str, Any] = shape | scenery | tuning | {"weights": files}
            segmenter = train_scenes(manifest, compute=compute, seed=seed, **options)
            return save_scene_model(scratch, segmenter, provenance("train", **settings))
        if "mask" in manifest.columns and "label" not in manifest.columns and classifier != "none":
            raise UsageError(f"{manifest.name} lists scenes; choose --arch from {', '.join(SCENE_ARCHITECTURES)}")
        trainer = PhotoTrainer(manifest.name, classifier, neighbours, files, tuning, compute, seed)
        if stored:
            training_rows(manifest, labelled=True)
            pairs = (
                (with_stored_hashes(row, one), one)
                for row, one in stored_rows(stored)
                if is_for_training(row) and matches(row, where or {})
            )
            base = base or Model(None, fingerprint=stored[0].meta.get("fingerprint"))
            result = trainer.from_vectors(base, pairs, FeatureTraits.of(base.encoder or stored[0]))
        elif base and model:
            encoder = photo_encoder(base, display_name(model))
            result = trainer.from_photos(encoder, _usable_rows(manifest, encoder.spec, classifier, skip_unreadable))
        elif arch in CODED:
            specs = coded_specs(arch, size, **coding)
            result = trainer.best_of(specs, _usable_rows(manifest, specs[-1], classifier, skip_unreadable))
        else:
            spec = encoder_spec(arch or "probe", backbones, size, recipe == "paper", len(weights), **angular)
            if spec.stream == "diff":
                paired = (row for row in manifest if is_for_training(row) and has_partner(row, "diff"))
                spec = replace(spec, difference=difference_kind(next(paired, {})))
            result = trainer.from_photos(spec, _usable_rows(manifest, spec, classifier, skip_unreadable))
        save_model(scratch, result, provenance("train", **settings))


def _usable_rows(manifest: Manifest, spec: EncoderSpec, classifier: str | None, skip_unreadable: bool) -> list[Row]:
    rows = training_rows(with_partners(manifest, spec), labelled=classifier != "none")
    return list(with_hashes(readable_rows(rows, len(rows), spec, skip_unreadable), spec))
