"""Fitting the pixel classifier of a scene probe in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matcli.classifiers.grouped_ridge import ALWAYS_TRAINED_ON, GroupedFit, GroupedRidge
from matcli.nets.cell_encoder import CELL
from matcli.progress import track
from matcli.scene.crops import LabelledScene
from matcli.scene.familiarity import choose_prototypes
from matcli.scene.model import SceneModel
from matcli.scene.planes import read_planes
from matcli.scene.probe.blocks import Blocks, CellFeatures, choose_blocks
from matcli.scene.probe.network import SceneProbe
from matcli.scene.probe.pixel_classifier import CASES, FOURIER_FEATURES, PixelClassifier, pixel_cases, pixel_features
from matcli.scene.probe.results import ProbeResults, require_every_class
from matcli.scene.probe.samples import Samples, region_folds, sample_labels
from matcli.tiles import Window
from matcli.training.placement import Placement

_PRETRAINED = "pretrained"  # The name of the group of the cells' features.
_PRETRAINED_START_LEVEL = -1
_MAX_BLOCKS = 600
_BACKGROUND_PIXELS = 16_000  # These random pixels show how common each class is.

_WHITENING_POWER = 0.375  # 0.5 would whiten a group fully, and 0 not at all.
_WHITENING_FLOOR = 0.02  # Added to each variance, as a share of their mean.
_LINEAR_SHARE = 0.5  # The length of a group's linear features beside its Fourier features.
_FOURIER_AMPLITUDE = (2 / FOURIER_FEATURES) ** 0.5


@dataclass(frozen=True)
class _Rows:
    """Pixels with their features. Each field has a row for each pixel.

    Attributes:
        features: Those of `pixel_features`.
        cells: The encoder's features, interpolated between the cells.
        appearances: Those of `Planes.appearance`.
        cases: Those of `pixel_cases`.
        samples: The pixel's index among the labelled samples, or -1 for a random pixel.
    """

    features: Tensor
    cells: Tensor
    appearances: Tensor
    cases: Tensor
    samples: Tensor


@torch.no_grad()
def fit_pixel_classifier(
    probe: SceneProbe, model: SceneModel, scenes: Sequence[LabelledScene], placement: Placement, seed: int
) -> ProbeResults:
    """Fit the probe's head in place, with each group of features weighed by cross-validation over whole regions."""
    head = probe.head
    assert isinstance(head, PixelClassifier)
    random = np.random.default_rng(seed)
    samples = sample_labels(scenes, random)
    rows = _Rows(*map(torch.cat, zip(*_read_rows(probe, model, scenes, samples, placement, random), strict=True)))
    is_labelled = rows.samples >= 0
    samples = samples.take(rows.samples[is_labelled].numpy())
    require_every_class(np.unique(samples.classes), model)
    regions = samples.region_numbers()
    labels = torch.from_numpy(samples.classes)
    folds = torch.from_numpy(region_folds(samples.classes, regions, random))

    generator = torch.Generator().manual_seed(seed)
    head.limits.copy_(torch.stack(rows.features[is_labelled].aminmax(dim=0)))
    features = head.within_limits(rows.features.to(placement.device)).cpu()
    kernels = {}
    for name, group in head.groups.items():
        is_valid = (rows.cases & group.needs) == group.needs
        kernels[name] = _Kernel(features[:, group.columns], is_valid, is_labelled, generator)
    cell_scale = 1 / _root_mean_squared_length(rows.cells[is_labelled] - rows.cells[is_labelled].mean(0))
    groups = {name: kernel.rows for name, kernel in kernels.items()} | {_PRETRAINED: rows.cells * cell_scale}
    ridge = GroupedRidge({name: group[is_labelled] for name, group in groups.items()}, labels, folds, regions.max() + 1)
    background = torch.cat([group[~is_labelled] for group in groups.values()], 1)

    fits = {}
    needs = [group.needs for group in head.groups.values()]
    fullest_case = int(np.bitwise_or.reduce(needs))
    for case in (case for case in range(CASES) if case & fullest_case == case):
        start = {name: group.start_level for name, group in head.groups.items() if group.needs & case == group.needs}
        fits[case] = fit = ridge.fit(start | {_PRETRAINED: _PRETRAINED_START_LEVEL})
        log_priors = estimate_priors(background @ fit.weight + fit.bias).log()
        _store(head, case, kernels, fit._replace(bias=fit.bias + log_priors), cell_scale)

    predicted = torch.stack(
        [fits[case].held_out_logits[row] for row, case in enumerate(rows.cases[is_labelled].tolist())]
    )
    is_held_out = folds != ALWAYS_TRAINED_ON
    appearances = rows.appearances[is_labelled]
    return ProbeResults.of(
        model,
        true_classes=labels[is_held_out].numpy(),
        predicted_classes=predicted[is_held_out].argmax(1).numpy(),
        prototypes=choose_prototypes(appearances[torch.randperm(len(appearances), generator=generator)]),
        feature_weights={name: 2.0**level for name, level in fits[fullest_case].levels.items()},
    )


