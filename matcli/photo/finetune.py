"""Fine-tuning a backbone and a pooling head on photos."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.classifiers.linear import Linear
from matcli.nets.backbones import cut_into_stages
from matcli.nets.heads import AverageHead, Head
from matcli.nets.photo import PhotoNet
from matcli.nets.streams import TwoStreams
from matcli.photo.frozen_stages import FrozenStages, TrainingPhotos
from matcli.photo.recipes import Recipe
from matcli.photo.temperature import best_inverse_temperature, held_out_examples, inverse_temperature_after_training
from matcli.photo.warm_start import warm_start
from matcli.progress import log
from matcli.training.loop import NEW_LAYER_RATE_FACTOR, fit
from matcli.training.placement import Placement
from matcli.training.run import TrainingRun
from matcli.training.sampling import balanced_choice
from matcli.training.schedule import Schedule

_MAX_WARM_START_EXAMPLES = 1500
_MAX_SPREAD_EXAMPLES = 128  # They measure how much training has sharpened the logits.
_EVALUATION_BATCH = 16
# Plain averages of features are long vectors that point the same way. At the thesis's 0.1, a random classifier on them
# overshoots and ruins the backbone. This is the rate in the authors' code.
_MAX_RATE_ON_AVERAGES = 0.01


def fine_tune(
    net: PhotoNet, photos: TrainingPhotos, recipe: Recipe, placement: Placement, run: TrainingRun
) -> tuple[Linear, np.ndarray, list[float]]:
    """Train `net` in place.

    Returns:
        The calibrated classifier on top of it; the logits of some examples while they were held out, as examples x
        classes, of which there may be none; and the loss of each epoch.
    """
    placement.move_module(net.backbone)
    if recipe.streams_alone and isinstance(net.backbone, TwoStreams):
        for index, backbone in enumerate((net.backbone.colour, net.backbone.second)):
            single_stream = PhotoNet(backbone, AverageHead(backbone.channels, published=True))
            fine_tune(single_stream, photos.stream(index), recipe, placement, run.for_step(f"stream{index}"))
    tuner = _FineTuner(net, photos, recipe, placement, run)
    start = tuner.start_in_closed_form() if recipe.warm_start else None
    losses = tuner.train()
    return *tuner.calibrated_classifier(start), losses


@dataclass(frozen=True)
class _Start:
    """What the warm start leaves for calibration.

    Attributes:
        examples: The numbers of the examples that it was fitted to.
        logits: Their logits before any gradient step, as examples x classes.
        held_out_logits: Their cross-validated logits, likewise. They are NaN for an example that was never held out.
        inverse_temperature: The best one for those, or None if they were too few.
    """

    examples: np.ndarray
    logits: np.ndarray
    held_out_logits: np.ndarray
    inverse_temperature: float | None


class _FineTuner:
    """A network cut into three parts, with the examples that train it.

    A picture passes through `frozen`, the stages of the backbone that never learn; `free`, its other stages and any
    pooling of views; and `top`, the new head and classifier. An example is a photo, or a window of `views` photos.
    """

    def __init__(
        self, net: PhotoNet, photos: TrainingPhotos, recipe: Recipe, placement: Placement, run: TrainingRun
    ) -> None:
        assert isinstance(net.head, Head)
        self.photos = photos
        self.recipe = recipe
        self.placement = placement
        self.run = run
        self.views = net.pool.views if net.pool else 1

        backbone = net.backbone
        size = photos.spec.size
        if isinstance(backbone, TwoStreams):
            stages = backbone.stages(size)
            self.has_loss_per_stream = recipe.streams_alone and backbone.fusion != "intermediate"
        else:
            stages = cut_into_stages(backbone, size)
            self.has_loss_per_stream = False
        first_free = max(len(stages) - recipe.stages, 0)
        self.frozen = FrozenStages(nn.Sequential(*stages[:first_free]), photos, recipe, size, placement, run.seed)
        self.free = nn.Sequential(*stages[first_free:])
        if net.pool:
            self.free.append(placement.move_module(net.pool))
        self.head = net.head
        self.classifier = nn.Linear(self.head.width, int(photos.labels.max()) + 1)
        self.top = nn.Sequential(self.head, self.classifier)

        self.examples = photos.examples(self.views)
        first_photos = self.examples[:, 0]
        self.labels = photos.labels[first_photos]
        self.folds = photos.folds[first_photos]
        is_held_out = held_out_examples(photos.groups[first_photos], self.labels, recipe, run.seed)
        self.held_out = np.flatnonzero(is_held_out)
        self.trained = np.flatnonzero(~is_held_out)
        examples_per_batch = max(recipe.batch_size // self.views, 2)
        self.steps_per_pass = max(len(self.trained) // examples_per_batch, 1)
        self.random = np.random.default_rng(run.seed)

    def start_in_closed_form(self) -> _Start:
        """Fit the head and the classifier to the pretrained backbone, without gradients."""
        chosen = self.trained[balanced_choice(self.labels[self.trained], _MAX_WARM_START_EXAMPLES, self.run.seed)]
        labels = self.labels[chosen]
        maps = self._last_maps(chosen)
        optimism = warm_start(self.head, self.classifier, maps, labels, self.folds[chosen])
        logits = self._logits(maps)
        return _Start(chosen, logits, logits - optimism, best_inverse_temperature(logits - optimism, labels))

    def train(self) -> list[float]:
        """Train the new layers alone and then with the free stages, and return the loss of each epoch."""
        self.placement.move_module(self.top)
        losses: list[float] = []
        if self.recipe.head_epochs:
            losses += self._train_phase(0, self.recipe.head_epochs, trains_backbone=False)
        if self.recipe.epochs:
            losses += self._train_phase(self.recipe.head_epochs, self.recipe.epochs, trains_backbone=True)
        return losses

    def calibrated_classifier(self, start: _Start | None) -> tuple[Linear, np.ndarray]:
        """Return the last layer scaled by the inverse temperature, and the held-out logits as in `fine_tune`.

        The logits of both add up to zero, since nothing in training has fixed their common level.
        """
        inverse_temperature, held_out = self._calibration(start)
        if inverse_temperature is None and self.photos.only_stream is None:  # A single stream's is not kept.
            log.warning("too few photos to hold some out, so prob is not calibrated")
        scale = np.float32(inverse_temperature or 1)
        weight, bias = (tensor.detach().cpu().numpy() * scale for tensor in self.classifier.parameters())
        held_out = held_out[np.isfinite(held_out).all(1)]
        return Linear(weight - weight.mean(0), bias - bias.mean()), held_out - held_out.mean(1, keepdims=True)

    def _train_phase(self, first_epoch: int, epochs: int, trains_backbone: bool) -> list[float]:
        """Run `epochs` with an optimiser and a schedule of their own, and return the loss of each."""
        recipe = self.recipe
        learning_rates: list[tuple[nn.Module, float]] = [(self.top, self._rate_of_new_layers())]
        if trains_backbone:
            learning_rates.append((self.free, recipe.lr))
        self.free.requires_grad_(trains_backbone)
        # After a warm start the batch norms keep their statistics, since the head was fitted to them.
        self.free.train(trains_backbone and not recipe.warm_start)
        self.top.train(not recipe.warm_start)
        return fit(
            nn.ModuleList([self.free, self.top]),
            learning_rates,
            self._plan(first_epoch * recipe.passes, epochs * recipe.passes),
            self._load,
            self._loss,
            Schedule(recipe.decay, epochs, self.steps_per_pass * recipe.passes, recipe.optimiser),
            self.placement,
            self.run.checkpoint.child("whole" if trains_backbone else "head"),
            "fine-tuning" if trains_backbone else "training the head",
        )

    def _rate_of_new_layers(self) -> float:
        """Return the learning rate of the head and the classifier."""
        rate = NEW_LAYER_RATE_FACTOR * self.recipe.lr
        if isinstance(self.head, AverageHead) and not self.recipe.warm_start:
            rate = min(rate, _MAX_RATE_ON_AVERAGES)
        # `_loss` doubles each stream's weights, which doubles both their gradient and the effect of a step.
        return rate / 4 if self.has_loss_per_stream else rate

    def _plan(self, first_pass: int, passes: int) -> Iterator[np.ndarray]:
        """Yield each step's batch, as examples x views x (photo number, crop number)."""
        for number in range(first_pass, first_pass + passes):
            examples = self.photos.examples(self.views, self.random)
            shuffled = examples[self.random.permutation(self.trained)]
            for batch in np.array_split(shuffled, self.steps_per_pass):
                crops = np.full_like(batch, number % self.recipe.crops_per_photo)
                yield np.stack([batch, crops], axis=2)

    def _load(self, plan: Iterable[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the frozen stages' output and the labels for each planned batch, with a row for each photo."""
        return self.frozen.batches(batch.reshape(-1, 2).tolist() for batch in plan)

    def _loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Return the cross-entropy of a batch from `_load`."""
        activations, photo_labels = batch
        labels = photo_labels[:: self.views]
        vectors = self.head(self.free(activations))
        if not self.has_loss_per_stream:
            logits = self.classifier(vectors).float()
            return functional.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
        # Each half of the vector has a classifier and a loss of its own. The whole layer gives their mean.
        halves = zip(vectors.chunk(2, dim=1), self.classifier.weight.chunk(2, dim=1), strict=True)
        colour, second = (functional.linear(half, 2 * weight, self.classifier.bias).float() for half, weight in halves)
        return functional.cross_entropy(colour, labels) + functional.cross_entropy(second, labels)

    def _calibration(self, start: _Start | None) -> tuple[float | None, np.ndarray]:
        """Return the inverse temperature, with the calibrated logits of the examples that it was found on.

        Those are the held-out examples, or else the warm start's. Without either, the result is None and no logits.
        """
        if len(self.held_out):
            logits = self._logits(self._last_maps(self.held_out))
            inverse_temperature = best_inverse_temperature(logits, self.labels[self.held_out])
            return inverse_temperature, logits * (inverse_temperature or np.nan)
        if start is None or start.inverse_temperature is None:
            return None, np.zeros((0, self.classifier.out_features))
        held_out = start.held_out_logits * start.inverse_temperature
        if not self.recipe.total_passes:
            return start.inverse_temperature, held_out
        stride = math.ceil(len(start.examples) / _MAX_SPREAD_EXAMPLES)
        examples = start.examples[::stride]
        logits = self._logits(self._last_maps(examples))
        corrected = inverse_temperature_after_training(
            start.inverse_temperature, start.logits[::stride], logits, self.labels[examples]
        )
        return corrected, held_out

    @torch.no_grad()
    def _last_maps(self, chosen: np.ndarray) -> Tensor:
        """Return the backbone's output for the chosen examples, as float16 examples x channels x height x width."""
        batch_count = min(math.ceil(len(chosen) * self.views / _EVALUATION_BATCH), len(chosen))
        batches = np.array_split(self.examples[chosen], batch_count)
        first_crops = [[(photo, 0) for photo in batch.ravel()] for batch in batches]
        forward = self.placement.autocast()(self.free.eval().forward)
        return torch.cat([forward(activations).half().cpu() for activations, _ in self.frozen.batches(first_crops)])

    @torch.no_grad()
    def _logits(self, maps: Tensor) -> np.ndarray:
        """Return the logits for the result of `_last_maps`, as examples x classes."""
        self.top.eval()
        batches = maps.split(_EVALUATION_BATCH)
        return torch.cat([self.top(batch.to(self.classifier.weight)).cpu() for batch in batches]).numpy()
