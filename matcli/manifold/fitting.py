"""Fitting the texture manifold: principal components, a layout, and the network that reproduces it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice, pairwise
from typing import cast

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_linear_bn_eval

from matcli.classifiers.class_order import similar_classes_order
from matcli.classifiers.neighbour_index import NeighbourIndex
from matcli.errors import InputError
from matcli.io.checkpoints import Checkpoint
from matcli.manifold import tsne
from matcli.manifold.model import Manifold, Projection
from matcli.training.loop import Schedule, fit
from matcli.training.placement import Placement

_WIDTHS = (128, 500, 500, 2000)
_MAX_PCA_VALUES = 40_000_000
_KNOWN = 3000
_USUAL = 99  # The percentile of the distances between samples, beyond which a vector is new.
_BATCH = 256
_PARAMETRIC_BATCH = 1000
_RATE = 1e-2
_EPOCHS = 10  # Of the log; the length is in steps.


def fit_manifold(
    vectors: np.ndarray,
    emphasis: np.ndarray | None,
    labels: np.ndarray,
    classes: Sequence[str],
    samples: np.ndarray,
    method: str,
    perplexity: float,
    placement: Placement,
    seed: int,
) -> Manifold:
    """`labels` number the `classes`, and are -1 where there is none; `samples` number the surfaces."""
    shuffled = np.random.default_rng(seed).permutation(len(vectors))
    projection = _principal_components(vectors[np.sort(shuffled[: _MAX_PCA_VALUES // vectors.shape[1] + 2])], emphasis)
    projected, labels, samples = projection(vectors)[shuffled], labels[shuffled], samples[shuffled]
    torch.manual_seed(seed)
    layers = _trained_layers(projected[:, :-1], method, perplexity, placement, seed)
    # The first of each class, and then any; the unlabelled come last, as a class without a name.
    known = np.union1d(np.unique(labels, return_index=True)[1], np.arange(min(len(labels), _KNOWN)))
    groups = labels[known] % (len(classes) + 1)
    known, starts = known[np.argsort(groups, kind="stable")], np.searchsorted(np.sort(groups), np.unique(groups))
    distance = _usual_distance(projected[known], samples[known])
    manifold = Manifold(projection, layers, projected[known], starts, distance, list(classes), [], None)
    centres = [np.median(part, axis=0) for part in np.split(manifold.positions(manifold.known), starts[1:])]
    return replace(manifold, order=[classes[number] for number in _path_through(centres[: len(classes)])])


def _principal_components(rows: np.ndarray, emphasis: np.ndarray | None) -> Projection:
    """Features are standardised and weighted only if their encoder asks for it."""
    mean = rows.mean(0, dtype=np.float64)
    rows = (rows - mean).astype(np.float32)
    spread = rows.std(0)
    if not spread.any():
        raise InputError("all the features are the same, so there is nothing to lay out; check the photos")
    is_weighted = emphasis is not None and emphasis.any()
    scale = emphasis / (spread + 1e-4 * spread.mean()) if is_weighted else np.ones_like(spread)
    scale = scale * np.float32(_WIDTHS[0] ** 0.5 / np.linalg.norm(spread * scale))
    axes = randomized_svd(rows * scale, min(_WIDTHS[0], *rows.shape), n_iter=3, random_state=0)[2]
    return Projection(mean.astype(np.float32), scale.astype(np.float32), np.ascontiguousarray(axes.T))


def _trained_layers(
    points: np.ndarray, method: str, perplexity: float, placement: Placement, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The network of thesis 3.5.1, with its batch norms folded in."""
    blocks = [
        nn.Sequential(nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(inplace=True))
        for before, after in pairwise((points.shape[1], *_WIDTHS[1:]))
    ]
    last, inputs = nn.Linear(_WIDTHS[-1], 2), torch.from_numpy(np.ascontiguousarray(points)).to(placement.device)
    net = nn.Sequential(*blocks, last).to(placement.device)
    last.weight.data.mul_(0.1)
    if method == "tsne":
        layout = tsne.tsne_layout(points, perplexity, seed)
        targets = torch.from_numpy((layout - layout.mean(0)) / layout.std()).to(placement.device)
        steps, plan = min(300 + len(points) // 8, 7500), _batches(len(points), seed)

        def loss_of(batch: Tensor) -> Tensor:  # Nearly the distance itself, so that a point goes to one cluster.
            return ((net(inputs[batch]).float() - targets[batch]).square().sum(1) + 1e-4).sqrt().mean()
    else:
        parts = torch.arange(len(points))[: tsne.LANDMARKS].tensor_split(
            -(-min(len(points), tsne.LANDMARKS) // _PARAMETRIC_BATCH)
        )
        wanted = {
            int(part[0]): torch.tensor(tsne.affinities(points[part.numpy(), : tsne.COMPONENTS], perplexity).P.toarray())
            .float()
            .to(placement.device)
            for part in parts
        }
        steps, plan = 300, (part for _ in count() for part in parts)

        def loss_of(batch: Tensor) -> Tensor:
            with torch.autocast(placement.device.type, enabled=False):
                return _divergence(wanted[int(batch[0])], 10 * net(inputs[batch]))

    schedule = Schedule("cosine", _EPOCHS, steps // _EPOCHS, "adamw")
    groups = [(nn.ModuleList(blocks), _RATE), (last, _RATE / 8)]
    fit(
        net,
        groups,
        islice(plan, schedule.steps),
        iter,
        loss_of,
        schedule,
        placement,
        Checkpoint(),
        "learning the layout",
    )
    net.eval().cpu()
    folded = [*(fuse_linear_bn_eval(cast(nn.Linear, one[0]), cast(nn.BatchNorm1d, one[1])) for one in blocks), last]
    return [(layer.weight.detach().T.contiguous().numpy(), layer.bias.detach().numpy()) for layer in folded]


def _batches(points: int, seed: int) -> Iterator[Tensor]:
    random = torch.Generator().manual_seed(seed)
    passes = (torch.randperm(points, generator=random).tensor_split(max(points // _BATCH, 1)) for _ in count())
    return chain.from_iterable(passes)


def _divergence(wanted: Tensor, positions: Tensor) -> Tensor:
    """t-SNE's loss on one batch, less its constant."""
    lengths = positions.square().sum(1)
    spread = 1 + functional.relu(lengths[:, None] + lengths - 2 * positions @ positions.T)
    return (wanted * spread.log()).sum() + (spread.reciprocal().sum() - len(spread)).log()


def _usual_distance(known: np.ndarray, samples: np.ndarray) -> float:
    """Photos of one surface are closer than a new surface of a known class would be, so they do not count."""
    squares = NeighbourIndex(known).squared_distances(known)
    is_same = samples[:, None] == samples
    squares[np.eye(len(known), dtype=bool) if is_same.all() else is_same] = np.inf
    return max(float(np.sqrt(np.percentile(squares.min(1), _USUAL))), 1e-2)


def _path_through(centres: Sequence[np.ndarray]) -> list[int]:
    """The order that keeps neighbours on the manifold together."""
    if len(centres) < 3:
        return list(range(len(centres)))
    points = np.array(centres)
    return similar_classes_order(1 / (1 + NeighbourIndex(points).squared_distances(points)))
