"""The formulas of the metrics: accuracy, precision, F1, IoU and calibration error."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from matcli.classifiers.class_order import similar_classes_order
from matcli.evaluation.boundaries import BoundaryCounts
from matcli.evaluation.metric_types import ClassMetrics, ConfusionFigures, MapClassMetrics, MapFigures

CONFIDENCE_BINS = 10


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Return the classes x classes counts for two arrays of class numbers. Rows are true classes, columns predicted."""
    return np.bincount(truth * classes + predicted, minlength=classes * classes).reshape(classes, classes)


def summarise(
    confusion: np.ndarray, classes: Sequence[str], unanswered: np.ndarray | int = 0
) -> ConfusionFigures[ClassMetrics]:
    """Return the figures that follow from a classes x classes confusion matrix.

    `unanswered` has each true class's number of rows without a prediction, which count as wrong. A class with no
    labelled rows has no accuracy, and stays out of the mean.
    """
    correct = np.diag(confusion)
    labelled = confusion.sum(1) + unanswered
    predicted = confusion.sum(0)
    per_class: dict[str, ClassMetrics] = {
        name: {
            "n": int(labelled[index]),
            "accuracy": _ratio(correct[index], labelled[index]),
            "precision": _ratio(correct[index], predicted[index]),
            "f1": _ratio(2 * correct[index], labelled[index] + predicted[index]),
        }
        for index, name in enumerate(classes)
    }
    return {
        "n": int(labelled.sum()),
        "accuracy": float(correct.sum() / labelled.sum()),
        "mean_class_accuracy": _mean_ratio(correct, labelled),
        "classes": list(classes),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


def summarise_map(
    counts: np.ndarray, boundaries: BoundaryCounts, classes: Sequence[str], pixels: np.ndarray, areas: np.ndarray
) -> MapFigures:
    """Return the figures of a map.

    Args:
        counts: A confusion matrix with an extra first row for unlabelled pixels and first column for unmapped ones.
        boundaries: The boundary pixels, with the classes numbered as in `counts`.
        classes: The names of the rows and columns after the first.
        pixels: Each class's number of pixels on the maps.
        areas: Each class's area on the maps in square metres, or NaN if that is unknown.
    """
    confusion = counts[1:, 1:]
    figures = summarise(confusion, classes)
    intersections = np.diag(confusion)
    mapped = confusion.sum(0)
    labelled = confusion.sum(1)
    unions = mapped + labelled - intersections
    f_scores = boundaries.f_scores()[1:]
    known_f_scores = [score for score in f_scores if score is not None]
    has_areas = np.isfinite(areas).all()
    per_class: dict[str, MapClassMetrics] = {
        name: {
            **figures["per_class"][name],
            "iou": _ratio(intersections[index], unions[index]),
            "boundary_f1": f_scores[index],
            "area_ratio": _ratio(mapped[index], labelled[index]),
            "mapped_pixels": round(pixels[index]),
            "area": float(areas[index]) if has_areas else None,
        }
        for index, name in enumerate(classes)
    }
    return {
        "pixel_accuracy": figures["accuracy"],
        "miou": _mean_ratio(intersections, unions),
        "boundary_f1": statistics.fmean(known_f_scores) if known_f_scores else None,
        "interiors_only": boundaries.interiors_only,
        "unmapped": float(counts[1:, 0].sum() / counts[1:].sum()),
        "n": figures["n"],
        "accuracy": figures["accuracy"],
        "mean_class_accuracy": figures["mean_class_accuracy"],
        "classes": figures["classes"],
        "per_class": per_class,
        "confusion": figures["confusion"],
    }


def _ratio(numerator: int, denominator: int) -> float | None:
    return float(numerator / denominator) if denominator else None


def _mean_ratio(numerators: np.ndarray, denominators: np.ndarray) -> float:
    """Return the mean of the ratios whose denominator is not 0."""
    is_defined = denominators > 0
    return float(np.mean(numerators[is_defined] / denominators[is_defined]))


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the expected calibration error: the gap between claimed and actual accuracy, over ten bins of confidence.

    `confidence` has each answer's probability, and `correct` whether it is right. Bins are weighted by their counts.
    """
    gaps = np.bincount(confidence_bins(confidence), weights=confidence - correct)
    return float(np.abs(gaps).sum() / len(confidence))


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Return the number of the bin that each probability falls in, from 0. NaN gives -1."""
    bins = np.nan_to_num(confidence * CONFIDENCE_BINS, nan=-1).astype(int)
    return np.minimum(bins, CONFIDENCE_BINS - 1)


def mean_and_deviation(figures: Iterable[float]) -> tuple[float, float]:
    """Return the mean and the sample standard deviation of a figure over two or more runs."""
    values = list(figures)
    return statistics.fmean(values), statistics.stdev(values)


def confused_classes_order(confusion: np.ndarray) -> list[int]:
    """Return an order of the classes in which those that are taken for each other are neighbours."""
    rates = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    return similar_classes_order(rates + rates.T)
