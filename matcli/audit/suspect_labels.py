"""Finding labels that a classifier contradicts, when it has learned from the other photos."""

from collections.abc import Iterator, Sequence

import numpy as np

from matcli.audit.findings import SUSPECT_LABEL, Finding
from matcli.audit.points import nearest_neighbours
from matcli.classifiers.calibration import UsualSetting, choose_setting, softmax
from matcli.classifiers.cross_validation import MAX_SCORES
from matcli.classifiers.leave_one_out import left_out_scores
from matcli.photo.training_set import TrainingSet

# By how much another class must be more probable than the label.
_MIN_MARGIN_TO_REPORT = 0.1
_MIN_MARGIN_TO_RELABEL = 0.5
_NEIGHBOURS_SHARE = 0.3  # Of the logits. The rest is the linear classifier's.
_VOTE_DECAY = 7.5  # A neighbour's vote falls off as exp(-_VOTE_DECAY * squared distance).


class LabelJudge:
    """Gives each example the probabilities of the classes, from the examples outside its group.

    `points` are the standardised features of the examples, and are overwritten. At least one example must be able to
    be held out.

    Attributes:
        judged: The indices of the examples whose class has another group to be learned from.
    """

    def __init__(self, points: np.ndarray, examples: TrainingSet) -> None:
        self._examples = examples
        self.judged = np.flatnonzero(examples.folds >= 0)
        neighbours, distances = nearest_neighbours(points, examples.groups)
        one_hot = np.eye(len(examples.classes), dtype=np.float32)[examples.labels]
        self._logits = self._calibrated(left_out_scores(points, one_hot, examples.groups))

        # One wrong label among few neighbours would sway their vote, so the plainest ones are corrected first.
        labels = examples.labels.copy()
        for index, probabilities in self._contradicted(_MIN_MARGIN_TO_RELABEL):
            labels[index] = probabilities.argmax()
        squared = np.square(distances).clip(max=1e6)  # A missing neighbour is infinitely far.
        weights = np.exp(-_VOTE_DECAY * (squared - squared[:, :1]))
        votes = np.zeros_like(self._logits)
        np.add.at(votes, (np.arange(len(votes))[:, None], labels[neighbours]), weights / weights.sum(1, keepdims=True))
        self._logits = (1 - _NEIGHBOURS_SHARE) * self._logits + _NEIGHBOURS_SHARE * self._calibrated(votes)

    def agreement(self) -> float:
        """Return the share of the judged labels that are the most probable class."""
        return float(np.mean((self._logits.argmax(1) == self._examples.labels)[self.judged]))

    def suspects(self, numbers: Sequence[int]) -> Iterator[Finding]:
        """Yield a finding for each contradicted label. `numbers` are those of the examples among the audit's rows."""
        for index, probabilities in self._contradicted(_MIN_MARGIN_TO_REPORT):
            of_label = float(probabilities[self._examples.labels[index]])
            reason = f"{probabilities.max():.0%} for the suggestion and {of_label:.0%} for the label"
            suggestion = self._examples.classes[probabilities.argmax()]
            yield Finding(SUSPECT_LABEL, numbers[index], 1 - of_label, reason, suggestion=suggestion)

    def _contradicted(self, min_margin: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index and the probabilities of each example that has a class more probable than its label."""
        labels = self._examples.labels
        for index in self.judged[(self._logits.argmax(1) != labels)[self.judged]].tolist():
            probabilities = softmax(self._logits[index])
            if probabilities.max() - probabilities[labels[index]] >= min_margin:
                yield index, probabilities

    def _calibrated(self, scores: np.ndarray) -> np.ndarray:
        """Return scores as logits. The given labels set their confidence, since corrected ones agree by design."""
        chosen = np.random.default_rng(0).permutation(self.judged)[: MAX_SCORES // scores.shape[1]]
        _, inverse_temperatures, _ = choose_setting([scores[chosen]], self._examples.labels, chosen, UsualSetting(0))
        return scores * inverse_temperatures.astype(np.float32)
