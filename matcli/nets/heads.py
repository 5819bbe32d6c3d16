"""The pooling heads of thesis chapter 3. Each turns a feature map into the vector in front of the classifier.

`published` builds a head exactly as the thesis does. Those that end in a unit vector then give logits too small to
fit the training photos, so by default the vector is lengthened by a fixed gain.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.encoding import Encoding, descriptors, signed_root

_GAIN = 16.0
_WIDEST = 512


def narrowed(channels: int) -> tuple[nn.Module, int]:
    """The 1 x 1 convolution that takes ResNet-50's 2048 channels to 512 (thesis 3.4.3), and the width after it."""
    return (nn.Conv2d(channels, _WIDEST, 1), _WIDEST) if channels >= 4 * _WIDEST else (nn.Identity(), channels)


class Head(nn.Module):
    width: int

    def __init__(self, published: bool) -> None:
        super().__init__()
        self.gain = 1.0 if published else _GAIN

    def lengthened(self, vectors: Tensor) -> Tensor:
        return self.gain * functional.normalize(vectors.flatten(1), dim=1)


class AverageHead(Head):
    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.width = channels

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


class BilinearHead(Head):
    """The outer product of each descriptor with itself, averaged over positions."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce, channels = (nn.Conv2d(channels, _WIDEST, 1), _WIDEST) if channels > _WIDEST else narrowed(channels)
        self.width = channels * channels

    def forward(self, maps: Tensor) -> Tensor:
        x = descriptors(self.reduce(maps))
        return self.lengthened(signed_root((x.transpose(1, 2) @ x).float() / x.shape[1]))


class DeepTenHead(Head):
    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce = nn.Sequential(nn.Conv2d(channels, 128, 1), nn.BatchNorm2d(128), nn.ReLU())
        self.encoding = Encoding(128, 32, published)
        self.width = 32 * 128

    def forward(self, maps: Tensor) -> Tensor:
        return self.lengthened(self.encoding(self.reduce(maps)))


class DepHead(Head):
    """Deep Encoding Pooling (Table 3.1): the outer product of a texture vector and a spatial one."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce, channels = narrowed(channels)
        self.encoding = nn.Sequential(nn.BatchNorm2d(channels), Encoding(channels, 8, published))
        self.texture = nn.Linear(8 * channels, 64)
        self.spatial = nn.Sequential(nn.Linear(channels, 64), nn.BatchNorm1d(64))
        self.joint = nn.Linear(64 * 64, 128)
        self.width = 128

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.reduce(maps)
        texture = self.texture(functional.normalize(self.encoding(maps).flatten(1), dim=1))
        spatial = self.spatial(maps.mean((2, 3)))
        pairs = torch.flatten(texture.unsqueeze(2) * spatial.unsqueeze(1), 1)
        return self.lengthened(self.joint(functional.normalize(pairs, dim=1)))


class TeanHead(Head):
    """Figure 3.7: DEP on the colour stream's map, beside a linear layer on the average of the combined map."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.texture = DepHead(channels // 2, published)
        self.angular = nn.Linear(channels // 2, 128)
        self.norm = nn.BatchNorm1d(128)
        self.width = self.texture.width + 128

    def forward(self, maps: Tensor) -> Tensor:
        colour, combined = maps.chunk(2, dim=1)
        return torch.cat([self.texture(colour), self.norm(self.angular(combined.mean((2, 3))))], dim=1)
