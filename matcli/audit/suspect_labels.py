"""Finding labels that a classifier contradicts, when it has learned from the other photos."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from matcli.audit.findings import SUSPECT_LABEL, Finding
from matcli.classifiers.calibration import calibrate, softmax
from matcli.classifiers.held_out import held_out_logits
from matcli.classifiers.linear import Linear, fit_linear
from matcli.io.arrays import stack_on_disk
from matcli.photo.training_set import TrainingSet

# By how much another class must be more probable than the label.
_MIN_MARGIN_TO_REPORT = 0.1
_MIN_MARGIN_TO_RELABEL = 0.5


def class_probabilities(
    vectors: np.ndarray, emphasis: np.ndarray | None, examples: TrainingSet, seed: int
) -> dict[int, np.ndarray]:
    """Return the cross-validated probabilities of each row that can be held out, by its index.

    Wrong labels blur the classifier. So it is fitted a second time, in other folds, with the plainest ones corrected.
    """
    logits = _held_out_logits(vectors, emphasis, examples.labels, examples.folds)
    labels = examples.labels.copy()
    for index, probabilities in zip(logits, map(softmax, logits.values()), strict=True):
        if probabilities.max() - probabilities[labels[index]] >= _MIN_MARGIN_TO_RELABEL:
            labels[index] = probabilities.argmax()
    keeps_every_class = len(np.unique(labels)) == len(examples.classes)
    if keeps_every_class and (labels != examples.labels).any():
        logits = _held_out_logits(vectors, emphasis, labels, TrainingSet(examples.rows, examples.name, seed + 1).folds)
    if not logits:
        return {}
    # The corrected labels agree with the classifier by construction, so the given ones set its confidence.
    scores = np.array(list(logits.values()))
    factor = calibrate(scores, examples.labels[list(logits)]).inverse_temperature
    return dict(zip(logits, softmax(factor * scores), strict=True))


def _held_out_logits(
    vectors: np.ndarray, emphasis: np.ndarray | None, labels: np.ndarray, folds: np.ndarray
) -> dict[int, np.ndarray]:
    def fit(indices: np.ndarray) -> Linear:
        renumbered = np.unique(labels[indices], return_inverse=True)[1]
        return fit_linear(stack_on_disk(vectors[index] for index in indices), renumbered, folds[indices], emphasis)[0]

    _, validation = fit_linear(vectors, labels, folds, emphasis)
    return held_out_logits(validation, vectors, labels, folds, fit)


def suspect_labels(
    examples: TrainingSet, probabilities: Mapping[int, np.ndarray], numbers: Sequence[int]
) -> Iterator[Finding]:
    """Yield a finding for each contradicted label. `numbers` are those of the examples among all rows of the audit."""
    for index, by_class in probabilities.items():
        of_label = float(by_class[examples.labels[index]])
        if by_class.max() - of_label >= _MIN_MARGIN_TO_REPORT:
            reason = f"{by_class.max():.0%} for the suggestion and {of_label:.0%} for the label"
            suggestion = examples.classes[by_class.argmax()]
            yield Finding(SUSPECT_LABEL, numbers[index], 1 - of_label, reason, suggestion=suggestion)
