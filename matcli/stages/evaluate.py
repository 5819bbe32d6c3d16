"""The `evaluate` stage, for predictions of photos and for maps."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from matcli.datasets.sources import open_sources
from matcli.errors import InputError, UsageError
from matcli.evaluation.comparison import compare_runs, disagreement_table
from matcli.evaluation.metric_types import MapMetricsFile, MetricsHeader, PhotoMetricsFile
from matcli.evaluation.predictions import score_tables
from matcli.evaluation.runs import RunOfMaps, lists_maps, read_run_tables, run_of_table, runs_of_files
from matcli.io import streams
from matcli.io.locations import Location, as_list
from matcli.io.metadata import provenance
from matcli.io.models import open_model_file
from matcli.stages import stage_function
from matcli.tables.manifests import Manifest, files_read, join_manifests, write_manifest


@stage_function
def evaluate(
    predictions: Location | Sequence[Location],
    output: Location | None = None,
    *,
    split: str | None = None,
    against: Location | Sequence[Location] = (),
    disagreements: Location | None = None,
    truth: Location | Sequence[Location] = (),
    legend: Location | None = None,
    report: Location | None = None,
    imagery: Location | Sequence[Location] = (),
    order: Location | None = None,
) -> PhotoMetricsFile | MapMetricsFile:
    """Score predictions against their labels, or maps against `truth`. Write the metrics as JSON, and return them.

    Several files are several runs: the headline figures are their mean, and the rest is pooled. What the model was
    trained on never counts.

    Args:
        predictions: Tables that `predict` wrote, for photos or for scenes. With `truth`, the maps themselves.
        output: The JSON file to write. None or `-` is standard output.
        split: Score the rows of this split. The default is `test`, or every row of a table that has no splits.
        against: Another model's predictions for the same photos, to compare with: one table for each run.
        disagreements: With `against`, also write the rows for which the two models' answers differ to this CSV file.
        truth: The labels for maps, as rasters or vector files: one file for all the maps, or one for each.
        legend: A CSV of `id,name,color`, for maps and labels that do not name their own classes.
        report: Also write a self-contained HTML report to this file.
        imagery: The images that the report draws under the maps: one for all the maps, or one for each.
        order: A manifold from `embed-manifold`. The classes of photos are listed in the order in which they lie on it.

    Returns:
        The content of the JSON, as a dict. `matcli.evaluation.metric_types` describes its keys.
    """
    inputs = as_list(predictions)
    truths = as_list(truth)
    others = as_list(against)
    images = as_list(imagery)
    _require_distinct_outputs(output, report, disagreements)
    if split and truths:
        raise UsageError("--split chooses rows of a table; with --truth, the labels say what is held out")
    if disagreements is not None and not others:
        raise UsageError("--disagreements lists where two models differ; give the other's predictions with --against")
    if images and report is None:
        raise UsageError("--imagery is drawn in the report; add --report, or leave it out")
    with ExitStack() as stack:
        sources = open_sources(stack, [*inputs, *truths, *others])
        own_sources, further_sources = sources[: len(inputs)], sources[len(inputs) :]
        tables = [] if truths else read_run_tables(own_sources)
        is_for_maps = all(map(lists_maps, tables))
        if is_for_maps and others:
            raise UsageError("--against compares predictions for photos; evaluate each model's maps by themselves")
        if images and not is_for_maps:
            raise UsageError("--imagery is for maps; the report on photos shows the photos themselves")
        other_tables = read_run_tables(further_sources) if others else []
        protected = list(files_read([], join_manifests([*tables, *other_tables])))
        scratch = stack.enter_context(streams.output(output, protected))
        page = stack.enter_context(streams.output(report, protected)) if report is not None else None
        metrics: PhotoMetricsFile | MapMetricsFile
        if truths:
            metrics = _evaluate_maps(runs_of_files(own_sources, further_sources), legend, page, images)
        elif is_for_maps:
            metrics = _evaluate_maps([run_of_table(table, split) for table in tables], legend, page, images)
        else:
            differing = stack.enter_context(streams.output(disagreements, protected)) if disagreements else None
            class_order = _class_order(stack, order) if order else None
            metrics = _evaluate_photos(tables, other_tables, split, class_order, page, differing, disagreements)
        streams.write_json(scratch, metrics)
    return metrics


def _require_distinct_outputs(output: Location | None, report: Location | None, disagreements: Location | None) -> None:
    """Raise UsageError if two of the outputs would go to the same place."""
    streams.require_distinct_outputs(report, output)
    streams.require_distinct_outputs(disagreements, output, "--disagreements")
    if report is not None:
        streams.require_distinct_outputs(disagreements, report, "--disagreements", "--report")


def _evaluate_photos(
    tables: Sequence[Manifest],
    against: Sequence[Manifest],
    split: str | None,
    order: list[str] | None,
    page: Path | None,
    differing: Path | None,
    disagreements: Location | None,
) -> PhotoMetricsFile:
    """Return the metrics of tables of predictions, compared with `against` if it has any.

    If they are given, the report goes to `page`, and the table that will become `disagreements` to `differing`.
    """
    metrics, scored = score_tables(tables, split, order)
    comparison = compare_runs(tables, scored, against) if against else None
    if comparison:
        metrics["comparison"] = comparison.metrics
        if differing:
            write_manifest(differing, disagreements, *disagreement_table(tables, scored, comparison))
    if page:
        from matcli.report.evaluation import evaluation_page

        html = evaluation_page([table.name for table in tables], metrics, scored, comparison, keeps_order=bool(order))
        page.write_text(html, encoding="utf-8", errors="replace")  # A file's name need not be UTF-8.
    return {**_header(), **metrics}


def _evaluate_maps(
    runs: Sequence[RunOfMaps], legend: Location | None, page: Path | None, imagery: Sequence[Location]
) -> MapMetricsFile:
    """Return the metrics of runs of maps, and write the report to `page` if one is wanted."""
    from matcli.evaluation.maps import score_maps
    from matcli.geo.legends import read_legend

    scores = score_maps(runs, read_legend(legend), with_previews=page is not None)
    if page:
        from matcli.report.maps import map_page

        page.write_text(map_page(scores, imagery), encoding="utf-8")
    return {**_header(), **scores.metrics}


def _header() -> MetricsHeader:
    return {"kind": "metrics", **provenance("evaluate")}


def _class_order(stack: ExitStack, manifold: Location) -> list[str]:
    """Return the classes of a saved manifold, in the order in which they lie on it."""
    file = open_model_file(stack, manifold)
    if not file.meta.get("order"):
        raise InputError(f"{file.name}: is not a manifold of labelled photos; make one with `embed-manifold --save`")
    return file.meta["order"]
