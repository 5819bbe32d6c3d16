"""Segmenters, which give class scores for each pixel of a view: AngLNet (thesis 4.3.2) and its baselines."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.errors import InputError
from matcli.nets.context import ContextEncoding, PyramidPooling
from matcli.nets.layers import DEEP_STRIDE, conv_block, upsample

if TYPE_CHECKING:
    from matcli.nets.trunks import Trunk

# Numbers of channels.
_CLASSIFIER_WIDTH = 128
_HISTOGRAM_WIDTH = 64
_STACK_WIDTHS = (256, 128, 64)
_PIXEL_NET_WIDTH = 96


class Scores(NamedTuple):
    """The logits that a segmenter returns.

    Attributes:
        fine: The prediction, as batch x classes x (height / stride) x (width / stride).
        coarse: Any number of further predictions in that form, each at any stride. They only add to the loss.
        present: Whether each class occurs in each image, as batch x classes. It only adds to the loss.
    """

    fine: Tensor
    coarse: list[Tensor]
    present: Tensor | None = None


class Segmenter(nn.Module):
    """The base class of the networks that give class scores for each pixel, on a pretrained trunk.

    To add a scene architecture, write a subclass and a builder like those in `matcli.scene.segmenters`, and name the
    builder in `matcli.architectures`, in a row that has `backbones`. A subclass keeps to this contract:

    - Its constructor takes whatever the builder gives it, and passes the `Trunk` on to this constructor.
    - It implements `forward`, as described there.
    - It sets `context_reach` if it looks further than a convolutional backbone does.
    - All that it learns is in its state dict, since a model is loaded by calling the builder again.

    Training (`matcli.scene.training_loop`) calls it in train mode, on square crops whose side is a multiple of 32.
    `trunk.net` learns at `--lr`, and every other parameter ten times as fast. The loss is the cross-entropy of `fine`,
    plus `--coarse-weight` times the loss of each `coarse` map and of `present`.

    Mapping (`matcli.scene.mapping`) calls it in eval mode, on one view of one tile, and reads only `fine`. It assumes:

    - The network takes any height and width that are multiples of 64, from 64 x 64 up.
    - `fine` covers the whole input, at one stride that divides 64.
    - A pixel's scores depend only on the input within 192 + `context_reach` pixels. Pooling over the whole input
      would leave seams between tiles; `matcli.nets.context` shows how to avoid that.
    - The network can be deep-copied, to fold its batch norms, and runs under bf16 autocast with bf16 images.

    Attributes:
        trunk: The pretrained feature extractor.
        context_reach: How many pixels it looks beyond what its trunk sees. Mapping widens each tile by this.
    """

    context_reach = 0

    def __init__(self, trunk: Trunk) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, images: Tensor, histograms: Sequence[Tensor] = (), views: int = 1) -> Scores:
        """Return the class scores of each image. Callers pass the arguments by position, and mapping omits `views`.

        Args:
            images: Standardised views, as batch x bands x height x width, with 0 for nodata.
            histograms: The angular histograms, as batch x bins x (height / stride) x (width / stride) for each of
                `SegmenterSpec.histogram_strides`. It is empty if the model takes none. Its batch has one entry for
                each crop, which that crop's views share.
            views: How many consecutive images show the same crop. It is the architecture's `training_views` in
                training, and otherwise 1.
        """
        raise NotImplementedError


def _classifier(channels: int, classes: int) -> nn.Sequential:
    """Return the layers that turn a feature map into class scores of the same height and width."""
    return nn.Sequential(
        conv_block(channels, _CLASSIFIER_WIDTH, 3), nn.Dropout(0.1), nn.Conv2d(_CLASSIFIER_WIDTH, classes, 1)
    )


class Fcn(Segmenter):
    """The fully convolutional network (FCN), and the baselines that extend it.

    Args:
        trunk: The pretrained feature extractor.
        classes: The number of classes.
        context: `pyramid` makes it PSPNet (Pyramid Scene Parsing Network), and `encoding` makes it EncNet (Context
            Encoding Network).
        context_side: The side, in pixels, of the square over which the context is gathered.
    """

    def __init__(self, trunk: Trunk, classes: int, context: str | None = None, context_side: int = 0) -> None:
        super().__init__(trunk)
        self.context_reach = context_side // 2
        window = context_side // DEEP_STRIDE
        self.pyramid = PyramidPooling(trunk.width, window) if context == "pyramid" else None
        self.encoder = ContextEncoding(trunk.width, classes, window) if context == "encoding" else None
        self.auxiliary = _classifier(trunk.middle_width, classes) if self.pyramid else None
        self.classifier = _classifier(self.pyramid.width if self.pyramid else trunk.width, classes)

    def forward(self, images: Tensor, histograms: Sequence[Tensor] = (), views: int = 1) -> Scores:
        """Turn batch x bands x height x width into scores of batch x classes x (height / 8) x (width / 8).

        With several `views` of each crop it is MVCNet, which learns to agree across views: the maximum of the views'
        features is scored as well, as a `coarse` map.
        """
        _, middle, deep = self.trunk(images)
        present = None
        if self.pyramid:
            deep = self.pyramid(deep)
        if self.encoder:
            deep, present = self.encoder(deep)
        coarse = [self.auxiliary(middle)] if self.auxiliary and self.training else []
        if views == 1:
            return Scores(self.classifier(deep), coarse, present)
        features = self.classifier[:-1](deep)
        last_layer = self.classifier[-1]
        pooled = features.unflatten(0, (-1, views)).amax(1)
        return Scores(last_layer(features), [last_layer(pooled).repeat_interleave(views, 0)])


class _RefinementStack(nn.Module):
    """One stack of AngLNet, which joins feature maps with the histograms and refines them in a residual block.

    Its layer `scores` turns the result into class scores.
    """

    def __init__(self, channels: int, bins: int, width: int, classes: int) -> None:
        super().__init__()
        self.projection: nn.Module | None = None
        if bins:
            self.projection = nn.Sequential(
                nn.BatchNorm2d(bins), conv_block(bins, _HISTOGRAM_WIDTH), conv_block(_HISTOGRAM_WIDTH, _HISTOGRAM_WIDTH)
            )
            channels += _HISTOGRAM_WIDTH
        self.reduce = conv_block(channels, width)
        # The second block has no ReLU, which comes after the sum.
        self.residual = nn.Sequential(conv_block(width, width, 3), conv_block(width, width, 3)[:-1])
        self.scores = nn.Conv2d(width, classes, 1)
        # With no gain in its last batch norm, the residual block starts as the identity.
        nn.init.zeros_(self.residual[1][1].weight)  # type: ignore[index]

    def forward(self, maps: list[Tensor], histogram: Tensor | None) -> Tensor:
        """Turn feature maps and batch x bins histograms, all of one height and width, into one feature map."""
        if self.projection and histogram is not None:
            maps = [*maps, self.projection(histogram.sqrt())]  # The root lets a rare glint count.
        joined = self.reduce(torch.cat(maps, dim=1))
        return functional.relu(joined + self.residual(joined), inplace=True)


class AnglNet(Segmenter):
    """AngLNet (Angular Luminance Network), which joins a view's features with histograms of all the views.

    Args:
        trunk: The pretrained feature extractor.
        classes: The number of classes.
        bins: The length of a histogram, or 0 to use none.
        stacks: The number of refinement stacks. The first has a stride of 8, and each further one halves it.
        residual: Whether each stack adds to the scores of the one before it.
    """

    def __init__(self, trunk: Trunk, classes: int, bins: int, stacks: int, residual: bool) -> None:
        super().__init__(trunk)
        self.residual = residual
        self.strides = [DEEP_STRIDE // 2**level for level in range(stacks)]
        if self.strides[-1] not in trunk.shallow_widths:
            raise InputError(f"the backbone has no map at a stride of {self.strides[-1]}; use fewer --stacks")
        widths = (trunk.width, *_STACK_WIDTHS)
        self.stacks = nn.ModuleList(
            _RefinementStack(widths[level] + trunk.shallow_widths[stride], bins, widths[level + 1], classes)
            for level, stride in enumerate(self.strides)
        )

    def forward(self, images: Tensor, histograms: Sequence[Tensor] = (), views: int = 1) -> Scores:
        """Turn batch x bands x height x width into scores of batch x classes x (height / stride) x (width / stride).

        The last stack's scores are `fine`, and those of the others are `coarse`.
        """
        shallow, _, features = self.trunk(images)
        scores: list[Tensor] = []
        for level, (stack, stride) in enumerate(zip(self.stacks, self.strides, strict=True)):
            if level > 0:
                features = upsample(features, 2)
            features = stack([features, shallow[stride]], histograms[level] if histograms else None)
            stack_scores = stack.scores(features).float()  # type: ignore[operator]
            if level > 0 and self.residual:
                stack_scores = stack_scores + upsample(scores[-1], 2)
            scores.append(stack_scores)
        return Scores(scores[-1], scores[:-1])


def pixel_net(features: int, classes: int) -> nn.Module:
    """Return a multilayer perceptron from pixels x features (spectra across the views) to pixels x classes logits."""
    return nn.Sequential(
        nn.Linear(features, _PIXEL_NET_WIDTH),
        nn.BatchNorm1d(_PIXEL_NET_WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(_PIXEL_NET_WIDTH, _PIXEL_NET_WIDTH),
        nn.BatchNorm1d(_PIXEL_NET_WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(_PIXEL_NET_WIDTH, classes),
    )
