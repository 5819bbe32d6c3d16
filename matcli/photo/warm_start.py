"""Fitting a head to the frozen backbone in closed form, as the first stage of fine-tuning.

Randomly started layers keep their noise when the photos are few, and their first gradients undo the pretraining.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.classifiers.linear import fit_linear
from matcli.coding.kmeans import kmeans
from matcli.io.arrays import stack_on_disk
from matcli.nets.encoding import Encoding
from matcli.nets.heads import DeepTenHead, DepHead, Head, TeanHead

_DESCRIPTORS_USED = 8000
_KMEANS_PASSES = 10
# Codewords start this share of the way from the mean descriptor to the k-means centres. Residuals to the centres
# themselves sum to zero, so a held-out sample would look like the opposite of its class and mislead cross-validation.
_CODEWORD_REACH = 0.25
_CHUNK = 16
# DEP's two vectors each carry a constant this many times their usual length, so that their product starts out linear.
_CONSTANT = 2.0
_UNUSED_SCALE = 0.01


class _Examples:
    def __init__(self, maps: Tensor, labels: np.ndarray, folds: np.ndarray) -> None:
        self.maps, self.labels, self.folds = maps, labels, folds
        count, _, height, width = maps.shape
        photo, row, column = (torch.randint(size, (_DESCRIPTORS_USED,)) for size in (count, height, width))
        self.descriptors = maps[photo, :, row, column].float()[..., None, None]

    def vectors(self, *layers: nn.Module) -> np.ndarray:
        net = nn.Sequential(*layers)
        return stack_on_disk(row for chunk in self.maps.split(_CHUNK) for row in net(chunk.float()).numpy())

    def classifier(self, vectors: np.ndarray, standardise: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weight and the bias of a linear classifier, and its optimism as in `warm_start`."""
        emphasis = None if standardise else np.zeros(vectors.shape[1])
        linear, validation = fit_linear(vectors, self.labels, self.folds, emphasis)
        assert validation.rows is not None and validation.logits is not None
        optimism = np.full((len(vectors), len(linear.bias)), np.nan, np.float32)
        optimism[validation.rows] = (vectors @ linear.weight.T + linear.bias)[validation.rows] - validation.logits
        return torch.from_numpy(linear.weight), torch.from_numpy(linear.bias), torch.from_numpy(optimism)


