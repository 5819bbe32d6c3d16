"""The settings for training scene models: the tuned defaults, and the thesis's own (4.4.1)."""

import math
from dataclasses import dataclass, replace

from matcli.training.schedule import Schedule

_LOGGED_EPOCHS = 10  # The length is set in steps, and these only divide it.
_PAPER_EPOCHS = 50
_MIN_STEPS = 600
_MIN_TUNED_STEPS = 300  # With so few labels, the closed-form start leaves little to learn.
_MAX_STEPS = 2000
_MIN_DECODER_STEPS = 300
_MAX_DECODER_STEPS = 5000
_TUNED_STEP_SHARE = 0.3  # Of the steps of a plain network.
_DILATED_STEP_SHARE = 0.4  # A dilated network's steps take longer, so it gets fewer.


@dataclass(frozen=True)
class SceneRecipe:
    """How a scene model is trained. An option of `train` replaces the field of the same name.

    Attributes:
        steps: The number of batches.
        lr: The learning rate of the pretrained layers, or of all layers if there is no backbone.
        optimiser: `sgd` or `adamw`.
        batch_size: The number of images in a batch, or of pixels if there is no backbone.
        zooms: The lowest and the highest magnification of a crop.
        coarse_weight: The weight of each loss but the final one.
        balance: A class counts in the loss as its rarity to this power.
        dice_weight: The weight of the Dice loss beside the cross-entropy.
        area_power: A crop is centred near a class in proportion to this power of its area. Below 1, rare classes come
            up more often.
    """

    steps: int
    lr: float
    optimiser: str
    batch_size: int
    zooms: tuple[float, float] = (0.5, 2.0)
    coarse_weight: float = 0.2
    balance: float = 0.0
    dice_weight: float = 0.0
    area_power: float = 0.5

    def with_epochs(self, epochs: int | None, examples: float) -> SceneRecipe:
        """Return the recipe with the steps for `epochs` passes over so many examples. None is the thesis's 50."""
        steps_per_epoch = max(examples / self.batch_size, 1)
        return replace(self, steps=math.ceil((epochs or _PAPER_EPOCHS) * steps_per_epoch))


def scene_recipe(has_backbone: bool, published: bool, dilated: bool, plain: bool, labelled_pixels: int) -> SceneRecipe:
    """Return the default recipe, or the `published` one, whose length is still to be set by `with_epochs`.

    By default the length grows with the root of the labelled area, up to what two cores do in minutes.
    """
    if not has_backbone:
        return SceneRecipe(steps=1000, lr=1e-2, optimiser="adamw", batch_size=512)
    if published:
        return SceneRecipe(steps=1, lr=0.01, optimiser="sgd", batch_size=16, area_power=1)
    steps = min(max(math.sqrt(labelled_pixels) / 4, _MIN_STEPS if plain else _MIN_TUNED_STEPS), _MAX_STEPS)
    if dilated:
        steps *= _DILATED_STEP_SHARE
    if not plain:
        steps *= _TUNED_STEP_SHARE
    recipe = SceneRecipe(steps=round(steps / 10) * 10, lr=2e-4, optimiser="adamw", batch_size=8, balance=0.25)
    return recipe if plain else replace(recipe, lr=3e-4, dice_weight=1)


def decoder_recipe(labelled_pixels: int) -> SceneRecipe:
    """Return the recipe of a scene probe's decoder, whose length grows likewise."""
    steps = min(max(0.7 * math.sqrt(labelled_pixels), _MIN_DECODER_STEPS), _MAX_DECODER_STEPS)
    return SceneRecipe(
        steps=round(steps / 50) * 50, lr=4e-3, optimiser="adamw", batch_size=16, zooms=(1, 1), dice_weight=1
    )


def schedule_of(steps: int, optimiser: str) -> Schedule:
    """Return the schedule of so many steps, which are rounded up to fill the epochs."""
    epochs = min(_LOGGED_EPOCHS, steps)
    return Schedule("poly", epochs, math.ceil(steps / epochs), optimiser)
