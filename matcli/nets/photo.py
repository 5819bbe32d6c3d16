"""Whole photo encoders: batch x height x width x RGB on 0..1 in, one vector a photo out.

A second stream adds three channels, and several views add an axis after the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.backbones import Backbone
from matcli.nets.streams import TwoStreams, ViewPool

# The texture statistics count for less than what the backbone was trained to put out.
_TEXTURE_WEIGHT = 0.3
_SECOND_WEIGHT = 0.5
_PHOTO_SPREAD = 0.225  # The deviation of the photos that backbones are trained on.


class PhotoNet(nn.Module):
    """A backbone and a head that pools its last feature map."""

    def __init__(self, backbone: Backbone | TwoStreams, head: nn.Module, pool: ViewPool | None = None) -> None:
        super().__init__()
        self.backbone, self.head, self.pool = backbone, head, pool

    def forward(self, pictures: Tensor) -> Tensor:
        maps = self.backbone(pictures.flatten(0, -4).permute(0, 3, 1, 2))
        return self.head(self.pool(maps) if self.pool else maps)

    def set_difference_spread(self, spread: float) -> None:
        assert isinstance(self.backbone, TwoStreams)
        self.backbone.second.mean.fill_(0.5)
        self.backbone.second.std.fill_(spread)


class Probe(nn.Module):
    """Frozen backbones side by side. Each gives its usual summary, and orderless statistics of its local features."""

    gain: Tensor

    def __init__(self, backbones: Sequence[Backbone], sizes: Sequence[int], has_stream: bool = False) -> None:
        super().__init__()
        self.backbones, self.sizes = nn.ModuleList(backbones), list(sizes)
        if has_stream:
            self.register_buffer("gain", torch.ones(1))

    def set_difference_spread(self, spread: float) -> None:
        self.gain.fill_(_PHOTO_SPREAD / spread)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat([part.float() for part, _ in self.parts(pictures)], dim=1)

    def parts(self, pictures: Tensor) -> list[tuple[Tensor, float]]:
        """Groups of features, each with the weight that it deserves in a classifier."""
        colour, *second = pictures.flatten(0, -4).permute(0, 3, 1, 2).split(3, dim=1)
        parts = []
        for images, share in [(colour, 1.0), *(((one - 0.5) * self.gain + 0.5, _SECOND_WEIGHT) for one in second)]:
            for backbone, size in zip(self.backbones, self.sizes, strict=True):
                resized = images if size == max(self.sizes) else functional.interpolate(images, size, mode="bicubic")
                parts += [(part, share * weight) for part, weight in _pool(backbone, resized)]  # type: ignore[arg-type]
        if pictures.ndim == 5:
            return [(part.unflatten(0, (-1, pictures.shape[1])).mean(1), weight) for part, weight in parts]
        return parts


def _pool(backbone: Backbone, images: Tensor) -> list[tuple[Tensor, float]]:
    """A network's last layers are about objects; a little before them more of the texture is left."""
    net, images = backbone.net, backbone.normalise(images)
    if not hasattr(net, "forward_intermediates"):
        features = net.forward_features(images)
        earlier = backbone.as_map(features)
    else:
        depth = 3 if backbone.gives_tokens else 2  # Blocks or stages from the end.
        features, (earlier, *_) = net.forward_intermediates(images, indices=depth, norm=True)
    summary = net.forward_head(features, pre_logits=True)
    if not backbone.gives_tokens:
        return [(summary, 1.0), (torch.cat(_statistics(earlier), dim=1), _TEXTURE_WEIGHT)]
    mean, spread = _statistics(backbone.as_map(features))
    return [
        (torch.cat([summary, mean], dim=1), 1.0),
        (spread, _TEXTURE_WEIGHT),
        (earlier.mean((2, 3)), _TEXTURE_WEIGHT),
    ]


def _statistics(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and the root of its deviation, which is less skewed than the deviation itself."""
    maps = maps.float()
    mean = maps.mean((2, 3), keepdim=True)
    centred = maps - mean
    return mean.flatten(1), ((centred * centred).mean((2, 3)) + 1e-8).sqrt().sqrt()
