"""The `diffimg` stage, for one pair of photos or for a manifest of pairs."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matcli.allocator import reuse_freed_memory
from matcli.datasets.sources import open_sources, photo_manifest
from matcli.errors import InputError, UsageError
from matcli.hashing import digest
from matcli.imaging.difference_files import describe_difference, write_difference
from matcli.io import streams
from matcli.io.content_hashes import content_hash
from matcli.io.locations import Location, display_name, is_plain_file
from matcli.io.metadata import DifferenceMeta, FitReport, Provenance, provenance
from matcli.io.names import plain_name
from matcli.io.photos import UnreadablePhoto
from matcli.io.scratch import scratch_folder
from matcli.io.streams import write_json
from matcli.photo.loading import bits_of
from matcli.photo.pairs import UnusablePair, cause_of, cause_of_skipping, registered_pair
from matcli.progress import log, track
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import REGISTERED, absolute, files_read, with_bits, write_manifest
from matcli.tables.sharding import select_shard
from matcli.threads import ordered_map, single_threaded_libraries, thread_count

_SYNC_THREADS = 8  # They only wait for the disk, which takes several files at once faster than one by one.
# Fewer pairs, in all or for each core, would not make up for the time that processes take to start.
_MIN_PAIRS_FOR_PROCESSES = 200
_MIN_PAIRS_PER_PROCESS = 25
_PAIRS_AHEAD = 16  # For each thread, so that one long search does not hold up the others.


@stage_function
def diffimg(
    base: Location,
    offset: Location | None = None,
    output: Location | None = None,
    *,
    motion: str = "affine",
    report: Location | None = None,
    out_dir: Location | None = None,
    format: str | None = None,
    bits: int | None = None,
    shard: str | None = None,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """Write the differential image of a pair of photos, or one for each row of a manifest.

    Args:
        base: The base photo, or a manifest whose `offset` column names each photo's partner.
        offset: The photo from a slightly different angle, which is registered on `base`. None for a manifest.
        output: The differential image to write, or the manifest with the columns `diff` and `registered` added.
            None or `-` is standard output.
        motion: The motion between the photos: `affine`, `translation`, `homography`, or `none` if they are aligned.
        report: Also write the returned report to this JSON file.
        out_dir: The folder for the differential images of a manifest.
        format: `tif` for the signed difference d as float32, or `png` for 0.5 + d/2. The default follows the name of
            `output`, or else is `tif`.
        bits: The bit depth of 16-bit photos that do not state it.
        shard: Do only this part of a manifest, given as `I/N` with I from 0.
        skip_unreadable: Go on without a difference where a manifest's photo cannot be read, instead of stopping.

    Returns:
        The report. For one pair it has the fit's `matrix`, `correlation` and `overlap`. For a manifest, `pairs` lists
        those fits, and `failed` lists the other pairs, each with its `cause`.
    """
    if (offset is None) == (out_dir is None):
        raise UsageError("give BASE and OFFSET, or a manifest with --out-dir")
    if shard and offset is not None:
        raise UsageError("--shard is for a manifest of pairs")
    streams.require_distinct_outputs(report, output)
    made_by = provenance("diffimg", motion=motion)
    with ExitStack() as stack:
        sources = open_sources(stack, [base] if offset is None else [base, offset])
        manifest = with_bits(photo_manifest(sources, shard), bits) if offset is None else None
        inputs = list(files_read([], manifest)) if manifest else []
        scratch = stack.enter_context(streams.output(output, inputs, binary=manifest is None))
        report_scratch = stack.enter_context(streams.output(report, inputs)) if report is not None else None
        if manifest is None:
            names = [display_name(location) for location, _, _ in sources]
            pair = _Pair(str(sources[0][1]), str(sources[1][1]), bits)
            fit = _write(pair, names, scratch, _format(output, format), pair.description(made_by))
            log.info(f"correlation {fit['correlation'] or math.nan:.2f}; overlap {fit['overlap']:.0%}")
            result = {"kind": "fit", **made_by, **fit}
        else:
            if "offset" not in manifest.columns:
                raise InputError(f"{manifest.name}: has no offset column; name each photo's partner in one")
            batch = _Batch(Path(str(out_dir)), format or "tif", made_by, skip_unreadable)
            manifest = replace(manifest, columns=list(dict.fromkeys([*manifest.columns, "diff", REGISTERED])))
            manifest = select_shard(manifest, shard, [made_by, format])
            write_manifest(scratch, output, manifest.columns, batch.rows(list(manifest)))
            if not (batch.fits or shard):
                raise InputError(f"{manifest.name}: has no pair that registers; check its offset column, or --motion")
            result = {"kind": "fits", **made_by, "pairs": batch.fits, "failed": batch.failures}
        if report_scratch:
            write_json(report_scratch, result)
    return result


def _format(output: Location | None, given: str | None) -> str:
    """Return `tif` or `png`, from the output's name and from `--format`, which must agree."""
    suffix = Path(str(output)).suffix.lower() if is_plain_file(output) else ""
    named = {".png": "png", ".tif": "tif", ".tiff": "tif"}.get(suffix)
    if suffix in (".jpg", ".jpeg") or (named and given and named != given):
        raise UsageError(f"{output}: a differential image is a .tif or a .png, as --format says; name it so")
    return named or given or "tif"


