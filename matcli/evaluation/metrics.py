"""Figures of merit from true and predicted classes."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from matcli.classifiers.class_order import similar_classes_order

_CONFIDENCE_BINS = 10


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones."""
    return np.bincount(truth * classes + predicted, minlength=classes * classes).reshape(classes, classes)


def summarise(confusion: np.ndarray, classes: Sequence[str], unanswered: np.ndarray | int = 0) -> dict[str, Any]:
    """A class with no test rows has no accuracy, and stays out of the mean. `unanswered` rows count as wrong."""
    right, actual, claimed = np.diag(confusion), confusion.sum(1) + unanswered, confusion.sum(0)
    per_class = {
        name: {
            "n": int(actual[index]),
            "accuracy": float(right[index] / actual[index]) if actual[index] else None,
            "precision": float(right[index] / claimed[index]) if claimed[index] else None,
            "f1": float(2 * right[index] / total) if (total := actual[index] + claimed[index]) else None,
        }
        for index, name in enumerate(classes)
    }
    return {
        "n": int(actual.sum()),
        "accuracy": float(right.sum() / actual.sum()),
        "mean_class_accuracy": float(np.mean(right[actual > 0] / actual[actual > 0])),
        "classes": list(classes),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


def summarise_map(counts: np.ndarray, classes: Sequence[str], pixels: np.ndarray, areas: np.ndarray) -> dict[str, Any]:
    """`counts` is a confusion matrix with a first row for unlabelled pixels and a first column for unmapped ones.

    `pixels` and `areas` are each class's extent on the maps. The mean IoU is over the classes that the truth or
    the map has among the scored pixels.
    """
    confusion = counts[1:, 1:]
    figures, unions = summarise(confusion, classes), confusion.sum(0) + confusion.sum(1) - np.diag(confusion)
    for index, name in enumerate(classes):
        figures["per_class"][name] |= {
            "iou": float(confusion[index, index] / unions[index]) if unions[index] else None,
            "mapped_pixels": round(pixels[index]),
            "area": float(areas[index]) if np.isfinite(areas).all() else None,
        }
    miou = float(np.mean(np.diag(confusion)[unions > 0] / unions[unions > 0]))
    unmapped = float(counts[1:, 0].sum() / counts[1:].sum())
    return {"pixel_accuracy": figures["accuracy"], "miou": miou, "unmapped": unmapped, **figures}


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The gap between claimed and actual accuracy, averaged over ten equal bins of confidence."""
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(confidence))


def mean_over_runs(runs: Sequence[dict[str, Any]], keys: Sequence[str]) -> dict[str, float]:
    """Each key's mean, and its sample standard deviation as `<key>_std`."""
    figures: dict[str, float] = {}
    for key in keys:
        values = [run[key] for run in runs]
        figures |= {key: statistics.fmean(values), f"{key}_std": statistics.stdev(values)}
    return figures


def confused_classes_order(confusion: np.ndarray) -> list[int]:
    """Return an order of the classes in which those that are taken for each other are neighbours."""
    rates = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    return similar_classes_order(rates + rates.T)
