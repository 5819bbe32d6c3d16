"""The `evaluate` stage, for predictions of photos and for maps."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from matcli.datasets.sources import open_sources
from matcli.errors import InputError, UsageError
from matcli.evaluation.metric_types import MapMetricsFile, MetricsHeader, PhotoMetricsFile
from matcli.evaluation.predictions import score_tables
from matcli.evaluation.runs import RunOfMaps, lists_maps, read_run_tables, run_of_table, runs_of_files
from matcli.io import streams
from matcli.io.locations import Location, as_list
from matcli.io.metadata import provenance
from matcli.io.models import open_model_file
from matcli.stages import stage_function
from matcli.tables.manifests import Manifest, files_read, join_manifests


@stage_function
def evaluate(
    predictions: Location | Sequence[Location],
    output: Location | None = None,
    *,
    split: str | None = None,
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
    images = as_list(imagery)
    streams.require_distinct_outputs(report, output)
    if split and truths:
        raise UsageError("--split chooses rows of a table; with --truth, the labels say what is held out")
    with ExitStack() as stack:
        sources = open_sources(stack, [*inputs, *truths])
        tables = [] if truths else read_run_tables(sources)
        protected = list(files_read([], join_manifests(tables)))
        scratch = stack.enter_context(streams.output(output, protected))
        page = stack.enter_context(streams.output(report, protected)) if report is not None else None
        metrics: PhotoMetricsFile | MapMetricsFile
        if truths:
            metrics = _evaluate_maps(
                runs_of_files(sources[: len(inputs)], sources[len(inputs) :]), legend, page, images
            )
        elif all(map(lists_maps, tables)):
            metrics = _evaluate_maps([run_of_table(table, split) for table in tables], legend, page, images)
        else:
            metrics = _evaluate_photos(tables, split, _class_order(stack, order) if order else None, page)
        streams.write_json(scratch, metrics)
    return metrics


def _evaluate_photos(
    tables: Sequence[Manifest], split: str | None, order: list[str] | None, page: Path | None
) -> PhotoMetricsFile:
    """Return the metrics of tables of predictions, and write the report to `page` if one is wanted."""
    metrics, mistakes = score_tables(tables, split, order)
    if page:
        from matcli.report.evaluation import evaluation_page

        page.write_text(evaluation_page(metrics, mistakes, keeps_order=bool(order)), encoding="utf-8")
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
