"""Scoring tables of predictions for photos against their labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from matcli.errors import InputError
from matcli.evaluation.metrics import calibration_error, confusion_matrix, mean_over_runs, summarise
from matcli.progress import log
from matcli.tables.csv_tables import Row
from matcli.tables.groups import refuse_leaks
from matcli.tables.labels import class_key, class_names, class_numbers
from matcli.tables.manifests import (
    COLOUR_ONLY,
    SIMULATED,
    TRAINED_ON,
    Manifest,
    is_yes,
    join_manifests,
    split_name,
)
from matcli.tables.selection import no_rows, select_split

_HEADLINES = ("accuracy", "mean_class_accuracy")


def held_out_rows(table: Manifest, split: str | None) -> list[Row]:
    sides = {row.get("split") for row in table} - {None, ""}
    split = split_name(split) if split else "test" if sides else None
    if split and split != "train":
        refuse_leaks(table, split)
    rows = list(select_split(table, split))
    if not rows and "val" in sides:
        raise InputError(f"{table.name}: has no rows whose split is '{split}'; to score its val rows, pass --split val")
    if not rows:
        raise no_rows(table.name, split)
    return rows


class Mistake(NamedTuple):
    """A row whose prediction is wrong, and the probability that the model gave it (NaN if the table has none)."""

    row: Row
    prob: float


def score_tables(
    tables: Sequence[Manifest], split: str | None, order: list[str] | None
) -> tuple[dict[str, Any], Iterator[Mistake]]:
    """Return the metrics of tables of predictions, and their mistakes with the most confident first.

    Each table is one run. `order` lists the classes in the order that the metrics should have, if not alphabetical.
    """
    labelled = [_labelled_rows(table, split) for table in tables]
    runs = [_unseen_rows(table.name, rows) for table, rows in zip(tables, labelled, strict=True)]
    rows = [row for run in runs for row in run]
    names = filter(None, (row[column] for row in rows for column in ("label", "pred")))
    classes = class_names(names, join_manifests(tables).name)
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
    metrics["trained_on"] = sum(map(len, labelled)) - len(rows)
    metrics["colour_only"] = sum(is_yes(row, COLOUR_ONLY) for row in rows)
    metrics["unanswered"] = sum(not row["pred"] for row in rows)
    metrics["simulated"] = any(is_yes(row, SIMULATED) for row in rows)
    deviation = f" ± {metrics['accuracy_std']:.1%} over {len(runs)} runs" if len(runs) > 1 else ""
    log.info(
        f"accuracy {metrics['accuracy']:.1%}{deviation}, on {metrics['n']} {'simulated ' * metrics['simulated']}rows"
    )
    if metrics["colour_only"]:
        log.info(f"{metrics['colour_only']} of them have no usable pair, and were classified from their colour view")
    if metrics["unanswered"]:
        log.warning(f"{metrics['unanswered']} of them have no pred, and count as wrong")
    return metrics, _mistakes(rows, classes)


def _unseen_rows(name: str, rows: list[Row]) -> list[Row]:
    unseen = [row for row in rows if not is_yes(row, TRAINED_ON)]
    if not unseen:
        raise InputError(
            f"{name}: the model was trained on every photo here, which would inflate accuracy; "
            "hold some out with `matcli split`, and train on the rest"
        )
    if len(unseen) < len(rows):
        log.warning(f"{name}: left out {len(rows) - len(unseen)} of {len(rows)} rows, which the model was trained on")
    return unseen


def _labelled_rows(table: Manifest, split: str | None) -> list[Row]:
    if "pred" not in table.columns:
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
    """Return the true and the predicted class numbers, and `prob`. No answer is the number after the last class."""
    truth, predicted = (
        np.array(class_numbers((row[key] for row in rows), [*classes, ""])) for key in ("label", "pred")
    )
    return truth, predicted, np.array([_probability(row) for row in rows])


def _score(rows: Sequence[Row], classes: Sequence[str]) -> dict[str, Any]:
    truth, predicted, confidence = _numbered(rows, classes)
    answered = predicted < len(classes)
    has_probabilities = answered.any() and np.isfinite(confidence[answered]).all()
    error = calibration_error(confidence[answered], (truth == predicted)[answered]) if has_probabilities else None
    counts = confusion_matrix(truth, predicted, len(classes) + 1)[:-1]
    return {"calibration_error": error, **summarise(counts[:, :-1], classes, unanswered=counts[:, -1])}


def _mistakes(rows: Sequence[Row], classes: Sequence[str]) -> Iterator[Mistake]:
    truth, predicted, confidence = _numbered(rows, classes)
    for index in np.argsort(-np.nan_to_num(confidence), kind="stable"):
        if rows[index]["pred"] and truth[index] != predicted[index]:
            yield Mistake(rows[index], confidence[index])
