"""The `features` stage."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from matcli.datasets.sources import open_sources, photo_manifest, with_piped_names
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import FeatureMeta, Provenance, provenance
from matcli.photo.duplicates import add_signatures
from matcli.photo.encoding import encode_rows, photo_encoder, stacked
from matcli.photo.model import Encoder, open_model
from matcli.photo.row_loading import check_long_job, with_hashes, with_partners
from matcli.stages import stage_function
from matcli.tables.captures import capture_columns
from matcli.tables.features import FeatureFile, write_features
from matcli.tables.groups import has_sample, refuse_leaks
from matcli.tables.manifests import files_read, rows_digest, with_bits
from matcli.tables.selection import chosen_rows
from matcli.tables.sharding import run_size, select_shard
from matcli.training.hardware import Compute


@stage_function
def features(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    shard: str | None = None,
    bits: int | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Write each photo's vector, as the model's classifier sees it, to a feature file.

    Args:
        inputs: Photos, folders, manifests or lists of paths.
        model: A photo model made by `train`. Only its encoder is used.
        output: The feature file to write. None or `-` is standard output.
        split: Encode only the rows of this split.
        shard: Do only this part of the work, given as `I/N` with I from 0.
        bits: The bit depth of 16-bit photos that do not state it.
        skip_unreadable: Leave out the photos that cannot be read, instead of stopping.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32`, `bf16`, or for some models `int8`.
    """
    inputs = as_list(inputs)
    with ExitStack() as stack:
        encoder = photo_encoder(open_model(stack, model), display_name(model))
        sources = open_sources(stack, inputs)
        manifest = with_bits(photo_manifest(sources, shard), bits)
        settings = {"split": split, "device": device, "precision": precision}
        job = [split, precision, encoder.fingerprint, shard, skip_unreadable, rows_digest(manifest)]
        checkpoint = stack.enter_context(resumable(output, job, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([], manifest), binary=True))
        refuse_leaks(manifest)
        manifest = with_partners(chosen_rows(manifest, split), encoder.spec)
        whole_count = run_size(manifest)
        manifest = select_shard(manifest, shard, ["features", settings, encoder.fingerprint])
        listed = list(manifest)
        count = len(listed)
        add_signatures([row for row in listed if not has_sample(row)])
        check_long_job(listed, count, encoder.spec, skip_unreadable)

        hashed = with_hashes(listed, encoder.spec)
        compute = Compute(device, precision)
        encoded = encode_rows(encoder, hashed, count, compute, checkpoint, skip_unreadable, whole_count=whole_count)
        vectors, rows = stacked(encoded)
        vectors = vectors.reshape(-1, encoder.width)  # A shard may have no rows.

        columns = capture_columns(manifest.columns) if encoder.spec.pools_views else manifest.columns
        manifest = replace(manifest, columns=columns, rows=lambda: with_piped_names(rows, sources))
        meta = _description(encoder, provenance("features", **settings))
        write_features(scratch, FeatureFile(vectors, encoder.emphasis, manifest, meta, encoder.trained_photos))


def _description(encoder: Encoder, made_by: Provenance) -> FeatureMeta:
    """Return what a feature file says about its making and its encoder."""
    meta: FeatureMeta = {"kind": "features", **made_by, "arch": encoder.spec.arch, "fingerprint": encoder.fingerprint}
    if encoder.spec.stream:
        meta["colour_features"] = encoder.colour_features
    if encoder.spec.language_model:
        meta["language_model"] = encoder.spec.language_model
    return meta
