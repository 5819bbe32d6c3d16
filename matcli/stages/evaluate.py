from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

from matcli.datasets.sources import Source, open_sources
from matcli.errors import InputError, UsageError
from matcli.evaluation.predictions import held_out_rows, score_tables
from matcli.io import streams
from matcli.io.kinds import Kind
from matcli.io.locations import Location, as_list, display_name, is_plain_file
from matcli.io.metadata import provenance
from matcli.io.models import open_model_file
from matcli.io.streams import write_json
from matcli.stages import stage_function
from matcli.tables.manifests import (
    Manifest,
    files_read,
    join_manifests,
    read_manifest,
)
from matcli.tables.shards import merged, whole_runs


@stage_function
def evaluate(
    predictions: Location | Sequence[Location],
    output: Location | None = None,
    *,
    split: str | None = None,
    truth: Location | Sequence[Location] = (),
    legend: Location | None = None,
    report: Location | None = None,
    order: Location | None = None,
) -> dict[str, Any]:
    """Score predictions against their labels, or maps against `truth`. Write the metrics as JSON, and return them.

    Several files are several runs: the headline figures are their mean, and the rest is pooled. Where there is a split
    column, the rows of `split` count, by default those of test. What the model was trained on never counts.
    """
    inputs, truths = as_list(predictions), as_list(truth)
    streams.keep_apart(report, output)
    if split and truths:
        raise UsageError("--split chooses rows of a table; with --truth, the labels say what is held out")
    with ExitStack() as stack:
        sources = open_sources(stack, [*inputs, *truths])
        tables = [] if truths else [_table(*source) for source in sources]
        tables = [merged([tables[index] for index in run]) for run in whole_runs(tables)]
        protected = list(files_read([], join_manifests(tables)))
        scratch = stack.enter_context(streams.output(output, protected))
        page = stack.enter_context(streams.output(report, protected)) if report is not None else None
        metrics = {"kind": "metrics", **provenance("evaluate")}
        if all("pred" not in table.columns for table in tables):
            from matcli.evaluation.maps import score_maps
            from matcli.geo.legends import read_legend

            runs = (
                _map_runs(sources, len(inputs))
                if truths
                else [(table.name, _map_pairs(table, split)) for table in tables]
            )
            scores = score_maps(runs, read_legend(legend), with_previews=page is not None)
            metrics |= scores.metrics
            if page:
                from matcli.report.maps import map_page

                page.write_text(map_page(scores.metrics, scores.colours, scores.previews), encoding="utf-8")
        else:
            figures, mistakes = score_tables(tables, split, _class_order(stack, order) if order else None)
            metrics |= figures
            if page:
                from matcli.report.evaluation import evaluation_page

                page.write_text(evaluation_page(figures, mistakes, bool(order)), encoding="utf-8")
        write_json(scratch, metrics)
    return metrics


def _class_order(stack: ExitStack, location: Location) -> list[str]:
    file = open_model_file(stack, location)
    if not file.meta.get("order"):
        raise InputError(f"{file.name}: is not a manifold of labelled photos; make one with `embed-manifold --save`")
    return file.meta["order"]


def _table(location: Location, path: Path, kind: Kind) -> Manifest:
    if kind != "table":
        raise InputError(
            f"{display_name(location)}: is not a table; give the output of `matcli predict`, or for a map --truth"
        )
    with suppress(InputError):
        if "pred" not in (maps := read_manifest(path, location, required=("path", "mask"))).columns:
            return maps
    return read_manifest(path, location, required=("label", "pred"))


def _map_runs(sources: Sequence[Source], count: int) -> list[tuple[str, list[tuple[Location, Location]]]]:
    """The first `count` sources are maps, and the rest their truth."""
    files = [location if is_plain_file(location) else path for location, path, _ in sources]
    maps, truths = files[:count], files[count:]
    if len(truths) not in (1, count):
        raise UsageError(f"give --truth once, or once for each of the {count} maps")
    pairs = zip(maps, cycle(truths), strict=False)
    return [(display_name(source[0]), [pair]) for source, pair in zip(sources, pairs, strict=False)]


def _map_pairs(table: Manifest, split: str | None) -> list[tuple[Location, Location]]:
    pairs: list[tuple[Location, Location]] = [
        (row["path"], row["mask"]) for row in held_out_rows(table, split) if row["mask"]
    ]
    if not pairs:
        raise InputError(f"{table.name}: its mask column is empty; predict on labelled scenes to evaluate")
    return pairs
