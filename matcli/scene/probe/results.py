"""What fitting the head of a scene probe finds out, and how `train` tells it."""

from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError, listing
from matcli.evaluation.metrics import confusion_matrix
from matcli.geo.legends import class_title
from matcli.progress import log
from matcli.scene.model import Prototypes, SceneModel

_WEAK_ACCURACY = 0.9  # Below this, a class is shown with the class that it is taken for.


@dataclass(frozen=True)
class ProbeResults:
    """The by-products of fitting a head.

    Attributes:
        accuracies: For each class, the share of its held-out pixels that were right, or None if none could be held out.
        confusions: For each class that had errors, the class that it was most often taken for.
        prototypes: What the labelled pixels look like.
        feature_weights: How much each kind of feature counts, if the head is a pixel classifier.
    """

    accuracies: dict[str, float | None]
    confusions: dict[str, str]
    prototypes: Prototypes
    feature_weights: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: SceneModel,
        true_classes: np.ndarray,
        predicted_classes: np.ndarray,
        prototypes: Prototypes,
        feature_weights: dict[str, float] | None = None,
    ) -> ProbeResults:
        """Return the results, given the true and the predicted class number of each held-out pixel."""
        names = [class_title(*item) for item in model.legend.items()]
        counts = confusion_matrix(true_classes, predicted_classes, len(names))
        errors = counts - np.diag(counts.diagonal())
        accuracies = {
            name: round(float(row[index] / row.sum()), 4) if row.any() else None
            for index, (name, row) in enumerate(zip(names, counts, strict=True))
        }
        confusions = {name: names[row.argmax()] for name, row in zip(names, errors, strict=True) if row.any()}
        return cls(accuracies, confusions, prototypes, feature_weights or {})

    def log(self, method: str) -> None:
        """Log each class's accuracy, the lowest first. `method` says how pixels were held out."""
        scored = {name: accuracy for name, accuracy in self.accuracies.items() if accuracy is not None}
        if scored:
            log.info(f"accuracy by class, {method}:")
        width = max(map(len, scored), default=0)
        for name, accuracy in sorted(scored.items(), key=lambda item: item[1]):
            is_weak = accuracy < _WEAK_ACCURACY
            hint = f"  most often taken for {self.confusions[name]}" if is_weak else ""
            log.info(f"  {name:{width}}  {accuracy:4.0%}{hint}")
        if unscored := [name for name in self.accuracies if name not in scored]:
            log.info(f"labelled in too few places to be checked: {listing(unscored, 20)}")


def require_every_class(seen_classes: np.ndarray, model: SceneModel) -> None:
    """Raise InputError unless every class number of the model is among those of the pixels that a view sees."""
    unseen = [class_title(*item) for number, item in enumerate(model.legend.items()) if number not in seen_classes]
    if unseen:
        raise InputError(f"no view sees any pixel that is labelled {listing(unseen)}; check the labels and the views")
