"""The settings of fine-tuning: the tuned defaults, and the thesis's own (3.4.2)."""

import math
from dataclasses import dataclass

from matcli.datasets.loading import Augmentation

NEW_LAYER_RATE = 10  # Times the rate of the pretrained layers.
_MULTI_SCALE = (1.0, 1.5, 2.0)  # The thesis's 256, 384 and 512 px over its 256 px patch.
_ALL_STAGES = 99


@dataclass(frozen=True)
class Recipe:
    """Training is staged: `head_epochs` with the backbone frozen, then `epochs` with its last `stages` free."""

    head_epochs: int
    epochs: int
    stages: int
    lr: float
    batch_size: int
    optimiser: str
    weight_decay: float
    augmentation: Augmentation
    passes: int  # Over the photos, in one epoch.
    views: int | None  # Augmented views of each photo that are used in turn; None draws a new one every time.
    label_smoothing: float = 0.0
    warm_start: bool = False
    trains_batch_norm: bool = False


def paper_recipe(multi_scale: bool) -> Recipe:
    zooms = _MULTI_SCALE if multi_scale else (1.5,)
    return Recipe(
        head_epochs=0,
        epochs=30,
        stages=_ALL_STAGES,
        lr=0.01,
        batch_size=128,
        optimiser="sgd",
        weight_decay=1e-4,
        augmentation=Augmentation(zooms, least_area=0.8, central_patch=True),
        passes=len(zooms),
        views=None,
        trains_batch_norm=True,
    )


def tuned_recipe(multi_scale: bool, photos: int) -> Recipe:
    """More photos need fewer passes, and fewer views of each."""

    def enough(pictures: int, least: int, most: int) -> int:
        return min(max(math.ceil(pictures / photos), least), most)

    return Recipe(
        head_epochs=0,
        epochs=enough(2500, 2, 10),
        stages=1,
        lr=2e-5,
        batch_size=32,
        optimiser="adamw",
        weight_decay=0.05,
        augmentation=Augmentation(_MULTI_SCALE if multi_scale else (1.0,), least_area=0.8, central_patch=False),
        passes=1,
        views=enough(1000, 1, 4),
        label_smoothing=0.1,
        warm_start=True,
    )
