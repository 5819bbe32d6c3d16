"""The `train` stage."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from matcli.architectures import DEFAULT_ARCHITECTURE, DEFAULT_SCENE_ARCHITECTURE, SIGLIP
from matcli.datasets.sources import Source, open_sources, photo_manifest
from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import STANDARD, Location, as_list, display_name, is_virtual
from matcli.io.metadata import provenance
from matcli.option_values import flag_of, given
from matcli.photo.feature_files import by_kind, open_features
from matcli.photo.held_out import write_held_out
from matcli.photo.model import open_model, save_model
from matcli.photo.options import ClassifierOptions, PhotoOptions
from matcli.photo.training import PhotoTrainer
from matcli.scene.options import SceneOptions
from matcli.stages import stage_function
from matcli.tables.class_lists import read_classes
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import Manifest, absolute, files_read, join_manifests, rows_digest, with_bits
from matcli.tables.selection import select_where
from matcli.training.hardware import Compute, process_rank_and_count
from matcli.training.options import GradientOptions, TrainOptions, train_options
from matcli.training.run import TrainingRun


@stage_function
def train(
    data: Location | Sequence[Location] = (),
    output: Location | None = None,
    *,
    arch: str | None = None,
    where: Mapping[str, Sequence[str]] | None = None,
    held_out: Location | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    **options: Any,
) -> None:
    """Learn a model from class names, labelled photos, features or scenes.

    Args:
        data: Folders with a subfolder for each class, manifests or feature files. If they have a `split` column,
            only the `train` rows are read. With the option `labels`, the aligned views of one scene. With the
            option `classes`, there may be no data.
        output: The model file to write. None or `-` is standard output.
        arch: A name from `matcli.architectures.ARCHITECTURES`. The default is `probe` for photos, and
            `scene-probe` for scenes.
        where: Train only on the rows that have one of these values in each of these columns.
        held_out: Also write each training photo's cross-validated prediction to this table.
        seed: The seed of all random choices.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32` or `bf16`.
        **options: The other options of `matcli train`, with underscores for hyphens, such as `batch_size=32`. They
            are the fields of the dataclasses in `matcli.photo.options` and `matcli.scene.options`.
    """
    options = given(**options)
    streams.require_distinct_outputs(held_out, output, "--held-out")
    if "classes" in options:
        options["classes"] = read_classes(options["classes"])
        if not as_list(data) and not {"model", "backbone"} & set(options) and arch in (None, DEFAULT_ARCHITECTURE):
            options["backbone"] = SIGLIP  # The other default backbone serves only to learn from photos.
    elif not as_list(data):
        raise UsageError("give photos to learn from, or name the classes with --classes")
    if arch:
        train_options(arch, options)  # Refuses wrong options before any input is read.
    if precision == "int8":
        raise UsageError("--precision int8 is for `predict` and `features`; training needs fp32 or bf16")
    compute = Compute(device, precision)
    with ExitStack() as stack:
        base = open_model(stack, options["model"]) if "model" in options else None
        sources = open_sources(stack, as_list(data))
        feature_sources, others = ([], sources) if "labels" in options else by_kind(sources)
        feature_files = open_features(feature_sources, base)
        if base or feature_files:
            _refuse_new_encoder(given(arch=arch) | options)
        images = _image_manifest(stack, others, options) if others else None
        parts = [*(file.manifest for file in feature_files), *([images] if images else [])]
        manifest = join_manifests(parts) if parts else Manifest("--classes", [], lambda: iter(()))
        has_masks = "mask" in manifest.columns and "label" not in manifest.columns and not (base or feature_files)
        chosen = train_options(arch or (DEFAULT_SCENE_ARCHITECTURE if has_masks else DEFAULT_ARCHITECTURE), options)
        if held_out is not None and not (isinstance(chosen, ClassifierOptions) and chosen.needs_labels):
            raise UsageError(
                "--held-out needs a classifier on a frozen network or a patch code, since only those are "
                "cross-validated; for other models, use `matcli split --folds`"
            )
        rank, processes = process_rank_and_count()
        if processes > 1 and not isinstance(chosen, GradientOptions):
            raise UsageError(
                "only fine-tuned and scene models train on several processes; use `features --shard` instead"
            )
        settings = _recorded_settings(chosen, bool(base or feature_files)) | {"seed": seed, **asdict(compute)}
        # Neither the device nor the number of processes counts, so that a job can carry on wherever there is room.
        job = [chosen.arch, settings | {"device": None}, where, base and base.fingerprint, rows_digest(manifest)]
        # A manifest may be written again with the same rows, as Make does; only the files that it lists count.
        checkpoint = stack.enter_context(
            resumable(output, job, files_read(chosen.files(), manifest), is_owner=rank == 0)
        )
        scratch = stack.enter_context(
            streams.output(os.devnull if rank else output, files_read(chosen.files(), manifest), binary=True)
        )
        table = (
            stack.enter_context(streams.output(held_out, files_read(chosen.files(), manifest))) if held_out else None
        )
        refuse_leaks(manifest)
        images = images and select_where(images, where or {})
        weights = [stack.enter_context(streams.seekable(file)) for file in as_list(options.get("weights", ()))]
        run = TrainingRun(weights, compute, seed, checkpoint)
        made_by = provenance("train", **settings)
        if isinstance(chosen, SceneOptions):
            from matcli.scene.model import save_scene_model
            from matcli.scene.training import train_scene_model

            assert images
            save_scene_model(scratch, train_scene_model(images, chosen, run), made_by)
            return
        assert isinstance(chosen, PhotoOptions)
        trainer = PhotoTrainer(images, chosen, run, manifest.name)
        if base or feature_files:
            trained = trainer.with_given_encoder(base, feature_files, where or {})
        else:
            trained = trainer.with_new_encoder()
        if table and held_out:
            write_held_out(table, held_out, trained, manifest.columns, display_name(output or STANDARD))
        save_model(scratch, trained.model, made_by)


def _image_manifest(stack: ExitStack, sources: Sequence[Source], options: Mapping[str, Any]) -> Manifest:
    """Return the manifest of the photos or the scenes that the sources give."""
    if "labels" in options:
        return _scene_manifest(stack, sources, options["labels"], options.get("dsm"))
    if "dsm" in options:
        raise UsageError("--dsm goes with --labels; a manifest names each scene's surface model in a dsm column")
    return with_bits(photo_manifest(sources), options.get("bits"))


def _scene_manifest(stack: ExitStack, views: Sequence[Source], labels: Location, dsm: Location | None) -> Manifest:
    """Return the manifest of one scene. What comes through a pipe is named by its temporary copy."""
    from matcli.geo.gdal_datasets import is_raster

    def named(source: Source) -> str:
        location, path, _ = source
        return absolute(location if is_virtual(location) else path)

    for source in views:
        if not is_raster(*source):
            raise UsageError(
                f"{display_name(source[0])}: is not an image; --labels takes the views of one scene, and a manifest "
                "names its labels in a mask column"
            )
    files = given(mask=labels, dsm=dsm)
    shared = dict(zip(files, map(named, open_sources(stack, list(files.values()))), strict=True))
    rows = [{"path": named(source), **shared} for source in views]
    return Manifest(display_name(views[0][0]), ["path", *shared], lambda: map(dict, rows))


def _refuse_new_encoder(options: Mapping[str, Any]) -> None:
    """Raise UsageError for an option that only a new encoder would use."""
    for name, value in options.items():
        if not _is_for_classifier(name) and value is not False:
            raise UsageError(f"{flag_of(name)} describes a new encoder; -m or a feature file has one")
    if options.get("classifier") == "none":
        raise UsageError("--classifier none describes a new encoder; -m or a feature file has one")


def _is_for_classifier(name: str) -> bool:
    """Return whether an option still has an effect when the encoder is given."""
    return name in ClassifierOptions.declared() and name not in TrainOptions.declared()


def _recorded_settings(options: TrainOptions, has_encoder: bool) -> dict[str, Any]:
    """Return the options that the model file records. If the encoder was given, they say nothing about it."""
    return {name: value for name, value in options.settings().items() if _is_for_classifier(name) or not has_encoder}
