"""The labelled blocks that a decoder learns from, encoded once and spooled to a temporary file."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matcli.nets.cell_encoder import CELL, CellEncoder
from matcli.progress import track
from matcli.scene.crops import LabelledScene, draw_index
from matcli.scene.model import SceneModel
from matcli.scene.planes import blank_planes, read_planes
from matcli.scene.probe.blocks import Blocks, CellFeatures, choose_blocks
from matcli.tiles import Window
from matcli.training.placement import Placement

CROP_CELLS = 8  # The side of a training crop.

_MAX_SPOOL_BYTES = 2 << 30
_CLASS_POWER = 0.25  # A class is drawn in proportion to this power of its area, so that rare ones come up often.
_APPEARANCES = 4000  # The labelled pixels from which the prototypes are chosen.


@dataclass(frozen=True)
class EncodedBlock:
    """One block, padded to hold at least one crop.

    Attributes:
        planes: `Planes.stacked`, as float16 height x width x planes.
        cells: The encoder's features, as float16 rows x columns x features.
        labels: Int16 height x width class numbers, or -1 where there is no label or no view.
        cell_counts: The number of pixels of each class in each cell, as classes x (rows * columns).
    """

    planes: np.ndarray
    cells: np.ndarray
    labels: np.ndarray
    cell_counts: np.ndarray


@torch.no_grad()
def encode_blocks(
    encoder: CellEncoder, model: SceneModel, scenes: Sequence[LabelledScene], placement: Placement, seed: int
) -> tuple[list[EncodedBlock], Tensor]:
    """Return the labelled blocks, or as many as the spool holds, and a sample of their labelled pixels' appearance."""
    random = np.random.default_rng(seed)
    class_count = len(model.legend)
    places = [(scene, block) for scene in scenes for block in Blocks(scene.shape).all]
    counts = np.array([np.bincount(_labels(*place).ravel() + 1, minlength=class_count + 1)[1:] for place in places])
    cell_bytes = 2 * (encoder.width + CELL**2 * (len(blank_planes(model).stacked()) + 1))
    limit = _MAX_SPOOL_BYTES / cell_bytes / np.mean([max(block.area, CROP_CELLS**2) for _, block in places])
    chosen = choose_blocks(counts, int(limit), random)
    layouts: list[list[tuple]] = []  # For each block, the shape, type and offset of each of its arrays in the spool.
    cell_counts = []
    appearances = []
    with tempfile.TemporaryFile(prefix="matcli-") as spool:
        for scene, block in track((places[index] for index in chosen), "encoding the imagery", len(chosen)):
            planes = read_planes(model, scene.views, block.scaled(CELL).clipped(scene.shape), placement.device)
            cells = CellFeatures.of_views(model, encoder, scene.views, placement).read(block)
            labels = torch.from_numpy(_labels(scene, block)).masked_fill(planes.count.cpu() == 0, -1)
            labelled = torch.nonzero(labels >= 0)
            rows, columns = labelled[random.permutation(len(labelled))[: _APPEARANCES // len(chosen) + 1]].T
            appearances.append(planes.appearance[:, rows, columns].T.cpu())
            padded = Window(0, 0, max(block.height, CROP_CELLS), max(block.width, CROP_CELLS))
            labels = functional.pad(labels, _padding(labels, padded.scaled(CELL)), value=-1)
            arrays = [_stored(planes.stacked(), padded.scaled(CELL)), _stored(cells, padded), labels.numpy()]
            layouts.append([])
            for array in arrays:
                layouts[-1].append((array.shape, array.dtype, spool.tell()))
                spool.write(array.data)
            cell_counts.append(_cell_counts(labels.numpy(), class_count))
        spool.flush()
        spooled = np.memmap(spool, np.uint8, "r")  # The mapping outlives the file.
    blocks = []
    for layout, block_counts in zip(layouts, cell_counts, strict=True):
        stack, features, classes = (np.ndarray(shape, dtype, spooled, offset) for shape, dtype, offset in layout)
        blocks.append(EncodedBlock(stack, features, classes, block_counts))
    sample = torch.cat(appearances)
    return blocks, sample[random.permutation(len(sample))]


def _labels(scene: LabelledScene, block: Window) -> np.ndarray:
    """Return the int16 class numbers of a block's pixels inside the scene, or -1 for none."""
    return scene.classes[scene.labels[block.scaled(CELL).slices()]]


def _padding(maps: Tensor, window: Window) -> tuple[int, ...]:
    """Return the padding at the right and the bottom that gives ... x height x width the shape of `window`."""
    return 0, window.width - maps.shape[-1], 0, window.height - maps.shape[-2]


def _stored(maps: Tensor, window: Window) -> np.ndarray:
    """Turn channels x height x width into float16 height x width x channels, padded to the shape of `window`."""
    padded = functional.pad(maps[None], _padding(maps, window), mode="replicate")[0]
    return padded.permute(1, 2, 0).half().contiguous().cpu().numpy()


def _cell_counts(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Count the pixels of each class in each cell of height x width labels, as classes x cells."""
    rows, columns = (np.arange(side) // CELL for side in labels.shape)
    cell_count = labels.size // CELL**2
    keys = (labels.astype(int) + 1) * cell_count + rows[:, None] * (columns[-1] + 1) + columns
    counts = np.bincount(keys.ravel(), minlength=(class_count + 1) * cell_count)
    return counts.reshape(-1, cell_count)[1:].astype(np.int16)


class BlockCrops:
    """Makes square crops of whole cells, each around a pixel of a random class. A crop's number decides it."""

    def __init__(self, blocks: Sequence[EncodedBlock], seed: int) -> None:
        self._blocks = blocks
        self._seed = seed
        areas = np.array([block.cell_counts.sum(1, dtype=float) for block in blocks])  # Blocks x classes.
        self._cumulative_chances = (areas * np.maximum(areas.sum(0), 1) ** (_CLASS_POWER - 1)).cumsum()

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the planes, the cells and the labels of a crop, in the forms that `EncodedBlock` has."""
        random = np.random.default_rng([self._seed, number])
        index, label = divmod(draw_index(self._cumulative_chances, random), len(self._blocks[0].cell_counts))
        block = self._blocks[index]
        rows, columns, _ = block.cells.shape
        anchor = divmod(draw_index(block.cell_counts[label].cumsum(), random), columns)
        corner = np.clip(anchor - random.integers(CROP_CELLS, size=2), 0, (rows - CROP_CELLS, columns - CROP_CELLS))
        crop = Window(int(corner[0]), int(corner[1]), CROP_CELLS, CROP_CELLS)
        pixels = crop.scaled(CELL).slices()
        return block.planes[pixels], block.cells[crop.slices()], block.labels[pixels]
