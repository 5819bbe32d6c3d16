"""Whole photo encoders: batch x height x width x RGB on 0..1 in, one vector a photo out."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.backbones import Backbone

# The texture statistics count for less than what the backbone was trained to put out.
_TEXTURE_WEIGHT = 0.3


class PhotoNet(nn.Module):
    """A backbone and a head that pools its last feature map."""

    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.backbone(pictures.permute(0, 3, 1, 2)))


class Probe(nn.Module):
    """Frozen backbones side by side. Each gives its usual summary, and orderless statistics of its local features."""

    def __init__(self, backbones: Sequence[Backbone], sizes: Sequence[int]) -> None:
        super().__init__()
        self.backbones, self.sizes = nn.ModuleList(backbones), list(sizes)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat([part.float() for part, _ in self.parts(pictures)], dim=1)

    def parts(self, pictures: Tensor) -> list[tuple[Tensor, float]]:
        """Groups of features, each with the weight that it deserves in a classifier."""
        images = pictures.permute(0, 3, 1, 2)
        parts = []
        for backbone, size in zip(self.backbones, self.sizes, strict=True):
            resized = images if size == max(self.sizes) else functional.interpolate(images, size, mode="bicubic")
            parts += _pool(backbone, resized)  # type: ignore[arg-type]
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
