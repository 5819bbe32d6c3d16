"""Fitting a head to the frozen backbone in closed form, as the first stage of fine-tuning.

Randomly started layers keep their noise when the photos are few, and their first gradients undo the pretraining.
"""

from dataclasses import dataclass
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
_BATCH_SIZE = 16
# DEP's two vectors each carry a constant this many times their usual length, so that their product starts out linear.
_DEP_CONSTANT = 2.0
_UNUSED_SCALE = 0.01  # Shrinks the random weights that the start does not set.
_RELU_MARGIN = 2.0  # In standard deviations. It keeps DeepTEN's ReLU from cutting off half of each component.
_MIN_SCALE = 1e-6  # Guards against division by zero.


@dataclass(frozen=True)
class _LinearFit:
    """A linear classifier: its weight as classes x features, its bias, and its optimism as in `warm_start`."""

    weight: Tensor
    bias: Tensor
    optimism: Tensor

    def logits(self, vectors: Tensor) -> Tensor:
        """Return examples x classes for examples x features."""
        return vectors @ self.weight.T + self.bias


class _Examples:
    """Labelled feature maps, with a random sample of their local descriptors as samples x channels x 1 x 1."""

    def __init__(self, maps: Tensor, labels: np.ndarray, folds: np.ndarray) -> None:
        self.maps = maps
        self.labels = labels
        self.folds = folds
        count, _, height, width = maps.shape
        example, row, column = (torch.randint(size, (_DESCRIPTORS_USED,)) for size in (count, height, width))
        self.descriptors = maps[example, :, row, column].float()[..., None, None]

    def vectors(self, *layers: nn.Module) -> np.ndarray:
        """Return what `layers` make of the maps, as examples x features."""
        net = nn.Sequential(*layers)
        return stack_on_disk(row for batch in self.maps.split(_BATCH_SIZE) for row in net(batch.float()).numpy())

    def fit_classifier(self, vectors: np.ndarray, standardise: bool) -> _LinearFit:
        """Fit a cross-validated linear classifier to `vectors`, which are examples x features."""
        emphasis = None if standardise else np.zeros(vectors.shape[1])
        linear, validation = fit_linear(vectors, self.labels, self.folds, emphasis)
        logits = linear.logits(vectors)
        optimism = np.full(logits.shape, np.nan, np.float32)
        optimism[validation.rows] = logits[validation.rows] - validation.logits
        return _LinearFit(torch.from_numpy(linear.weight), torch.from_numpy(linear.bias), torch.from_numpy(optimism))