@torch.no_grad()
def warm_start(head: Head, classifier: nn.Linear, maps: Tensor, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Set `head` and `classifier` from feature `maps` of every class. `folds` are as in `fit_linear`.

    Returns the optimism, as examples x classes: how far each example's logits exceed those that it got while it was
    held out. It is NaN for an example that never was.
    """
    head.eval()
    if isinstance(head, TeanHead):
        return _start_tean(head, classifier, maps, labels, folds)
    examples = _Examples(maps, labels, folds)
    local = examples.descriptors
    for layer in [module for module in head.modules() if module is not head and not list(module.children())]:
        if isinstance(layer, nn.Conv2d):
            _principal_components(layer, local, mixed=isinstance(head, DepHead))
        elif isinstance(layer, nn.BatchNorm2d):
            layer.running_var, layer.running_mean = torch.var_mean(local, dim=(0, 2, 3))
            layer.bias.fill_(2.0 if isinstance(head, DeepTenHead) else 0)  # Keeps its ReLU from halving each component.
        elif isinstance(layer, Encoding):
            rows = local.flatten(1)
            centres = kmeans(rows, len(layer.codewords), _KMEANS_PASSES)
            layer.codewords.copy_(torch.lerp(rows.mean(0), centres, _CODEWORD_REACH))
            break
        local = layer(local)
    if isinstance(head, DepHead):
        return _start_dep(head, classifier, examples)
    weight, bias, optimism = examples.classifier(examples.vectors(head), standardise=False)
    classifier.weight.copy_(weight)
    classifier.bias.copy_(bias)
    return optimism.numpy()


def _start_tean(
    head: TeanHead, classifier: nn.Linear, maps: Tensor, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Start as the mean of DEP and a linear classifier on the combined map."""
    colour, combined = maps.chunk(2, dim=1)
    of_texture, examples = nn.Linear(head.texture.width, classifier.out_features), _Examples(combined, labels, folds)
    texture_optimism = warm_start(head.texture, of_texture, colour, labels, folds)
    averaged = examples.vectors(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    weight, bias, optimism = examples.classifier(averaged, standardise=True)
    logits = torch.tensor(averaged) @ weight.T + bias
    basis = torch.linalg.svd(logits.T @ logits).U[:, : head.angular.out_features]
    rank, spread = basis.shape[1], logits.std().clamp(min=1e-6)
    head.angular.weight.mul_(_UNUSED_SCALE)
    head.angular.weight[:rank], head.angular.bias[:rank] = basis.T @ weight / spread, basis.T @ bias / spread
    classifier.weight.zero_()
    classifier.weight[:, : head.texture.width + rank] = torch.cat([of_texture.weight, basis * spread], dim=1) / 2
    classifier.bias.copy_(of_texture.bias / 2)
    return (texture_optimism + optimism.numpy()) / 2


def _principal_components(convolution: nn.Conv2d, local: Tensor, mixed: bool) -> None:
    """If `mixed`, turned at random within their span: DEP standardises each channel, which would whiten the noise."""
    rows = local.flatten(1)
    count = min(convolution.out_channels, convolution.in_channels)
    axes = torch.linalg.eigh(torch.cov(rows.T).double()).eigenvectors[:, -count:].T.float()
    axes = nn.init.orthogonal_(torch.empty(count, count)) @ axes if mixed else axes
    assert convolution.bias is not None
    convolution.weight[:count] = axes[..., None, None]
    convolution.bias[:count] = -axes @ rows.mean(0)


def _start_dep(head: DepHead, classifier: nn.Linear, examples: _Examples) -> np.ndarray:
    """Start DEP as the mean of two linear classifiers, one on the encoding and one on the average.

    Each branch puts out a constant and its class scores, so the first row and column of their outer product hold
    those scores, and the joint layer passes them on. Training is then free to use the other products. Returns the
    optimism.
    """
    encoded = functional.normalize(torch.tensor(examples.vectors(head.reduce, head.encoding, nn.Flatten())), dim=1)
    averaged = torch.tensor(examples.vectors(head.reduce, nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    width = head.texture.out_features
    rank = min(classifier.out_features, width - 1)
    spatial = cast(nn.Linear, head.spatial[0])
    for layer in (head.texture, spatial, head.joint, classifier):
        layer.weight.mul_(_UNUSED_SCALE)
        layer.bias.zero_()
    logits, passed_on, passed_on_held_out = [], [], []
    carried = torch.arange(1, rank + 1)
    branches = ((head.texture, encoded, carried * width), (spatial, averaged, carried))
    for number, (layer, vectors, products) in enumerate(branches):
        weight, bias, optimism = examples.classifier(vectors.numpy(), standardise=vectors is averaged)
        logits.append(vectors @ weight.T + bias)
        basis = torch.linalg.svd(logits[-1].T @ logits[-1]).U[:, :rank]
        length = (logits[-1] @ basis).norm(dim=1).mean().clamp(min=1e-6)
        layer.weight[carried], layer.bias[carried] = basis.T @ weight / length, basis.T @ bias / length
        layer.bias[0] = _CONSTANT
        passed_on.append(logits[-1] @ basis / length)
        passed_on_held_out.append((logits[-1] - optimism) @ basis / length)
        outputs = torch.arange(rank) + number * width
        head.joint.weight[outputs, products] = 1
        classifier.weight[:, outputs] = basis * length
    started = classifier(torch.tensor(examples.vectors(head)))
    classifier.weight *= ((logits[0] + logits[1]) / 2).norm() / started.norm().clamp(min=1e-6)
    # The head scales what the branches pass on to a fixed length, which raises the fainter scores of a new photo.
    columns = torch.cat([carried - 1, carried - 1 + width])
    learned, held_out = (head.lengthened(torch.cat(parts, dim=1)) for parts in (passed_on, passed_on_held_out))
    return ((learned - held_out) @ classifier.weight[:, columns].T).numpy()