def _read_rows(
    probe: SceneProbe,
    model: SceneModel,
    scenes: Sequence[LabelledScene],
    samples: Samples,
    placement: Placement,
    random: np.random.Generator,
) -> Iterator[tuple[Tensor, ...]]:
    """Yield the fields of `_Rows` for the samples in each block and for random pixels there, if a view sees them."""
    places = np.column_stack([samples.scenes, np.zeros_like(samples.scenes)])  # Samples x (scene, block).
    for index in np.unique(samples.scenes):
        mine = samples.scenes == index
        places[mine, 1] = Blocks(scenes[index].shape).numbers_at(samples.rows[mine], samples.columns[mine])
    places, place_of_sample = np.unique(places, axis=0, return_inverse=True)
    counts = np.zeros((len(places), len(model.legend)))
    np.add.at(counts, (place_of_sample.ravel(), samples.classes), 1)
    chosen = choose_blocks(counts, _MAX_BLOCKS, random)
    for place in track(chosen, "reading the imagery", len(chosen)):
        views = scenes[places[place, 0]].views
        cells = CellFeatures.of_views(model, probe.encoder, views, placement)
        block = cells.blocks.all[places[place, 1]]
        area = block.scaled(CELL).clipped(views.shape)
        indices = np.flatnonzero(place_of_sample == place)
        extra = random.integers(
            (area.top, area.left), (area.bottom, area.right), (_BACKGROUND_PIXELS // len(chosen), 2)
        )
        pixels = np.concatenate([np.column_stack([samples.rows[indices], samples.columns[indices]]), extra])
        window = area.grown(probe.reach).clipped(views.shape)
        planes = read_planes(model, views, window, placement.device)
        rows, columns = torch.from_numpy(pixels - (window.top, window.left)).T
        is_seen = planes.count[rows, columns].cpu() > 0
        fields = (
            pixel_features(planes)[0][:, rows, columns].T,
            _interpolated(cells.read(block), block, pixels),
            planes.appearance[:, rows, columns].T,
            pixel_cases(planes)[rows, columns],
            torch.from_numpy(np.concatenate([indices, np.full(len(extra), -1)])),
        )
        yield tuple(field.cpu()[is_seen] for field in fields)


def _interpolated(cells: Tensor, block: Window, pixels: np.ndarray) -> Tensor:
    """Return pixels x features at pixels x (row, column) of a scene, from a block's features x rows x columns."""
    area = block.scaled(CELL)
    shares = (pixels + 0.5 - (area.top, area.left)) / area.shape
    places = torch.from_numpy(2 * shares[:, ::-1] - 1).to(cells)
    sampled = functional.grid_sample(cells[None], places[None, None], padding_mode="border", align_corners=False)
    return sampled[0, :, 0].T


def _root_mean_squared_length(rows: Tensor) -> float:
    """Return the typical length of rows x features, or 1 if they are all but 0."""
    length = float(rows.square().sum(1).mean().sqrt())
    return length if length > 1e-4 else 1.0


class _Kernel:
    """A linear and a Gaussian kernel on one group of features, the second in the form of random Fourier features.

    Args:
        features: Pixels x the group's features.
        is_valid: Which pixels have them. The others get the mean of the results.
        is_labelled: The pixels on which the features are whitened.
        generator: The source of the random frequencies.

    Attributes:
        rows: The results, as pixels x (features + FOURIER_FEATURES).
    """

    def __init__(self, features: Tensor, is_valid: Tensor, is_labelled: Tensor, generator: torch.Generator) -> None:
        is_known = is_valid & is_labelled if (is_valid & is_labelled).any() else is_labelled
        self.mean = features[is_known].mean(0)
        centred = features[is_known] - self.mean
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
        floor = _WHITENING_FLOOR * variances.mean() + 1e-6
        whitening = directions / (variances.clamp(min=0) + floor) ** _WHITENING_POWER
        whitening /= _root_mean_squared_length(centred @ whitening)
        self.linear = _LINEAR_SHARE * whitening
        self.frequencies = whitening @ torch.randn(len(whitening), FOURIER_FEATURES, generator=generator)
        self.phases = 2 * torch.pi * torch.rand(FOURIER_FEATURES, generator=generator) - self.mean @ self.frequencies
        waves = _FOURIER_AMPLITUDE * (features @ self.frequencies + self.phases).cos()
        rows = torch.cat([features @ self.linear, waves], 1)
        self.rows = torch.where(is_valid[:, None], rows, rows[is_known].mean(0))


def estimate_priors(logits: Tensor) -> Tensor:
    """Return each class's share of some random pixels, from their pixels x classes logits for equally common classes.

    People draw about as much of each class, so without these priors a rare class would be mapped far too widely. This
    is one step of expectation-maximisation. It nearly converges if the classifier is sure, and stays near equal shares
    if it is not; further steps would then hand the whole scene to one class.
    """
    return (logits.softmax(1).sum(0) + 1) / sum(logits.shape)


def _store(head: PixelClassifier, case: int, kernels: dict[str, _Kernel], fit: GroupedFit, cell_scale: float) -> None:
    """Put a fit on the kernels' rows into the head, as weights on the features themselves."""
    feature_count = len(head.frequencies)
    weight = torch.zeros(head.weight.shape[1:])
    frequencies = torch.zeros(head.frequencies.shape)
    *by_group, for_cells = fit.weight.split(
        [*(kernel.rows.shape[1] for kernel in kernels.values()), len(head.cell_weight[0])]
    )
    for index, (name, kernel) in enumerate(kernels.items()):
        columns = head.groups[name].columns
        waves = slice(index * FOURIER_FEATURES, (index + 1) * FOURIER_FEATURES)
        for_linear, for_waves = by_group[index].split([len(columns), FOURIER_FEATURES])
        weight[columns] += kernel.linear @ for_linear
        weight[feature_count:][waves] = _FOURIER_AMPLITUDE * for_waves
        frequencies[columns, waves] = kernel.frequencies
    head.frequencies.copy_(frequencies)
    head.phases.copy_(torch.cat([kernel.phases for kernel in kernels.values()]))
    head.weight[case] = weight
    head.cell_weight[case] = cell_scale * for_cells
    head.bias[case] = fit.bias
