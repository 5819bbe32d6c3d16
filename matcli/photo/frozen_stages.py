"""The input of fine-tuning: augmented photos, run through the backbone's stages that stay frozen."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, tee

import numpy as np
import torch
from torch import Tensor, nn

from matcli.io.arrays import stack_on_disk
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.loading import Reader
from matcli.photo.model import EncoderSpec
from matcli.photo.recipes import Recipe
from matcli.photo.row_loading import readers_of
from matcli.photo.training_set import TrainingSet
from matcli.progress import track
from matcli.tables.captures import captures_of, covering_windows, view_window
from matcli.tables.csv_tables import Row
from matcli.threads import ordered_map
from matcli.training.placement import Placement

_FROZEN_BATCH = {"cpu": 4, "cuda": 64}  # On a CPU, small batches stay in the cache.
_MAX_CACHE_BYTES = 8 << 30
_MAX_ACTIVATION = 6e4  # Just within the range of float16.

Picks = Sequence[tuple[int, int]]  # The pictures of a batch, each as (photo number, crop number).


@dataclass(frozen=True)
class TrainingPhotos:
    """The photos to fine-tune on.

    Attributes:
        spec: The encoder, which says how a row is read.
        rows: A row for each photo.
        labels: Each photo's class number.
        folds: Each photo's validation fold, as in `fit_linear`.
        groups: Each photo's group number. The photos of one group show the same surface.
        captures: Where views are pooled, the numbers of the photos of each capture.
        only_stream: If it is set, only this one of the two streams is read.
    """

    spec: EncoderSpec
    rows: Sequence[Row]
    labels: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    captures: Sequence[Sequence[int]]
    only_stream: int | None = None

    @classmethod
    def of(cls, spec: EncoderSpec, examples: TrainingSet) -> TrainingPhotos:
        """Return the photos of a training set, as the encoder takes them."""
        captures = captures_of(examples.rows) if spec.pools_views else []
        return cls(spec, examples.rows, examples.labels, examples.folds, examples.groups, captures)

    def readers(self, photo: int) -> list[Reader]:
        """Return a reader for each stream of a photo."""
        readers = readers_of(self.spec, self.rows[photo])
        return readers if self.only_stream is None else [readers[self.only_stream]]

    def stream(self, index: int) -> TrainingPhotos:
        """Return the same photos with only one of their two streams, and each as an example of its own."""
        return replace(self, only_stream=index, captures=())

    def examples(self, views: int, random: np.random.Generator | None = None) -> np.ndarray:
        """Return the photo numbers of each example, as examples x views.

        Without captures, each photo is an example. With them, the examples are the windows that cover each capture,
        or with `random` as many windows that start at random views.
        """
        if not self.captures:
            return np.arange(len(self.labels))[:, None]
        examples = []
        for members in self.captures:
            windows = covering_windows(members, views)
            if random is not None:
                last_start = max(len(members) - views, 0)
                windows = [view_window(members, int(random.integers(last_start + 1)), views) for _ in windows]
            examples += windows
        return np.array(examples)


class FrozenStages:
    """The output of the frozen stages for augmented photos.

    If training shows each crop more than once and there is room, all are computed at the start and cached on disk.
    """

    def __init__(
        self, stages: nn.Module, photos: TrainingPhotos, recipe: Recipe, size: int, placement: Placement, seed: int
    ) -> None:
        self._photos = photos
        self._recipe = recipe
        self._size = size
        self._placement = placement
        self._seed = seed
        self._chunk_size = _FROZEN_BATCH[placement.device.type]
        self._cropped_like = np.arange(len(photos.labels))  # For each photo, the one whose random crops it takes.
        for members in photos.captures:  # The views of a capture are cropped alike.
            self._cropped_like[members] = members[0]

        channels = 3 * len(photos.readers(0))
        trial_input = torch.rand(1, channels, size, size, generator=torch.Generator().manual_seed(0))
        trial_input = trial_input.to(placement.device)
        self._stages = fold_batch_norm(stages, trial_input)
        with torch.no_grad():
            trial_output = self._stages(trial_input)
        placement.move_module(self._stages)
        has_layers = trial_output is not trial_input
        self._cache = self._all_crops() if has_layers and self._is_worth_caching(trial_output.numel()) else None

    def batches(self, plan: Iterable[Picks]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch's activations, as float32 pictures x channels x height x width, and its labels."""
        device = self._placement.device
        plan, plan_ahead = tee(plan)
        chunks = self._computed(plan_ahead)
        for picks in plan:
            photos, crops = np.array(picks).T
            if self._cache is not None:
                activations = torch.from_numpy(self._cache[crops * len(self._photos.labels) + photos])
            else:
                activations = torch.cat(list(islice(chunks, math.ceil(len(picks) / self._chunk_size))))
            labels = torch.from_numpy(self._photos.labels[photos]).to(device)
            yield activations.to(device).movedim(-1, 1).float(), labels

    def _is_worth_caching(self, values_per_crop: int) -> bool:
        """Return whether crops are used again, and their activations fit in the temporary folder."""
        crops = self._recipe.crops_per_photo
        uses = self._recipe.total_passes + (1 if self._recipe.warm_start else 0)
        needed_bytes = len(self._photos.labels) * crops * values_per_crop * torch.float16.itemsize
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        return crops < uses and needed_bytes <= min(free_bytes // 2, _MAX_CACHE_BYTES)

    def _all_crops(self) -> np.ndarray:
        """Return the activations of every photo's first crop, then of every second crop and so on, mapped from disk."""
        photos = range(len(self._photos.labels))
        picks = [(photo, crop) for crop in range(self._recipe.crops_per_photo) for photo in photos]
        rows = chain.from_iterable(chunk.cpu().numpy() for chunk in self._computed([picks]))
        return stack_on_disk(track(rows, "running the frozen layers", len(picks)))

    def _computed(self, batches: Iterable[Picks]) -> Iterator[Tensor]:
        """Yield activations in chunks of float16 pictures x height x width x channels. No chunk spans two batches."""
        step = self._chunk_size
        chunks = (batch[start : start + step] for batch in batches for start in range(0, len(batch), step))
        for pictures in ordered_map(self._pictures, chunks, ahead=8):
            with torch.no_grad(), self._placement.autocast():
                activations = self._stages(self._placement.to_maps(pictures))
            yield activations.clamp(-_MAX_ACTIVATION, _MAX_ACTIVATION).half().movedim(1, -1)

    def _pictures(self, picks: Picks) -> np.ndarray:
        """Return augmented crops as pictures x size x size x channels. The two streams of a photo are cropped alike."""
        load = self._recipe.augmentation.load
        pictures = []
        for photo, crop in picks:
            like = int(self._cropped_like[photo])
            streams = [load(read, self._size, self._seed, like, crop) for read in self._photos.readers(photo)]
            pictures.append(np.concatenate(streams, axis=2))
        return np.stack(pictures)
