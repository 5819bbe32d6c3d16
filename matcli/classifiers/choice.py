"""The classifiers by name. Each is loaded only when it is asked for."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar, Protocol

import numpy as np

from matcli.classifiers.linear import Linear, Validation, fit_linear


class Classifier(Protocol):
    """A dataclass of arrays."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]

    @property
    def width(self) -> int: ...

    def probabilities(self, vector: np.ndarray, /) -> np.ndarray: ...


def arrays_of(classifier: Classifier) -> dict[str, np.ndarray]:
    return {field.name: getattr(classifier, field.name) for field in fields(classifier)}


def fit_classifier(
    name: str,
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    emphasis: np.ndarray | None,
    neighbours: int | None = None,
) -> tuple[Classifier, Validation]:
    """The arguments are as in `fit_linear`."""
    if name == "logistic":
        from matcli.classifiers.logistic import fit_logistic

        return fit_logistic(vectors, labels, folds, emphasis)
    if name == "exp-chi2":
        from matcli.classifiers.chi_squared import fit_chi_squared

        return fit_chi_squared(vectors, labels, folds)
    if name == "knn":
        from matcli.classifiers.neighbours import fit_neighbours

        return fit_neighbours(vectors, labels, folds, emphasis, neighbours)
    return fit_linear(vectors, labels, folds, emphasis)


def stored_classifier(kind: str, arrays: Mapping[str, np.ndarray]) -> Classifier:
    if kind == "exp-chi2":
        from matcli.classifiers.chi_squared import ChiSquared

        return ChiSquared(**arrays)
    if kind == "knn":
        from matcli.classifiers.neighbours import Neighbours

        return Neighbours(**arrays)
    return Linear(**arrays)
