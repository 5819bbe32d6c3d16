"""Fine-tuning a backbone and a pooling head on photos."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, tee

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.classifiers.linear import Linear
from matcli.io.arrays import stack_on_disk
from matcli.nets.backbones import cut_into_stages
from matcli.nets.heads import AverageHead, Head
from matcli.nets.photo import PhotoNet
from matcli.nets.streams import TwoStreams
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.loading import Reader
from matcli.photo.recipes import Recipe
from matcli.photo.temperature import best_factor, factor_after_training, held_out_examples
from matcli.photo.warm_start import warm_start
from matcli.progress import log, track
from matcli.tables.captures import covering_windows, window
from matcli.threads import ordered_map
from matcli.training.loop import NEW_LAYER_RATE, Schedule, fit
from matcli.training.placement import Placement
from matcli.training.sampling import balanced_choice

_WARM_START_PHOTOS = 1500
_SPREAD_PHOTOS = 128
_FROZEN_BATCH = {"cpu": 4, "cuda": 64}  # On a CPU, small batches stay in the cache.
_MOST_CACHE_BYTES = 8 << 30

Picks = Sequence[tuple[int, int]]  # (photo, view)


@dataclass(frozen=True)
class Photos:
    """`readers` gives a photo's streams. Where views are pooled, `captures` lists the photos of each."""

    readers: Callable[[int], Sequence[Reader]]
    labels: np.ndarray
    folds: np.ndarray  # As in `fit_linear`.
    groups: np.ndarray  # Photos of one group show the same surface.
    captures: Sequence[Sequence[int]]

    def stream(self, index: int) -> "Photos":
        return replace(self, readers=lambda photo: [self.readers(photo)[index]], captures=())

    def examples(self, views: int, random: np.random.Generator | None = None) -> np.ndarray:
        """Examples x views photo numbers: windows that cover each capture, or as many that start at random."""
        if not self.captures:
            return np.arange(len(self.labels))[:, None]
        return np.array(
            [
                covering
                if random is None
                else window(members, int(random.integers(max(len(members) - views, 0) + 1)), views)
                for members in self.captures
                for covering in covering_windows(members, views)
            ]
        )


class _FrozenPart:
    """What the frozen stages make of augmented photos. A view that comes round again is computed once, onto disk."""

    def __init__(
        self, stages: nn.Module, photos: Photos, recipe: Recipe, size: int, placement: Placement, seed: int
    ) -> None:
        self.photos, self.recipe, self.size, self.placement, self.seed = photos, recipe, size, placement, seed
        self.crop_numbers = np.arange(len(photos.labels))
        for members in photos.captures:  # The views of a capture are cropped alike.
            self.crop_numbers[members] = members[0]
        probe = torch.rand(1, 3 * len(photos.readers(0)), size, size, generator=torch.Generator().manual_seed(0)).to(
            placement.device
        )
        self.stages = fold_batch_norm(stages, probe)
        self.cache: np.ndarray | None = None
        with torch.no_grad():
            sample = self.stages(probe)
        placement.module(self.stages)
        count, views = len(photos.labels), recipe.views
        uses = recipe.total_passes + recipe.warm_start
        room = min(shutil.disk_usage(tempfile.gettempdir()).free // 2, _MOST_CACHE_BYTES)
        if views < uses and sample is not probe and count * views * sample.numel() * 2 <= room:
            picks = [(photo, view) for view in range(views) for photo in range(count)]
            rows = chain.from_iterable(chunk.cpu().numpy() for chunk in self._computed([picks]))
            self.cache = stack_on_disk(track(rows, "running the frozen layers", len(picks)))

    def _computed(self, batches: Iterable[Picks]) -> Iterator[Tensor]:
        """Half-precision chunks, with the channels of a map last; no chunk spans two batches."""
        step = _FROZEN_BATCH[self.placement.device.type]

        def picture(photo: int, view: int) -> np.ndarray:
            crop = self.size, self.seed, int(self.crop_numbers[photo]), view
            return np.concatenate(
                [self.recipe.augmentation.load(read, *crop) for read in self.photos.readers(photo)], 2
            )

        def load(picks: Picks) -> np.ndarray:
            return np.stack([picture(*pick) for pick in picks])

        chunks = (batch[start : start + step] for batch in batches for start in range(0, len(batch), step))
        for pictures in ordered_map(load, chunks, ahead=8):
            with torch.no_grad(), self.placement.autocast():
                result = self.stages(self.placement.maps(pictures))
            yield result.clamp(-6e4, 6e4).half().movedim(1, -1)

    def batches(self, plan: Iterable[Picks]) -> Iterator[tuple[Tensor, Tensor]]:
        """The activations and labels of each batch in `plan`."""
        plan, ahead = tee(plan)
        chunks = self._computed(ahead)
        for picks in plan:
            photos, views = np.array(picks).T
            if self.cache is not None:
                stored = torch.from_numpy(self.cache[views * len(self.photos.labels) + photos])
            else:
                stored = torch.cat(list(islice(chunks, -(-len(picks) // _FROZEN_BATCH[self.placement.device.type]))))
            labels = torch.from_numpy(self.photos.labels[photos]).to(self.placement.device)
            yield stored.to(self.placement.device).movedim(-1, 1).float(), labels


def fine_tune(
    net: PhotoNet, photos: Photos, recipe: Recipe, size: int, placement: Placement, seed: int
) -> tuple[Linear, list[float]]:
    """Train `net` in place. Returns the calibrated classifier on top of it, and the loss of each epoch."""
    head = net.head
    assert isinstance(head, Head)
    placement.module(net.backbone)
    streams, views = net.backbone if isinstance(net.backbone, TwoStreams) else None, net.pool.views if net.pool else 1
    if streams and recipe.streams_alone:
        for index, backbone in enumerate((streams.colour, streams.second)):
            alone = PhotoNet(backbone, AverageHead(backbone.channels, published=True))
            fine_tune(alone, photos.stream(index), recipe, size, placement, seed)
    stages = net.backbone.stages(size) if isinstance(net.backbone, TwoStreams) else cut_into_stages(net.backbone, size)
    cut = max(len(stages) - recipe.stages, 0)
    frozen = _FrozenPart(nn.Sequential(*stages[:cut]), photos, recipe, size, placement, seed)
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
        losses += fit(nn.ModuleList([free, top]), groups, batches, load, loss_of, schedule, placement, label)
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
