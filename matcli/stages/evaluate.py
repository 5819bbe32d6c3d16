import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from matcli.datasets.labels import class_key, class_names, class_numbers
from matcli.datasets.splits import refuse_leaks
from matcli.errors import InputError, UsageError
from matcli.io import streams
from matcli.io.kinds import Kind
from matcli.io.manifests import Manifest, read_manifest
from matcli.io.shards import merged, whole_runs
from matcli.io.streams import Location, as_list, display_name, provenance, write_json
from matcli.io.tables import Row
from matcli.learn.metrics import calibration_error, confusion_matrix, mean_over_runs, summarise
from matcli.progress import log
from matcli.stages.inputs import (
    Source,
    files_read,
    join_manifests,
    no_rows,
    open_model_file,
    open_sources,
    select_split,
)

_HEADLINES = ("accuracy", "mean_class_accuracy")


def evaluate(
    predictions: Location | Sequence[Location],
    output: Location | None = None,
    *,
    truth: Location | Sequence[Location] = (),
    legend: Location | None = None,
    report: Location | None = None,
    order: Location | None = None,
) -> dict[str, Any]:
    """Score predictions against their labels, or maps against `truth`. Write the metrics as JSON, and return them.

    Several files are several runs: the headline figures are their mean, and the rest is pooled.
    """
    inputs, truths = as_list(predictions), as_list(truth)
    streams.keep_apart(report, output)
    with ExitStack() as stack:
        sources = open_sources(stack, [*inputs, *truths])
        tables = [] if truths else [_table(*source) for source in sources]
        tables = [merged([tables[index] for index in run]) for run in whole_runs(tables)]
        protected = list(files_read([*inputs, *truths, legend, order], join_manifests(tables)))
        scratch = stack.enter_context(streams.output(output, protected))
        page = stack.enter_context(streams.output(report, protected)) if report is not None else None
        metrics = {"kind": "metrics", **provenance("evaluate")}
        if all("pred" not in table.columns for table in tables):
            from matcli.io.legends import read_legend
            from matcli.stages.evaluate_maps import score_maps

            runs = _map_runs(sources, len(inputs)) if truths else [(table.name, _map_pairs(table)) for table in tables]
            metrics |= score_maps(runs, read_legend(legend), page)
        else:
            metrics |= _score_tables(tables, page, _class_order(stack, order) if order else None)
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
    files = [location if streams.is_plain_file(location) else path for location, path, _ in sources]
    maps, truths = files[:count], files[count:]
    if len(truths) not in (1, count):
        raise UsageError(f"give --truth once, or once for each of the {count} maps")
    pairs = zip(maps, cycle(truths), strict=False)
    return [(display_name(source[0]), [pair]) for source, pair in zip(sources, pairs, strict=False)]


def _test_rows(table: Manifest) -> list[Row]:
    refuse_leaks(table)
    split = "test" if any(row.get("split") for row in table) else None
    rows = list(select_split(table, split))
    if not rows:
        raise no_rows(table.name, split)
    return rows


def _map_pairs(table: Manifest) -> list[tuple[Location, Location]]:
    pairs: list[tuple[Location, Location]] = [(row["path"], row["mask"]) for row in _test_rows(table) if row["mask"]]
    if not pairs:
        raise InputError(f"{table.name}: its mask column is empty; predict on labelled scenes to evaluate")
    return pairs


def _score_tables(tables: Sequence[Manifest], report: Path | None, order: list[str] | None) -> dict[str, Any]:
    runs = [_scored_rows(table) for table in tables]
    rows = [row for run in runs for row in run]
    classes = class_names((row[column] for row in rows for column in ("label", "pred")), join_manifests(tables).name)
    if order:
        places = {class_key(name): place for place, name in enumerate(order)}
        classes.sort(key=lambda name: places.get(class_key(name), len(places)))
    metrics = _score(rows, classes)
    if len(runs) > 1:
        scores = [_score(run, classes) for run in runs]
        metrics |= mean_over_runs(scores, _HEADLINES)
        metrics["runs"] = [
            {"file": table.name, **{key: score[key] for key in ("n", *_HEADLINES)}}
            for table, score in zip(tables, scores, strict=True)
        ]
    if report:
        _write_report(report, metrics, rows, keeps_order=bool(order))
    deviation = f" ± {metrics['accuracy_std']:.1%} over {len(runs)} runs" if len(runs) > 1 else ""
    log.info(f"accuracy {metrics['accuracy']:.1%}{deviation}, on {metrics['n']} rows")
    return metrics


def _scored_rows(table: Manifest) -> list[Row]:
    if "pred" not in table.columns:
        raise InputError(f"{table.name}: lists maps; evaluate it apart from predictions for photos")
    rows = _test_rows(table)
    labelled = [row for row in rows if row["label"]]
    if not labelled:
        raise InputError(f"{table.name}: its label column is empty; predict on labelled photos to evaluate")
    if len(labelled) < len(rows):
        log.warning(f"{table.name}: left out {len(rows) - len(labelled)} rows without a label")
    for row in labelled:
        if not row["pred"]:
            raise InputError(f"{table.name}: '{row.get('path', row['label'])}' has no pred; run `matcli predict` again")
        if row.get("prob") and not 0 <= _probability(row) <= 1:
            raise InputError(f"{table.name}: the prob '{row['prob']}' is not a number from 0 to 1; correct it")
    return labelled


def _probability(row: Row) -> float:
    """NaN if missing. A spreadsheet may have saved it with a decimal comma or as a percentage."""
    text = row.get("prob", "").replace(",", ".")
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def _numbered(rows: Sequence[Row], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    truth, predicted = (np.array(class_numbers((row[key] for row in rows), classes)) for key in ("label", "pred"))
    return truth, predicted, np.array([_probability(row) for row in rows])


def _score(rows: Sequence[Row], classes: Sequence[str]) -> dict[str, Any]:
    truth, predicted, confidence = _numbered(rows, classes)
    error = calibration_error(confidence, truth == predicted) if np.isfinite(confidence).all() else None
    return {"calibration_error": error, **summarise(confusion_matrix(truth, predicted, len(classes)), classes)}


def _write_report(path: Path, metrics: dict[str, Any], rows: Sequence[Row], keeps_order: bool) -> None:
    from matcli.report.evaluation import Mistake, evaluation_page

    truth, predicted, confidence = _numbered(rows, metrics["classes"])
    worst_first = np.argsort(-np.nan_to_num(confidence), kind="stable")
    mistakes = (
        Mistake(rows[index].get("path", ""), rows[index]["label"], rows[index]["pred"], confidence[index])
        for index in worst_first
        if truth[index] != predicted[index]
    )
    path.write_text(evaluation_page(metrics, mistakes, keeps_order), encoding="utf-8")