@torch.no_grad()
def warm_start(head: Head, classifier: nn.Linear, maps: Tensor, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Set the weights of `head` and `classifier` from labelled feature maps.

    Args:
        head: The pooling head. It is left in evaluation mode.
        classifier: The linear layer after it.
        maps: The backbone's output, as examples x channels x height x width.
        labels: Each example's class number. Every class must occur.
        folds: Each example's validation fold, as in `fit_linear`.

    Returns:
        The optimism, as examples x classes: how far each example's logits exceed those that it got while it was
        held out. It is NaN for an example that never was.
    """
    head.eval()
    if isinstance(head, TeanHead):
        return _start_tean(head, classifier, maps, labels, folds)
    examples = _Examples(maps, labels, folds)
    _start_local_layers(head, examples.descriptors)
    if isinstance(head, DepHead):
        return _start_dep(head, classifier, examples)
    fit = examples.fit_classifier(examples.vectors(head), standardise=False)
    classifier.weight.copy_(fit.weight)
    classifier.bias.copy_(fit.bias)
    return fit.optimism.numpy()


def _start_local_layers(head: Head, descriptors: Tensor) -> None:
    """Fit the layers that see one position at a time, up to the codewords, in their order. This needs no labels."""
    layers = [module for module in head.modules() if module is not head and not list(module.children())]
    for layer in layers:
        if isinstance(layer, nn.Linear):  # It comes after the pooling, so it takes no single descriptors.
            return
        if isinstance(layer, Encoding):
            rows = descriptors.flatten(1)
            centres = kmeans(rows, len(layer.codewords), _KMEANS_PASSES)
            layer.codewords.copy_(torch.lerp(rows.mean(0), centres, _CODEWORD_REACH))
            return
        if isinstance(layer, nn.Conv2d):
            # DEP standardises each channel next, which on unrotated components would whiten the noise.
            _set_principal_components(layer, descriptors, rotate=isinstance(head, DepHead))
        elif isinstance(layer, nn.BatchNorm2d):
            layer.running_var, layer.running_mean = torch.var_mean(descriptors, dim=(0, 2, 3))
            layer.bias.fill_(_RELU_MARGIN if isinstance(head, DeepTenHead) else 0)
        descriptors = layer(descriptors)


def _set_principal_components(convolution: nn.Conv2d, descriptors: Tensor, rotate: bool) -> None:
    """Make a 1 x 1 convolution the PCA of `descriptors`. With `rotate`, the axes turn at random within their span."""
    rows = descriptors.flatten(1)
    count = min(convolution.out_channels, convolution.in_channels)
    eigenvectors = torch.linalg.eigh(torch.cov(rows.T).double()).eigenvectors
    axes = eigenvectors[:, -count:].T.float()
    if rotate:
        axes = nn.init.orthogonal_(torch.empty(count, count)) @ axes
    assert convolution.bias is not None
    convolution.weight[:count] = axes[..., None, None]
    convolution.bias[:count] = -axes @ rows.mean(0)


def _logit_basis(logits: Tensor, max_rank: int) -> Tensor:
    """Return the main directions of `logits` as classes x rank, so that a layer with few outputs can carry them."""
    return torch.linalg.svd(logits.T @ logits).U[:, :max_rank]


def _start_tean(
    head: TeanHead, classifier: nn.Linear, maps: Tensor, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Start TEAN as the mean of DEP on the colour map and a linear classifier on the combined map.

    The result is the optimism, as in `warm_start`.
    """
    colour_maps, combined_maps = maps.chunk(2, dim=1)
    texture_classifier = nn.Linear(head.texture.width, classifier.out_features)
    combined = _Examples(combined_maps, labels, folds)
    texture_optimism = warm_start(head.texture, texture_classifier, colour_maps, labels, folds)

    averaged = combined.vectors(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    fit = combined.fit_classifier(averaged, standardise=True)
    logits = fit.logits(torch.tensor(averaged))
    basis = _logit_basis(logits, head.angular.out_features)
    rank = basis.shape[1]
    spread = logits.std().clamp(min=_MIN_SCALE)
    head.angular.weight.mul_(_UNUSED_SCALE)
    head.angular.weight[:rank] = basis.T @ fit.weight / spread
    head.angular.bias[:rank] = basis.T @ fit.bias / spread

    both_weights = torch.cat([texture_classifier.weight, basis * spread], dim=1)
    classifier.weight.zero_()
    classifier.weight[:, : both_weights.shape[1]] = both_weights / 2
    classifier.bias.copy_(texture_classifier.bias / 2)
    return (texture_optimism + fit.optimism.numpy()) / 2


@dataclass(frozen=True)
class _Branch:
    """One of DEP's two branches, set to put out class scores: a linear classifier's logits in a smaller basis.

    Attributes:
        logits: The classifier's logits, as examples x classes.
        scores: The scores that the branch puts out for them, as examples x rank.
        held_out_scores: The same for the logits that each example got while it was held out.
        to_logits: The matrix that turns scores back into logits, as classes x rank.
    """

    logits: Tensor
    scores: Tensor
    held_out_scores: Tensor
    to_logits: Tensor


def _start_dep(head: DepHead, classifier: nn.Linear, examples: _Examples) -> np.ndarray:
    """Start DEP as the mean of two linear classifiers, one on the encoding and one on the average.

    Each branch puts out a constant and its class scores, so the first row and column of their outer product hold
    those scores, and the joint layer passes them on. Training is then free to use the other products. The result is
    the optimism, as in `warm_start`.
    """
    encoded = functional.normalize(torch.tensor(examples.vectors(head.reduce, head.encoding, nn.Flatten())), dim=1)
    averaged = torch.tensor(examples.vectors(head.reduce, nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    spatial_layer = cast(nn.Linear, head.spatial[0])
    for layer in (head.texture, spatial_layer, head.joint, classifier):
        layer.weight.mul_(_UNUSED_SCALE)
        layer.bias.zero_()

    width = head.texture.out_features
    rank = min(classifier.out_features, width - 1)  # One output of each branch is the constant.
    texture = _start_branch(head.texture, rank, encoded, examples, standardise=False)
    spatial = _start_branch(spatial_layer, rank, averaged, examples, standardise=True)

    # The outer product is flattened by rows. Its first column has the texture scores, and its first row the others.
    score_numbers = torch.arange(rank)
    texture_outputs = score_numbers
    spatial_outputs = score_numbers + width
    head.joint.weight[texture_outputs, (score_numbers + 1) * width] = 1
    head.joint.weight[spatial_outputs, score_numbers + 1] = 1
    classifier.weight[:, texture_outputs] = texture.to_logits
    classifier.weight[:, spatial_outputs] = spatial.to_logits

    # The head normalises its vector, so the classifier is scaled until its logits are as large as they should be.
    wanted_logits = (texture.logits + spatial.logits) / 2
    actual_logits = classifier(torch.tensor(examples.vectors(head)))
    classifier.weight *= wanted_logits.norm() / actual_logits.norm().clamp(min=_MIN_SCALE)

    # That normalisation also raises the fainter scores of a new photo, so the optimism is measured after it.
    trained = head.normalised(torch.cat([texture.scores, spatial.scores], dim=1))
    held_out = head.normalised(torch.cat([texture.held_out_scores, spatial.held_out_scores], dim=1))
    score_weights = classifier.weight[:, torch.cat([texture_outputs, spatial_outputs])]
    return ((trained - held_out) @ score_weights.T).numpy()


def _start_branch(layer: nn.Linear, rank: int, vectors: Tensor, examples: _Examples, standardise: bool) -> _Branch:
    """Make `layer` put out a constant and then `rank` class scores for `vectors`, whose mean length is 1."""
    fit = examples.fit_classifier(vectors.numpy(), standardise)
    logits = fit.logits(vectors)
    basis = _logit_basis(logits, rank)
    length = (logits @ basis).norm(dim=1).mean().clamp(min=_MIN_SCALE)
    layer.bias[0] = _DEP_CONSTANT
    layer.weight[1 : rank + 1] = basis.T @ fit.weight / length
    layer.bias[1 : rank + 1] = basis.T @ fit.bias / length
    return _Branch(
        logits=logits,
        scores=logits @ basis / length,
        held_out_scores=(logits - fit.optimism) @ basis / length,
        to_logits=basis * length,
    )
