"""The settings of fine-tuning: the tuned defaults, and the thesis's own (3.4.2, 4.4.1)."""

import math
from dataclasses import dataclass, replace

from matcli.photo.loading import Augmentation
from matcli.photo.options import FineTunedOptions

_MULTI_SCALE = (1.0, 1.5, 2.0)  # The thesis's 256, 384 and 512 px over its 256 px patch.
_ALL_STAGES = 99
_GENTLE = 3e-4  # The learning rate times the passes over the photos; three times the default's.


@dataclass(frozen=True)
class Recipe:
    """Training is staged: a closed-form start of the new layers, `head_epochs` with the backbone frozen, and then
    `epochs` with its last `stages` free."""

    warm_start: bool
    head_epochs: int
    epochs: int
    stages: int
    lr: float
    decay: str
    batch_size: int
    augmentation: Augmentation
    passes: int  # Over the photos, in one epoch.
    uses_per_view: int  # How often an augmented picture may be shown, which saves running the frozen stages.
    streams_alone: bool = False  # As in 2.5.1: each stream is fine-tuned by itself first, and keeps a loss of its own.

    @property
    def total_passes(self) -> int:
        return (self.head_epochs + self.epochs) * self.passes

    @property
    def is_gentle(self) -> bool:
        """Whether training stays close to a closed-form start, as it does by default."""
        return self.warm_start and (
            not self.total_passes or (self.stages == 1 and self.lr * self.total_passes <= _GENTLE)
        )

    @property
    def views(self) -> int:
        """Augmented pictures of each photo."""
        wanted = max(math.ceil(self.total_passes / self.uses_per_view), len(self.augmentation.zooms))
        return max(min(wanted, self.total_passes), 1)


def recipe_for(options: FineTunedOptions) -> Recipe:
    """Return the recipe that the options choose, with the settings that they override."""
    if not options.follows_paper:
        recipe = tuned_recipe(bool(options.multi_scale))
    elif options.stream:
        recipe = two_stream_recipe(bool(options.multi_scale), **options.architecture.paper)
    else:
        recipe = paper_recipe(multi_scale=options.multi_scale is not False)
    return options.applied_to(recipe)


def paper_recipe(multi_scale: bool) -> Recipe:
    zooms = _MULTI_SCALE if multi_scale else (1.5,)
    return Recipe(
        warm_start=False,
        head_epochs=0,
        epochs=30,
        stages=_ALL_STAGES,
        lr=0.01,
        decay="step",
        batch_size=128,
        augmentation=Augmentation(zooms, least_area=0.8, central_patch=True),
        passes=len(zooms),
        uses_per_view=1,
    )


def two_stream_recipe(
    multi_scale: bool, lr: float = 0.01, streams_alone: bool = False, upside_down: bool = False
) -> Recipe:
    """Return the recipe of thesis 2.5.1 and 3.6. Its schedule is fixed, where the thesis waits for a plateau."""
    zooms = _MULTI_SCALE if multi_scale else (1.0,)
    return replace(
        paper_recipe(multi_scale),
        head_epochs=3,
        lr=lr,
        batch_size=64,
        augmentation=Augmentation(zooms, least_area=0.65, central_patch=True, upside_down=upside_down),
        streams_alone=streams_alone,
    )


def tuned_recipe(multi_scale: bool) -> Recipe:
    """Short and gentle: on hundreds of photos, anything stronger loses what the warm start has won."""
    return Recipe(
        warm_start=True,
        head_epochs=0,
        epochs=2,
        stages=1,
        lr=5e-5,
        decay="cosine",
        batch_size=16,
        augmentation=Augmentation(_MULTI_SCALE if multi_scale else (1.0,), least_area=0.8, central_patch=False),
        passes=1,
        uses_per_view=5,
    )
