from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from matcli.datasets.sources import open_sources, photo_manifest, with_piped_names
from matcli.io import streams
from matcli.io.arrays import stack_on_disk
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import FeatureMeta, provenance
from matcli.photo.encoding import check_long_job, encode_rows, photo_encoder, with_hashes, with_partners
from matcli.photo.model import open_model
from matcli.stages import stage_function
from matcli.tables.captures import capture_columns
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile, write_features
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import files_read, rows_digest, with_bits
from matcli.tables.selection import chosen_rows
from matcli.tables.sharding import own_shard, run_size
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
    """Write each photo's vector, as the model's classifier sees it, to a feature file."""
    inputs = as_list(inputs)
    with ExitStack() as stack:
        encoder = photo_encoder(open_model(stack, model), display_name(model))
        sources = open_sources(stack, inputs)
        manifest = with_bits(photo_manifest(sources, shard), bits)
        settings = {"split": split, "device": device, "precision": precision}
        state = [split, precision, encoder.fingerprint, shard, skip_unreadable, rows_digest(manifest)]
        checkpoint = stack.enter_context(resumable(output, state, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([], manifest), binary=True))
        refuse_leaks(manifest)
        manifest = with_partners(chosen_rows(manifest, split), encoder.spec)
        whole_count = run_size(manifest)
        manifest = own_shard(manifest, shard, ["features", settings, encoder.fingerprint])
        count = sum(1 for _ in manifest)
        check_long_job(manifest, count, encoder.spec, skip_unreadable)
        rows: list[Row] = []

        def vectors() -> Iterator[np.ndarray]:
            compute, hashed = Compute(device, precision), with_hashes(manifest, encoder.spec)
            for row, vector in encode_rows(
                encoder, hashed, count, compute, checkpoint, skip_unreadable, whole_count=whole_count
            ):
                rows.append(row)
                yield vector

        meta: FeatureMeta = {"kind": "features", **provenance("features", **settings)}
        meta |= {"arch": encoder.spec.arch, "fingerprint": encoder.fingerprint}
        meta |= {"colour_features": encoder.colour_features} if encoder.spec.stream else {}
        columns = capture_columns(manifest.columns) if encoder.spec.pools_views else manifest.columns
        encoded = replace(manifest, columns=columns, rows=lambda: with_piped_names(rows, sources))
        stacked = stack_on_disk(vectors()).reshape(-1, len(encoder.emphasis))
        write_features(scratch, FeatureFile(stacked, encoder.emphasis, encoded, meta, encoder.trained_photos))
