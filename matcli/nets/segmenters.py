"""AngLNet (thesis 4.3.2) and its baselines. Each takes standardised views to class scores at a reduced size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.errors import InputError
from matcli.nets.context import ContextEncoding, PyramidPooling
from matcli.nets.layers import DEEP_STRIDE, conv_block, enlarged

if TYPE_CHECKING:
    from matcli.nets.trunks import Trunk

_HEAD_WIDTH = 128
_PROJECTED_WIDTH = 64
_STACK_WIDTHS = (256, 128, 64)
_PIXEL_WIDTH = 96


class Scores(NamedTuple):
    """`fine` is the prediction. The others are only for the loss: `coarse` maps, and which classes are `present`."""

    fine: Tensor
    coarse: list[Tensor]
    present: Tensor | None = None


def _classifier(channels: int, classes: int) -> nn.Sequential:
    return nn.Sequential(conv_block(channels, _HEAD_WIDTH, 3), nn.Dropout(0.1), nn.Conv2d(_HEAD_WIDTH, classes, 1))


class Segmenter(nn.Module):
    """A network on a pretrained `trunk` that gives class scores for each pixel.

    Its `forward` takes standardised views as batch x bands x height x width, the maps of the angular histograms if
    the model has any, and how many consecutive views in the batch show the same crop. It returns `Scores`.
    """

    context_reach = 0  # How many pixels it looks beyond what its trunk sees. Mapping widens each tile by this.

    def __init__(self, trunk: "Trunk") -> None:
        super().__init__()
        self.trunk = trunk


class Fcn(Segmenter):
    """The fully convolutional baseline. The `context` `pyramid` makes it PSPNet, and `encoding` makes it EncNet.

    The context is gathered over a square whose side is `context_side` pixels.
    """

    def __init__(self, trunk: "Trunk", classes: int, context: str | None = None, context_side: int = 0) -> None:
        super().__init__(trunk)
        self.context_reach = context_side // 2
        window = context_side // DEEP_STRIDE
        self.pyramid = PyramidPooling(trunk.width, window) if context == "pyramid" else None
        self.encoder = ContextEncoding(trunk.width, classes, window) if context == "encoding" else None
        self.auxiliary = _classifier(trunk.middle_width, classes) if self.pyramid else None
        self.classifier = _classifier(self.pyramid.width if self.pyramid else trunk.width, classes)

    def forward(self, images: Tensor, histograms: Sequence[Tensor] = (), views: int = 1) -> Scores:
        """With several `views` of each crop in a row, this is MVCNet: their pooled features are scored as well."""
        _, middle, deep = self.trunk(images)
        coarse, present = [], None
        if self.pyramid:
            deep = self.pyramid(deep)
        if self.encoder:
            deep, present = self.encoder(deep)
        if self.auxiliary and self.training:
            coarse.append(self.auxiliary(middle))
        if views == 1:
            return Scores(self.classifier(deep), coarse, present)
        features, last = self.classifier[:-1](deep), self.classifier[-1]
        pooled = features.unflatten(0, (-1, views)).amax(1)
        return Scores(last(features), [last(pooled).repeat_interleave(views, 0)])


class _Stack(nn.Module):
    """Group features, through a residual block, to a material feature map and class scores."""

    def __init__(self, channels: int, bins: int, width: int, classes: int) -> None:
        super().__init__()
        layers = (nn.BatchNorm2d(bins), conv_block(bins, _PROJECTED_WIDTH)) if bins else ()
        self.projection = nn.Sequential(*layers, conv_block(_PROJECTED_WIDTH, _PROJECTED_WIDTH)) if bins else None
        self.reduce = conv_block(channels + _PROJECTED_WIDTH * bool(bins), width)
        self.residual = nn.Sequential(conv_block(width, width, 3), conv_block(width, width, 3)[:-1])
        self.scores = nn.Conv2d(width, classes, 1)
        nn.init.zeros_(self.residual[1][1].weight)  # type: ignore[index]

    def forward(self, maps: list[Tensor], histogram: Tensor | None) -> Tensor:
        if self.projection and histogram is not None:
            maps = [*maps, self.projection(histogram.sqrt())]  # The root lets a rare glint count.
        group = self.reduce(torch.cat(maps, dim=1))
        return functional.relu(group + self.residual(group), inplace=True)


class AnglNet(Segmenter):
    """Each stack doubles the resolution. With `residual` it adds to the scores before it; no `bins`, no histograms."""

    def __init__(self, trunk: "Trunk", classes: int, bins: int, stacks: int, residual: bool) -> None:
        super().__init__(trunk)
        self.residual = residual
        self.strides = [DEEP_STRIDE >> level for level in range(stacks)]
        if self.strides[-1] not in trunk.shallow_widths:
            raise InputError(f"the backbone has no map at a stride of {self.strides[-1]}; use fewer --stacks")
        widths = (trunk.width, *_STACK_WIDTHS)
        self.stacks = nn.ModuleList(
            _Stack(widths[level] + trunk.shallow_widths[stride], bins, widths[level + 1], classes)
            for level, stride in enumerate(self.strides)
        )

    def forward(self, images: Tensor, histograms: Sequence[Tensor] = (), views: int = 1) -> Scores:
        shallow, _, features = self.trunk(images)
        scores: list[Tensor] = []
        for level, (stack, stride) in enumerate(zip(self.stacks, self.strides, strict=True)):
            maps = [enlarged(features, 2 if level else 1), shallow[stride]]
            features = stack(maps, histograms[level] if histograms else None)
            own = stack.scores(features).float()  # type: ignore[operator]
            scores.append(own + enlarged(scores[-1], 2) if scores and self.residual else own)
        return Scores(scores[-1], scores[:-1])


def pixel_net(features: int, classes: int) -> nn.Module:
    """From one pixel's spectra across the views to its class scores."""
    return nn.Sequential(
        *(nn.Linear(features, _PIXEL_WIDTH), nn.BatchNorm1d(_PIXEL_WIDTH), nn.ReLU(inplace=True)),
        *(nn.Linear(_PIXEL_WIDTH, _PIXEL_WIDTH), nn.BatchNorm1d(_PIXEL_WIDTH), nn.ReLU(inplace=True)),
        nn.Linear(_PIXEL_WIDTH, classes),
    )
