"""The losses of scene models. Labels are batch x height x width class numbers, and a label of -1 carries no loss."""

import torch
from torch import Tensor
from torch.nn import functional


def pixel_loss(
    scores: Tensor, labels: Tensor, weights: Tensor, dice_weight: float = 0, start: Tensor | None = None
) -> Tensor:
    """Return the mean cross-entropy over the labelled pixels, with a weight for each class, or 0 if there are none.

    `scores` are logits as batch x classes x rows x columns. They are upsampled to the size of the labels, and added
    to the logits `start`, which have that size. The Dice loss is added with `dice_weight`.
    """
    upsampled = scores.float().contiguous()
    if upsampled.shape[2:] != labels.shape[1:]:
        upsampled = functional.interpolate(upsampled, labels.shape[1:], mode="bilinear")
    if start is not None:
        upsampled = upsampled + start
    total = functional.cross_entropy(upsampled, labels, weights, ignore_index=-1, reduction="sum")
    loss = total / weights[labels[labels >= 0]].sum().clamp(min=1)
    return loss + dice_weight * dice_loss(upsampled, labels) if dice_weight else loss


def dice_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return 1 less the soft Dice coefficient, averaged over the classes in the batch, so that small ones count fully.

    `scores` are logits as batch x classes x height x width.
    """
    class_count = scores.shape[1]
    probabilities = scores.softmax(1) * (labels >= 0)[:, None]
    bins = labels.flatten() + 1  # The first bin takes the label -1.
    of_true_class = probabilities.gather(1, labels.clamp(min=0)[:, None]).flatten()
    overlaps = scores.new_zeros(1 + class_count).index_add(0, bins, of_true_class)[1:]
    areas = torch.bincount(bins, minlength=1 + class_count)[1:]
    losses = 1 - 2 * overlaps / (probabilities.sum((0, 2, 3)) + areas + 1)
    return (losses * (areas > 0)).sum() / areas.count_nonzero().clamp(min=1)


def presence_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the binary cross-entropy of batch x classes logits for whether each class occurs in an image's labels."""
    batch, classes = logits.shape
    is_present = torch.zeros(batch, 1 + classes, device=logits.device)  # The first column takes the label -1.
    is_present.scatter_(1, labels.flatten(1) + 1, 1)
    return functional.binary_cross_entropy_with_logits(logits, is_present[:, 1:])
