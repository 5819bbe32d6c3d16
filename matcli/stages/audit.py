"""The `audit` stage, which lists what is wrong with a data set of photos."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from matcli.audit.checks import NEED_FEATURES, Audit
from matcli.audit.data_set import encoded_features, mark_blank_photos, stored_features, unreadable_photos
from matcli.audit.findings import BLANK_FRAME, FINDING_KINDS, UNREADABLE, surest_first, write_findings
from matcli.datasets.sources import open_sources, photo_manifest, with_piped_names
from matcli.errors import InputError, UsageError
from matcli.io import streams
from matcli.io.checkpoints import resumable
from matcli.io.locations import Location, as_list, display_name
from matcli.option_values import check_value
from matcli.photo.encoding import photo_encoder
from matcli.photo.feature_files import one_feature_file, open_features
from matcli.photo.model import Encoder, Model, open_model
from matcli.photo.prepared_encoders import prepared_encoder
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.manifests import files_read, rows_digest, with_bits
from matcli.tables.selection import no_rows_error
from matcli.training.hardware import Compute


@stage_function
def audit(
    data: Location | Sequence[Location],
    output: Location | None = None,
    *,
    report: Location | None = None,
    only: str | Sequence[str] | None = None,
    model: Location | None = None,
    bits: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, int]:
    """Write a table of the duplicates, leaks, suspect labels, outliers, and blank and unreadable photos in a data set.

    Args:
        data: Photos, folders, manifests or lists of paths, or else feature files.
        output: The table of findings to write. None or `-` is standard output.
        report: Also write a self-contained HTML page with the photos to this file.
        only: Look only for these kinds of finding: a list, or their names parted by commas. Unreadable photos are
            always listed.
        model: Judge labels and outliers with this photo model's encoder, instead of the default one.
        bits: The bit depth of 16-bit photos that do not state it.
        device: `auto`, `cpu` or `cuda`.
        precision: `auto`, `fp32`, `bf16`, or for some models `int8`.

    Returns:
        The number of findings of each kind that was looked for.
    """
    kinds = _wanted_kinds(only)
    streams.require_distinct_outputs(report, output)
    with ExitStack() as stack:
        base = open_model(stack, model) if model else None
        sources = open_sources(stack, as_list(data))
        files = open_features(sources, base)
        stored = one_feature_file(files) if files else None
        manifest = stored.manifest if stored else with_bits(photo_manifest(sources, with_unlabelled=True), bits)
        rows, features = stored_features(stored) if stored else (list(manifest), None)
        if not rows:
            raise no_rows_error(manifest.name, None)
        manifest = replace(manifest, rows=list(rows).__iter__)
        scratch = stack.enter_context(streams.output(output, files_read([], manifest)))
        page = stack.enter_context(streams.output(report, files_read([], manifest))) if report is not None else None

        unreadable = [] if stored else list(unreadable_photos(rows))
        unreadable_rows = [rows[finding.photo] for finding in unreadable]
        left_out = {finding.photo for finding in unreadable}
        rows = [row for number, row in enumerate(rows) if number not in left_out]
        if not rows:
            raise InputError(f"{manifest.name}: none of its {len(unreadable)} photos can be read; check their paths")
        if not stored and NEED_FEATURES.intersection(kinds):
            encoder = _encoder(base, model)
            job = [precision, encoder.fingerprint, rows_digest(rows)]
            checkpoint = stack.enter_context(resumable(output, job, files_read([], manifest)))
            features = encoded_features(rows, encoder, Compute(device, precision), checkpoint)
        elif not stored and BLANK_FRAME in kinds:
            mark_blank_photos(rows)

        checked = Audit(manifest.name, rows, kinds)
        checked.check(features)
        # The unreadable photos take the numbers after the others.
        unreadable = [finding._replace(photo=number) for number, finding in enumerate(unreadable, len(rows))]
        checked = replace(checked, rows=rows + unreadable_rows, findings=surest_first(checked.findings + unreadable))
        write_findings(scratch, output, checked.findings, list(with_piped_names(checked.rows, sources)))
        if page:
            from matcli.report.audit import audit_page

            page.write_text(audit_page(checked), encoding="utf-8")
    found = Counter(finding.kind for finding in checked.findings)
    for kind, note in checked.notes.items():
        log.info(f"{kind}: {note}")
    counts = ", ".join(f"{found[kind]:,} {kind}" for kind in kinds if found[kind])
    log.info(f"findings in {len(checked.rows):,} photos: {counts or 'none'}")
    return {kind: found[kind] for kind in kinds}


def _wanted_kinds(only: str | Sequence[str] | None) -> list[str]:
    """Return the kinds of finding that `--only` asks for, in their usual order."""
    names = [name.strip().lower() for name in (only.split(",") if isinstance(only, str) else only or FINDING_KINDS)]
    for name in names:
        check_value("only", name, FINDING_KINDS)
    return [kind for kind in FINDING_KINDS if kind in (*names, UNREADABLE)]


def _encoder(base: Model | None, location: Location | None) -> Encoder:
    """Return the encoder of the given model, or the default one."""
    if base is None:
        return prepared_encoder("photos")
    name = display_name(location or "")
    encoder = photo_encoder(base, name)
    if encoder.spec.stream or encoder.spec.pools_views:
        raise UsageError(f"{name} takes pairs or several views, and `audit` judges single photos; leave out -m")
    return encoder
