"""Scoring tables of predictions for photos against their labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.metric_types import PhotoFigures, PhotoMetrics, PhotoRun
from matcli.evaluation.metrics import (
    calibration_error,
    confidence_bins,
    confusion_matrix,
    mean_and_deviation,
    summarise,
)
from matcli.evaluation.model_column import model_names
from matcli.evaluation.runs import held_out_rows, lists_maps
from matcli.progress import log
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_key, class_names, class_numbers
from matcli.tables.manifests import COLOUR_ONLY, SIMULATED, TRAINED_ON, Manifest, is_yes, join_manifests


@dataclass(frozen=True)
class ScoredRows:
    """The rows that were scored, run after run. Each array has an entry for each row.

    Attributes:
        rows: The rows.
        classes: The class names, as in the metrics.
        truth: The number of the true class.
        predicted: The number of the predicted class, or `len(classes)` if there is no answer.
        confidence: The probability of the answer, or NaN if the table has none.
        runs: The number of the row's run, from 0.
    """

    rows: list[Row]
    classes: list[str]
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    runs: np.ndarray

    @property
    def is_right(self) -> np.ndarray:
        """Return whether each row's answer is its label."""
        return self.truth == self.predicted

    @property
    def is_answered(self) -> np.ndarray:
        """Return a mask of the rows for which the model predicted a class."""
        return self.predicted < len(self.classes)

    @cached_property
    def bins(self) -> np.ndarray:
        """Return the number of each answer's bin of confidence, or -1 for a row without an answer or a probability."""
        return np.where(self.is_answered, confidence_bins(self.confidence), -1)


def score_tables(
    tables: Sequence[Manifest], split: str | None, order: list[str] | None
) -> tuple[PhotoMetrics, ScoredRows]:
    """Return the metrics of tables of predictions, and the rows that were scored.

    Each table is one run. `order` lists the classes in the order that the metrics should have, if not alphabetical.
    """
    labelled = [_labelled_rows(table, split) for table in tables]
    runs = [_unseen_rows(table.name, rows) for table, rows in zip(tables, labelled, strict=True)]
    rows = [row for run in runs for row in run]
    classes = _ordered_classes(rows, join_manifests(tables).name, order)
    scored = _scored_rows(runs, classes)
    figures = _figures(scored)
    if len(runs) > 1:
        _average_runs(figures, [_score_run(table.name, run, classes) for table, run in zip(tables, runs, strict=True)])
    metrics: PhotoMetrics = {
        **figures,
        "trained_on": sum(map(len, labelled)) - len(rows),
        "colour_only": sum(is_yes(row, COLOUR_ONLY) for row in rows),
        "unanswered": sum(not row["pred"] for row in rows),
        "simulated": any(is_yes(row, SIMULATED) for row in rows),
        "models": model_names(rows),
    }
    _log_summary(metrics)
    return metrics, scored


def _labelled_rows(table: Manifest, split: str | None) -> list[Row]:
    """Return the held-out rows that have a label, after checking that they can be scored."""
    if lists_maps(table):
        raise InputError(f"{table.name}: lists maps; evaluate it apart from predictions for photos")
    rows = held_out_rows(table, split)
    labelled = [row for row in rows if row["label"]]
    if not labelled:
        raise InputError(f"{table.name}: its label column is empty; predict on labelled photos to evaluate")
    if len(labelled) < len(rows):
        log.warning(f"{table.name}: left out {len(rows) - len(labelled)} rows without a label")
    if not any(row["pred"] for row in labelled):
        raise InputError(f"{table.name}: its pred column is empty; run `matcli predict` again")
    for row in labelled:
        if row.get("prob") and not 0 <= probability_of(row) <= 1:
            raise InputError(f"{table.name}: the prob '{row['prob']}' is not a number from 0 to 1; correct it")
    return labelled


def _unseen_rows(name: str, rows: list[Row]) -> list[Row]:
    """Return the rows that the model was not trained on."""
    unseen = [row for row in rows if not is_yes(row, TRAINED_ON)]
    if not unseen:
        raise InputError(
            f"{name}: the model was trained on every photo here, which would inflate accuracy; "
            "hold some out with `matcli split`, and train on the rest"
        )
    if len(unseen) < len(rows):
        log.warning(f"{name}: left out {len(rows) - len(unseen)} of {len(rows)} rows, which the model was trained on")
    return unseen


def _ordered_classes(rows: Sequence[Row], source: str, order: list[str] | None) -> list[str]:
    """Return the classes among the labels and the predictions: first those in `order`, then the rest alphabetically."""
    names = (row[column] for row in rows for column in ("label", "pred") if row[column])
    classes = class_names(names, source)
    if order:
        ranks = {class_key(name): rank for rank, name in enumerate(order)}
        classes.sort(key=lambda name: ranks.get(class_key(name), len(ranks)))
    return classes


def probability_of(row: Row) -> float:
    """Return a row's `prob`, or NaN if it has none. A spreadsheet may have saved it as 0,9 or as 90%."""
    text = row.get("prob", "").replace(",", ".")
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def _scored_rows(runs: Sequence[Sequence[Row]], classes: list[str]) -> ScoredRows:
    rows = [row for run in runs for row in run]
    with_no_answer = [*classes, ""]
    return ScoredRows(
        rows,
        classes,
        truth=np.array(class_numbers((row["label"] for row in rows), with_no_answer)),
        predicted=np.array(class_numbers((row["pred"] for row in rows), with_no_answer)),
        confidence=np.array([probability_of(row) for row in rows]),
        runs=np.repeat(np.arange(len(runs)), [len(run) for run in runs]),
    )


def _figures(scored: ScoredRows) -> PhotoFigures:
    classes = scored.classes
    confidence = scored.confidence[scored.is_answered]
    has_probabilities = confidence.size and np.isfinite(confidence).all()
    error = calibration_error(confidence, scored.is_right[scored.is_answered]) if has_probabilities else None
    # The last column counts the unanswered rows.
    counts = confusion_matrix(scored.truth, scored.predicted, len(classes) + 1)
    return {"calibration_error": error, **summarise(counts[:-1, :-1], classes, unanswered=counts[:-1, -1])}


def _score_run(name: str, rows: Sequence[Row], classes: list[str]) -> PhotoRun:
    figures = _figures(_scored_rows([rows], classes))
    return {
        "file": name,
        "n": figures["n"],
        "accuracy": figures["accuracy"],
        "mean_class_accuracy": figures["mean_class_accuracy"],
    }


def _average_runs(figures: PhotoFigures, runs: list[PhotoRun]) -> None:
    """Replace the pooled headline figures by their means over the runs, and add their deviations and the runs."""
    figures["accuracy"], figures["accuracy_std"] = mean_and_deviation(run["accuracy"] for run in runs)
    figures["mean_class_accuracy"], figures["mean_class_accuracy_std"] = mean_and_deviation(
        run["mean_class_accuracy"] for run in runs
    )
    figures["runs"] = runs


def _log_summary(metrics: PhotoMetrics) -> None:
    deviation = f" ± {metrics['accuracy_std']:.1%} over {len(metrics['runs'])} runs" if "runs" in metrics else ""
    counted = "simulated rows" if metrics["simulated"] else "rows"
    log.info(f"accuracy {metrics['accuracy']:.1%}{deviation}, on {metrics['n']} {counted}")
    if metrics["colour_only"]:
        log.info(f"{metrics['colour_only']} of them have no usable pair, and were classified from their colour view")
    if metrics["unanswered"]:
        log.warning(f"{metrics['unanswered']} of them have no pred, and count as wrong")
