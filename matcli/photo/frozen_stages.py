"""The input of fine-tuning: augmented photos, run through the backbone's stages that stay frozen."""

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
from matcli.photo.encoding import readers_of
from matcli.photo.loading import Reader
from matcli.photo.model import EncoderSpec
from matcli.photo.recipes import Recipe
from matcli.photo.training_set import TrainingSet
from matcli.progress import track
from matcli.tables.captures import captures_of, covering_windows, window
from matcli.tables.csv_tables import Row
from matcli.threads import ordered_map
from matcli.training.placement import Placement

_FROZEN_BATCH = {"cpu": 4, "cuda": 64}  # On a CPU, small batches stay in the cache.
_MAX_CACHE_BYTES = 8 << 30
Picks = Sequence[tuple[int, int]]  # (photo, view)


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
    def of(cls, spec: EncoderSpec, examples: TrainingSet) -> "TrainingPhotos":
        """Return the photos of a training set, as the encoder takes them."""
        captures = captures_of(examples.rows) if spec.pools_views else []
        return cls(spec, examples.rows, examples.labels, examples.folds, examples.groups, captures)

    def readers(self, photo: int) -> list[Reader]:
        """Return a reader for each stream of a photo."""
        readers = readers_of(self.spec, self.rows[photo])
        return readers if self.only_stream is None else [readers[self.only_stream]]

    def stream(self, index: int) -> "TrainingPhotos":
        """Return the same photos with only one of their two streams, and each as an example of its own."""
        return replace(self, only_stream=index, captures=())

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


class FrozenStages:
    """What the frozen stages make of augmented photos. A view that comes round again is computed once, onto disk."""

    def __init__(
        self, stages: nn.Module, photos: TrainingPhotos, recipe: Recipe, size: int, placement: Placement, seed: int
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
        room = min(shutil.disk_usage(tempfile.gettempdir()).free // 2, _MAX_CACHE_BYTES)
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
