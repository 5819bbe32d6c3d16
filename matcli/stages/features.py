from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from matcli.datasets.splits import refuse_leaks
from matcli.io import streams
from matcli.io.arrays import stack_on_disk
from matcli.io.features import FeatureFile, write_features
from matcli.io.streams import Location, as_list, display_name, provenance
from matcli.io.tables import Row
from matcli.learn.hardware import Compute
from matcli.stages.encoding import check_long_job, encode_rows, photo_encoder
from matcli.stages.inputs import files_read, no_rows, open_model, open_sources, photo_manifest, select_split


def features(
    inputs: Location | Sequence[Location],
    model: Location,
    output: Location | None = None,
    *,
    split: str | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Write each photo's vector, as the model's classifier sees it, to a feature file."""
    inputs = as_list(inputs)
    with ExitStack() as stack:
        encoder = photo_encoder(open_model(stack, model), display_name(model))
        manifest = photo_manifest(open_sources(stack, inputs))
        scratch = stack.enter_context(streams.output(output, files_read([*inputs, model], manifest), binary=True))
        refuse_leaks(manifest)
        manifest = select_split(manifest, split)
        count = sum(1 for _ in manifest)
        if not count:
            raise no_rows(manifest.name, split)
        check_long_job(manifest, count, skip_unreadable)
        rows: list[Row] = []

        def vectors() -> Iterator[np.ndarray]:
            for row, vector in encode_rows(encoder, manifest, count, Compute(device, precision), skip_unreadable):
                rows.append(row)
                yield vector

        meta = {"kind": "features", **provenance("features", split=split, device=device, precision=precision)}
        meta |= {"arch": encoder.spec.arch, "fingerprint": encoder.fingerprint}
        encoded = replace(manifest, rows=lambda: iter(rows))
        write_features(scratch, FeatureFile(stack_on_disk(vectors()), encoder.emphasis, encoded, meta))
