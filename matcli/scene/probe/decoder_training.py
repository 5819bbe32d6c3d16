"""Training the decoder of a scene probe on dense labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matcli.nets.layers import upsample
from matcli.scene.crops import LabelledScene
from matcli.scene.familiarity import choose_prototypes
from matcli.scene.losses import pixel_loss
from matcli.scene.model import SceneModel
from matcli.scene.planes import HEIGHT_PLANES
from matcli.scene.probe.decoder_set import BlockCrops, EncodedBlock, encode_blocks
from matcli.scene.probe.network import SceneProbe
from matcli.scene.probe.results import ProbeResults, require_every_class
from matcli.scene.recipes import SceneRecipe, schedule_of
from matcli.training.loop import fit
from matcli.training.placement import Placement
from matcli.training.run import TrainingRun

# Training has two parts. The first leaves some blocks out, on which each class is then checked. The second takes all.
_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_BLOCKS = 40
_SECOND_PART_SHARE = 0.2  # Of the steps.
_SECOND_PART_RATE = 0.25  # Of the learning rate.

_JITTER = 0.15  # How much the contrast and the brightness of 8-bit pictures vary, in their standard deviations.
_CELL_DROP_CHANCE = 0.2  # Without its cells now and then, a crop teaches the layers that see the pixels.
_MISSING_CHANCE = 0.1  # That a crop loses its heights or its other views, as some pixels of a scene do.


class _Batch(NamedTuple):
    """Crops on the device: planes and cells as `Decoder` takes them, and crops x height x width class numbers."""

    planes: Tensor
    cells: Tensor
    labels: Tensor


def train_decoder(
    probe: SceneProbe,
    model: SceneModel,
    scenes: Sequence[LabelledScene],
    recipe: SceneRecipe,
    placement: Placement,
    run: TrainingRun,
) -> ProbeResults:
    """Train the probe's decoder in place."""
    decoder = placement.move_module(probe.head)
    blocks, appearances = encode_blocks(probe.encoder, model, scenes, placement, run.seed)
    areas = np.array([block.cell_counts.sum(1) for block in blocks])  # Blocks x classes.
    require_every_class(np.flatnonzero(areas.sum(0)), model)
    held_out = _held_out_blocks(areas, np.random.default_rng(run.seed))
    class_weights = torch.ones(len(model.legend), device=placement.device)

    def loss_of(batch: _Batch) -> Tensor:
        return pixel_loss(decoder(batch.planes, batch.cells), batch.labels, class_weights, recipe.dice_weight)

    def train(part: Sequence[EncodedBlock], steps: range, rate: float, name: str) -> None:
        crops = BlockCrops(part, run.seed)

        def load(plan: Iterable[range]) -> Iterator[_Batch]:
            for numbers in plan:
                generator = torch.Generator().manual_seed(run.seed + numbers[0])
                yield _augmented(_collate(map(crops, numbers), placement), model, generator)

        schedule = schedule_of(len(steps), recipe.optimiser)
        size = recipe.batch_size
        plan = (range(step * size, (step + 1) * size) for step in range(steps.start, steps.start + schedule.steps))
        checkpoint = run.for_step(name).checkpoint
        fit(decoder.train(), [(decoder, rate)], plan, load, loss_of, schedule, placement, checkpoint, name)
        decoder.eval()

    first_steps = math.ceil(recipe.steps * (1 - _SECOND_PART_SHARE))
    train(
        [block for index, block in enumerate(blocks) if index not in held_out],
        range(first_steps),
        recipe.lr,
        "training",
    )
    true_classes, predicted_classes = _classify(decoder, [blocks[index] for index in held_out], placement)
    if recipe.steps > first_steps:
        train(blocks, range(first_steps, recipe.steps), recipe.lr * _SECOND_PART_RATE, "finishing")
    return ProbeResults.of(model, true_classes, predicted_classes, choose_prototypes(appearances))


def _held_out_blocks(areas: np.ndarray, random: np.random.Generator) -> list[int]:
    """Return the indices of some random blocks, given blocks x classes areas. They take at most half of any class."""
    wanted = min(round(len(areas) * _HELD_OUT_SHARE), _MAX_HELD_OUT_BLOCKS)
    spare = areas.sum(0) / 2
    held_out: list[int] = []
    for index in random.permutation(len(areas)).tolist():
        if len(held_out) < wanted and (areas[index] <= spare).all():
            held_out.append(index)
            spare -= areas[index]
    return held_out


def _collate(crops: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], placement: Placement) -> _Batch:
    """Return crops, in the forms that `EncodedBlock` has, as one batch on the device."""
    planes, cells, labels = (np.stack(arrays) for arrays in zip(*crops, strict=True))
    return _Batch(placement.to_maps(planes), placement.to_maps(cells), torch.from_numpy(labels).to(placement.device))


def _augmented(batch: _Batch, model: SceneModel, generator: torch.Generator) -> _Batch:
    """Return a batch with random changes, and with every other row and column of its labels, as the decoder scores."""
    assert model.band_space
    planes, cells, labels = batch
    count = len(planes)
    bands = len(model.band_space.components)

    def noise(channels: int) -> Tensor:
        return _JITTER * torch.randn(count, channels, 1, 1, generator=generator).to(planes.device)

    def is_kept(chance: float) -> Tensor:
        return (torch.rand(count, 1, 1, 1, generator=generator) >= chance).to(planes.device)

    if model.imagery.units == "8-bit":  # Such pictures are not calibrated, so their exposure is arbitrary.
        planes[:, :bands].mul_(1 + noise(1)).add_(noise(1) + noise(bands) / 2)
    first_view_plane = bands + HEIGHT_PLANES * model.spec.heights
    planes[:, bands:first_view_plane] *= is_kept(_MISSING_CHANCE)
    planes[:, first_view_plane:] *= is_kept(_MISSING_CHANCE)
    cells *= is_kept(_CELL_DROP_CHANCE)
    # Crops are not mirrored: a cell's features also say where things lie inside it, and cannot be mirrored with it.
    first_row, first_column = torch.randint(2, (2,), generator=generator).tolist()
    return _Batch(planes, cells, labels[:, first_row::2, first_column::2].long())


@torch.no_grad()
def _classify(
    decoder: nn.Module, blocks: Sequence[EncodedBlock], placement: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted class number of each labelled pixel of some blocks."""
    pairs = [np.zeros((2, 0), int)]
    for block in blocks:
        planes, cells, labels = _collate([(block.planes, block.cells, block.labels)], placement)
        predicted = upsample(decoder(planes, cells), 2).max(1).indices
        pairs.append(torch.stack([labels.long(), predicted])[:, labels >= 0].cpu().numpy())
    true_classes, predicted_classes = np.concatenate(pairs, axis=1)
    return true_classes, predicted_classes
