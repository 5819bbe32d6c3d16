from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from matcli.datasets.captures import capture_columns
from matcli.datasets.splits import refuse_leaks
from matcli.io import streams
from matcli.io.arrays import stack_on_disk
from matcli.io.checkpoints import resumable
from matcli.io.features import FeatureFile, write_features
from matcli.io.streams import Location, as_list, display_name, provenance
from matcli.io.tables import Row
from matcli.learn.hardware import Compute
from matcli.stages.encoding import check_long_job, encode_rows, photo_encoder, with_partners
from matcli.stages.inputs import chosen_rows, files_read, open_model, open_sources, photo_manifest, rows_digest
from matcli.stages.sharding import own_shard, run_size


def features(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    shard: str | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Write each photo's vector, as the model's classifier sees it, to a feature file."""
    inputs = as_list(inputs)
    with ExitStack() as stack:
        encoder = photo_encoder(open_model(stack, model), display_name(model))
        manifest = photo_manifest(open_sources(stack, inputs), shard)
        settings = {"split": split, "device": device, "precision": precision}
        state = [settings, encoder.fingerprint, shard, skip_unreadable, rows_digest(manifest)]
        stack.enter_context(resumable(output, state, files_read([], manifest)))
        scratch = stack.enter_context(streams.output(output, files_read([*inputs, model], manifest), binary=True))
        refuse_leaks(manifest)
        manifest = with_partners(chosen_rows(manifest, split), encoder.spec)
        whole_count = run_size(manifest)
        manifest = own_shard(manifest, shard, ["features", settings, encoder.fingerprint])
        count = sum(1 for _ in manifest)
        check_long_job(manifest, count, encoder.spec, skip_unreadable)
        rows: list[Row] = []

        def vectors() -> Iterator[np.ndarray]:
            compute = Compute(device, precision)
            for row, vector in encode_rows(encoder, manifest, count, compute, skip_unreadable, whole_count=whole_count):
                rows.append(row)
                yield vector

        meta = {"kind": "features", **provenance("features", **settings)}
        meta |= {"arch": encoder.spec.arch, "fingerprint": encoder.fingerprint}
        columns = capture_columns(manifest.columns) if encoder.spec.pools_views else manifest.columns
        encoded = replace(manifest, columns=columns, rows=lambda: iter(rows))
        write_features(
            scratch,
            FeatureFile(stack_on_disk(vectors()).reshape(-1, len(encoder.emphasis)), encoder.emphasis, encoded, meta),
        )
