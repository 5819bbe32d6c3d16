"""The settings for training scene models: the tuned defaults, and the thesis's own (4.4.1)."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class SceneRecipe:
    """`coarse_weight` weighs each loss but the final one. A class counts as its rarity to the power `balance`."""

    steps: int
    lr: float
    optimiser: str
    batch_size: int
    zooms: tuple[float, float] = (0.5, 2.0)
    coarse_weight: float = 0.2
    balance: float = 0.0

    def with_epochs(self, epochs: int | None, examples: float) -> "SceneRecipe":
        """For `epochs` over so many examples; by default the thesis's 50."""
        return replace(self, steps=math.ceil((epochs or 50) * max(examples / self.batch_size, 1)))


def scene_recipe(has_backbone: bool, published: bool, dilated: bool, labelled_pixels: int) -> SceneRecipe:
    """By default the length grows with the root of the labelled area, up to what two cores do in minutes."""
    if not has_backbone:
        return SceneRecipe(steps=1000, lr=1e-2, optimiser="adamw", batch_size=512)
    if published:
        return SceneRecipe(steps=1, lr=0.01, optimiser="sgd", batch_size=16)
    steps = min(max(math.sqrt(labelled_pixels) / 4, 600), 2000) * (0.4 if dilated else 1)
    return SceneRecipe(round(steps / 10) * 10, lr=2e-4, optimiser="adamw", batch_size=8, balance=0.25)
