"""Fine-tuning a backbone and a pooling head on photos."""

from collections.abc import Iterable, Iterator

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
from matcli.photo.temperature import best_factor, factor_after_training, held_out_examples
from matcli.photo.warm_start import warm_start
from matcli.progress import log
from matcli.training.loop import NEW_LAYER_RATE, Schedule, fit
from matcli.training.placement import Placement
from matcli.training.run import TrainingRun
from matcli.training.sampling import balanced_choice

_WARM_START_PHOTOS = 1500
_SPREAD_PHOTOS = 128


def fine_tune(
    net: PhotoNet, photos: TrainingPhotos, recipe: Recipe, placement: Placement, run: TrainingRun
) -> tuple[Linear, list[float]]:
    """Train `net` in place. Returns the calibrated classifier on top of it, and the loss of each epoch."""
    size = photos.spec.size
    seed = run.seed
    head = net.head
    assert isinstance(head, Head)
    placement.module(net.backbone)
    streams, views = net.backbone if isinstance(net.backbone, TwoStreams) else None, net.pool.views if net.pool else 1
    if streams and recipe.streams_alone:
        for index, backbone in enumerate((streams.colour, streams.second)):
            alone = PhotoNet(backbone, AverageHead(backbone.channels, published=True))
            fine_tune(alone, photos.stream(index), recipe, placement, run.step(f"stream{index}"))
    stages = net.backbone.stages(size) if isinstance(net.backbone, TwoStreams) else cut_into_stages(net.backbone, size)
    cut = max(len(stages) - recipe.stages, 0)
    frozen = FrozenStages(nn.Sequential(*stages[:cut]), photos, recipe, size, placement, seed)
    free = nn.Sequential(*stages[cut:], *[placement.module(net.pool)] if net.pool else [])
    examples = photos.examples(views)
    classifier = nn.Linear(head.width, int(photos.labels.max()) + 1)
    top = nn.Sequential(head, classifier)
    labels = photos.labels[examples[:, 0]]
    is_held = held_out_examples(photos.groups[examples[:, 0]], labels, recipe, seed)
    held, trained = np.flatnonzero(is_held), np.flatnonzero(~is_held)

    @torch.no_grad()
    def last_maps(chosen: np.ndarray) -> Tensor:
        """Return what the backbone now makes of these examples, in half precision."""
        parts = np.array_split(examples[chosen], min(-(-len(chosen) * views // 16), len(chosen)))
        picks = [[(photo, 0) for photo in part.ravel()] for part in parts]
        forward = placement.autocast()(free.eval().forward)
        return torch.cat([forward(inputs).half().cpu() for inputs, _ in frozen.batches(picks)])

    @torch.no_grad()
    def logits_of(maps: Tensor) -> np.ndarray:
        return torch.cat([top.eval()(part.to(classifier.weight)).cpu() for part in maps.split(16)]).numpy()

    start_factor = None
    if recipe.warm_start:
        chosen = trained[balanced_choice(labels[trained], _WARM_START_PHOTOS, seed)]
        maps = last_maps(chosen)
        optimism = warm_start(head, classifier, maps, labels[chosen], photos.folds[examples[chosen, 0]])
        start_logits = logits_of(maps)
        start_factor = best_factor(start_logits - optimism, labels[chosen])
        del maps
    placement.module(top)
    random = np.random.default_rng(seed)
    steps = max(len(trained) // max(recipe.batch_size // views, 2), 1)

    def plan(first_pass: int, passes: int) -> Iterator[np.ndarray]:
        """Examples x views x (photo, view)."""
        for number in range(first_pass, first_pass + passes):
            for batch in np.array_split(photos.examples(views, random)[random.permutation(trained)], steps):
                yield np.stack([batch, np.full_like(batch, number % recipe.views)], axis=2)

    def load(batches: Iterable[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        return frozen.batches(batch.reshape(-1, 2).tolist() for batch in batches)

    def loss_of(batch: tuple[Tensor, Tensor]) -> Tensor:
        vectors, truth = head(free(batch[0])), batch[1][::views]
        if not (recipe.streams_alone and streams and streams.fusion != "intermediate"):
            return functional.cross_entropy(classifier(vectors).float(), truth)
        # Each half of the vector has a classifier and a loss of its own. The whole layer gives their mean.
        halves = zip(vectors.chunk(2, dim=1), classifier.weight.chunk(2, dim=1), strict=True)
        scores = [functional.linear(half, 2 * weight, classifier.bias).float() for half, weight in halves]
        return functional.cross_entropy(scores[0], truth) + functional.cross_entropy(scores[1], truth)

    new_layers = (top, NEW_LAYER_RATE * recipe.lr)
    phases = [
        ("training the head", recipe.head_epochs, [new_layers]),
        ("fine-tuning", recipe.epochs, [new_layers, (free, recipe.lr)]),
    ]
    losses: list[float] = []
    for label, epochs, groups in phases:
        if not epochs:
            continue
        is_free = len(groups) > 1
        # After a warm start the batch norms keep their statistics, since the head was fitted to them.
        free.requires_grad_(is_free).train(is_free and not recipe.warm_start)
        top.train(not recipe.warm_start)
        batches = plan(len(losses) * recipe.passes, epochs * recipe.passes)
        schedule = Schedule(recipe.decay, epochs, steps * recipe.passes)
        checkpoint = run.checkpoint.child("whole" if is_free else "head")
        losses += fit(
            nn.ModuleList([free, top]), groups, batches, load, loss_of, schedule, placement, checkpoint, label
        )
    factor = start_factor
    if len(held):
        factor = best_factor(logits_of(last_maps(held)), labels[held])
    elif start_factor and recipe.total_passes:
        some = slice(None, None, -(-len(chosen) // _SPREAD_PHOTOS))
        trained_logits = logits_of(last_maps(chosen[some]))
        factor = factor_after_training(start_factor, start_logits[some], trained_logits, labels[chosen[some]])
    if factor is None:
        log.warning("too few photos to hold some out, so prob is not calibrated")
    weight, bias = (tensor.detach().cpu().numpy() * np.float32(factor or 1) for tensor in classifier.parameters())
    return Linear(weight, bias), losses