class _Pair(NamedTuple):
    """The paths of two photos, and their bit depth if they do not state it."""

    base: str
    offset: str
    bits: int | None

    @classmethod
    def of(cls, row: Row) -> _Pair:
        """Return the pair that a row of a manifest names."""
        return cls(row["path"], row["offset"], bits_of(row))

    def description(self, made_by: Provenance) -> DifferenceMeta:
        """Return what a differential image records of its making and its photos, by which a stale one is known."""
        return {**made_by, "photos": [content_hash(self.base), content_hash(self.offset)], "bits": self.bits}


def _write(pair: _Pair, names: list[str], path: Path, format: str, meta: DifferenceMeta) -> FitReport:
    """Write a pair's differential image, and return its fit. `names` are what messages call the two photos."""
    difference, fit, is_16_bit = registered_pair(pair.base, pair.offset, meta["settings"]["motion"], names, pair.bits)
    correlation = None if math.isnan(fit.correlation) else fit.correlation
    report: FitReport = {"matrix": fit.matrix.tolist(), "correlation": correlation, "overlap": fit.overlap}
    png_type = (np.uint16 if is_16_bit else np.uint8) if format == "png" else None
    write_difference(path, difference, {**meta, "fit": report}, png_type)
    return report


class _Made(NamedTuple):
    """A differential image in the output folder. `saving` moves it there, or is None if it was up to date already."""

    path: str
    fit: FitReport
    saving: Future[None] | None


class _Batch:
    """Writes the differential images of a manifest into a folder, and collects the fits and the failures."""

    def __init__(self, folder: Path, format: str, made_by: Provenance, skip_unreadable: bool) -> None:
        self.folder = folder
        self.format = format
        self.made_by = made_by
        self.skip_unreadable = skip_unreadable
        self.fits: list[dict[str, Any]] = []
        self.failures: list[dict[str, str]] = []

    def rows(self, rows: list[Row]) -> Iterator[Row]:
        """Make the differences, and return the rows with theirs. A row with no usable pair stays, without one."""
        pairs = list(dict.fromkeys(_Pair.of(row) for row in rows if row["offset"]))
        made: dict[_Pair, str] = {}
        reused = 0
        with self._outcomes(pairs) as outcomes:
            for pair, outcome in zip(pairs, track(outcomes, "differences", len(pairs)), strict=True):
                named = {"path": pair.base, "offset": pair.offset}
                if isinstance(outcome, InputError):
                    log.warning(cause_of(outcome))
                    self.failures.append(named | {"cause": cause_of(outcome)})
                else:
                    if outcome.saving:
                        outcome.saving.result()
                    else:
                        reused += 1
                    made[pair] = outcome.path
                    self.fits.append({**named, **outcome.fit})
        unpaired = sum(not row["offset"] for row in rows)
        log.info(f"{len(made):,} differences, {reused:,} of them up to date")
        if self.failures or unpaired:
            log.warning(
                f"{len(self.failures):,} pairs failed and {unpaired:,} rows have no offset; they get no difference"
            )
        differences = (made.get(_Pair.of(row), "") for row in rows)
        return (
            row | {"diff": diff, REGISTERED: "yes" if diff else "no"}
            for row, diff in zip(rows, differences, strict=True)
        )

    @contextmanager
    def _outcomes(self, pairs: list[_Pair]) -> Iterator[Iterator[_Made | InputError]]:
        """Yield the results of `_make` for the pairs, in order. They are computed on all the cores."""
        from matcli.workers import Workers  # A single pair need not wait for this import.

        threads = thread_count()
        is_large = len(pairs) >= max(_MIN_PAIRS_FOR_PROCESSES, _MIN_PAIRS_PER_PROCESS * threads)
        reuse_freed_memory()
        with (
            single_threaded_libraries(),
            scratch_folder(self.folder / "differences") as scratch,
            ThreadPoolExecutor(_SYNC_THREADS) as saver,
            Workers() as workers,
        ):
            write = partial(workers.call, _write) if threads > 1 and is_large else _write
            make = partial(self._make, write, scratch, saver)
            with closing(ordered_map(make, pairs, ahead=_PAIRS_AHEAD * threads)) as outcomes:
                yield outcomes

    def _make(self, write: Callable[..., FitReport], scratch: Path, saver: Executor, pair: _Pair) -> _Made | InputError:
        """Return the pair's differential image, written unless it is up to date; or the error that prevents it."""
        stem = plain_name(Path(pair.base).stem)[:40]
        key = digest([(pair.base, pair.offset), self.made_by["settings"]])
        name = f"{stem}-{key}.{self.format}"
        target = self.folder / name
        meta = pair.description(self.made_by)
        stored = describe_difference(target) if target.exists() else {}
        if meta.items() <= stored.items():
            return _Made(absolute(target), stored["fit"], saving=None)
        try:
            fit = write(pair, [pair.base, pair.offset], scratch / name, self.format, meta)
        except UnusablePair as error:
            return error
        except UnreadablePhoto as error:
            cause_of_skipping(error, self.skip_unreadable)
            return error
        return _Made(absolute(target), fit, saver.submit(streams.move_into_place, scratch / name, target))
