"""Ridge regression on groups of features, in which cross-validation sets how much each group counts."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

ALWAYS_TRAINED_ON = -1  # The fold of a row that is never held out.

_PENALTY = 0.005  # For a group at level 0, whose rows have a mean squared length of about 1.
_BIAS_PENALTY = 1e-5
_LEVEL_FACTOR = 4  # A group that is one level higher has a penalty that is this many times lower.
_MAX_SEARCH_ROUNDS = 3
_DEPARTURE_COST = 1.0  # Of a squared level away from the start, in units of the loss of one independent region.
_LABEL_SMOOTHING = 0.02  # It keeps a validation without errors from claiming certainty.
_INVERSE_TEMPERATURES = (2, 3, 4, 5, 6, 8, 11, 15)
_UNVALIDATED_INVERSE_TEMPERATURE = 5


class GroupedFit(NamedTuple):
    """A fitted classifier, whose logits are `features @ weight + bias` for equally common classes.

    Attributes:
        weight: Features x classes, with the groups in their given order. It is 0 for a group that was left out.
        bias: The bias of each class.
        levels: The level of each group that was used. One level more makes a group count twice as much.
        held_out_logits: Rows x classes, each from the fit that left out its fold. It is NaN for the other rows.
    """

    weight: Tensor
    bias: Tensor
    levels: dict[str, int]
    held_out_logits: Tensor


class GroupedRidge:
    """The moments of some labelled rows, from which classifiers on any choice of their groups are solved quickly.

    Every class counts equally, however many rows it has.

    Args:
        groups: Each group's features, as rows x features.
        labels: Each row's class, from 0. Every class has rows.
        folds: Each row's fold from 0, or ALWAYS_TRAINED_ON.
        regions: How many independent regions the rows come from. The fewer, the less cross-validation is trusted.
    """

    def __init__(self, groups: Mapping[str, Tensor], labels: Tensor, folds: Tensor, regions: int) -> None:
        self._widths = {name: group.shape[1] for name, group in groups.items()}
        self._labels = labels
        self._departure_cost = _DEPARTURE_COST / regions
        targets = functional.one_hot(labels).float()
        self._row_weights = (1 / (targets.sum(0) * targets.shape[1]))[labels]
        features = torch.cat(list(groups.values()), 1)
        self._mean = self._row_weights @ features
        self._features = functional.pad(features - self._mean, (0, 1), value=1)  # The last column is for the bias.
        self._is_held_out = folds != ALWAYS_TRAINED_ON
        self._fold_rows = [torch.where(folds == fold)[0] for fold in folds[self._is_held_out].unique()]

        def moments(rows: Tensor) -> Tensor:
            weighted = self._features[rows] * self._row_weights[rows, None]
            return weighted.T @ torch.cat([self._features[rows], targets[rows]], 1)

        # Each is features x (features + classes): the scatter matrix beside the sums of each class.
        self._fold_moments = [moments(rows) for rows in self._fold_rows]
        self._moments = sum(self._fold_moments, moments(torch.where(~self._is_held_out)[0]))

    def fit(self, start: Mapping[str, int]) -> GroupedFit:
        """Fit the groups that `start` names, and search for their levels from those that it gives."""
        is_used = [name in start for name, width in self._widths.items() for _ in range(width)]
        columns = torch.where(torch.tensor([*is_used, True]))[0]
        width = self._features.shape[1]

        def system(moments: Tensor) -> tuple[Tensor, Tensor]:
            return moments[columns][:, columns], moments[columns, width:]

        systems = [system(self._moments - held_out) for held_out in self._fold_moments]
        held_out_rows = [self._features[rows][:, columns] for rows in self._fold_rows]

        def held_out_scores(levels: Mapping[str, int]) -> Tensor:
            scores = torch.full((len(self._labels), self._moments.shape[1] - width), torch.nan)
            for rows, features, fold_system in zip(self._fold_rows, held_out_rows, systems, strict=True):
                scores[rows] = features @ self._solve(*fold_system, levels)
            return scores

        def cost(levels: Mapping[str, int]) -> float:
            departure = sum((levels[name] - start[name]) ** 2 for name in start)
            return self._calibrate(held_out_scores(levels))[0] + self._departure_cost * departure

        levels = _descend(cost, dict(start)) if self._fold_rows else dict(start)
        scores = held_out_scores(levels)
        inverse_temperature = self._calibrate(scores)[1] if self._fold_rows else _UNVALIDATED_INVERSE_TEMPERATURE
        solution = torch.zeros(width, scores.shape[1])
        solution[columns] = self._solve(*system(self._moments), levels) * inverse_temperature
        weight = solution[:-1]
        return GroupedFit(weight, solution[-1] - self._mean @ weight, levels, scores * inverse_temperature)

    def _solve(self, scatter: Tensor, class_sums: Tensor, levels: Mapping[str, int]) -> Tensor:
        """Return the ridge solution, used features x classes, with each group penalised according to its level."""
        penalties = [
            torch.full((width,), _PENALTY / _LEVEL_FACTOR ** levels[name])
            for name, width in self._widths.items()
            if name in levels
        ]
        penalised = scatter + torch.diag(torch.cat([*penalties, torch.tensor([_BIAS_PENALTY])]))
        return torch.cholesky_solve(class_sums, torch.linalg.cholesky(penalised))

    def _calibrate(self, scores: Tensor) -> tuple[float, float]:
        """Return the least class-balanced log loss of the held-out rows, and the factor on `scores` that gives it."""
        rows = self._is_held_out
        weights = self._row_weights[rows] / self._row_weights[rows].sum()
        logits = torch.tensor(_INVERSE_TEMPERATURES)[:, None, None] * scores[rows].T
        labels = self._labels[rows].expand(len(logits), -1)
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=_LABEL_SMOOTHING) @ weights
        return float(losses.min()), _INVERSE_TEMPERATURES[int(losses.argmin())]


def _descend(cost: Callable[[Mapping[str, int]], float], levels: dict[str, int]) -> dict[str, int]:
    """Return the levels that a coordinate search finds, which moves one group at a time by one level."""
    costs: dict[tuple[int, ...], float] = {}

    def remembered_cost(candidate: dict[str, int]) -> float:
        key = tuple(candidate.values())
        if key not in costs:
            costs[key] = cost(candidate)
        return costs[key]

    for _ in range(_MAX_SEARCH_ROUNDS):
        for name in list(levels):
            moves = (levels | {name: levels[name] + change} for change in (1, -1))
            levels = next((move for move in moves if remembered_cost(move) < remembered_cost(levels)), levels)
    return levels
