"""Whole photo encoders, which turn each photo into one vector.

They take pictures as batch x height x width x 3, with RGB on 0..1. A second stream adds three more channels, and
several views add an axis after the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.backbones import Backbone
from matcli.nets.streams import TwoStreams, ViewPool

# Weights in the classifier, where the usual output of a backbone on the photo itself has 1.
_TEXTURE_WEIGHT = 0.3
_SECOND_STREAM_WEIGHT = 0.5
_PHOTO_STD = 0.225  # The standard deviation of the photos that backbones are pretrained on.
_ZERO_DIFFERENCE = 0.5  # The value of a differential image where the two views agree.


class PhotoNet(nn.Module):
    """A backbone and a head that pools its last feature map. With a `pool`, the views' maps are joined between them."""

    def __init__(self, backbone: Backbone | TwoStreams, head: nn.Module, pool: ViewPool | None = None) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.pool = pool

    def forward(self, pictures: Tensor) -> Tensor:
        """Turn batch [x views] x height x width x 3 or 6 channels into batch x features."""
        maps = self.backbone(_as_images(pictures))
        return self.head(self.pool(maps) if self.pool else maps)

    def set_difference_std(self, spread: float) -> None:
        """Make the second stream standardise differential images that have this standard deviation."""
        assert isinstance(self.backbone, TwoStreams)
        self.backbone.second.mean.fill_(_ZERO_DIFFERENCE)
        self.backbone.second.std.fill_(spread)


class Probe(nn.Module):
    """Frozen backbones side by side. Each gives its usual summary, and orderless statistics of its local features.

    Attributes:
        sizes: The input size of each backbone, in pixels. Pictures come at the largest of them.
        gain: The factor on the contrast of the second stream. It exists only with `has_stream`.
    """

    gain: Tensor

    def __init__(self, backbones: Sequence[Backbone], sizes: Sequence[int], has_stream: bool = False) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(backbones)
        self.sizes = list(sizes)
        if has_stream:
            self.register_buffer("gain", torch.ones(1))

    def set_difference_std(self, spread: float) -> None:
        """Give differential images that have this standard deviation the contrast of a photo."""
        self.gain.fill_(_PHOTO_STD / spread)

    def forward(self, pictures: Tensor) -> Tensor:
        """Turn batch [x views] x height x width x 3 or 6 channels into batch x features, in float32."""
        return torch.cat([part.float() for part, _ in self.parts(pictures)], dim=1)

    def parts(self, pictures: Tensor) -> list[tuple[Tensor, float]]:
        """Return groups of features as batch x features, each with its weight in a classifier. Views are averaged."""
        colour, *others = _as_images(pictures).split(3, dim=1)
        streams = [(colour, 1.0)]
        for images in others:
            streams.append(((images - _ZERO_DIFFERENCE) * self.gain + _ZERO_DIFFERENCE, _SECOND_STREAM_WEIGHT))
        parts = []
        for images, stream_weight in streams:
            for backbone, size in zip(self.backbones, self.sizes, strict=True):
                assert isinstance(backbone, Backbone)
                resized = images if size == max(self.sizes) else functional.interpolate(images, size, mode="bicubic")
                parts += [(part, stream_weight * weight) for part, weight in _pooled_features(backbone, resized)]
        if pictures.ndim == 5:
            return [(part.unflatten(0, (-1, pictures.shape[1])).mean(1), weight) for part, weight in parts]
        return parts


def _as_images(pictures: Tensor) -> Tensor:
    """Turn batch [x views] x height x width x channels into (batch * views) x channels x height x width."""
    return pictures.flatten(0, -4).permute(0, 3, 1, 2)


def _pooled_features(backbone: Backbone, images: Tensor) -> list[tuple[Tensor, float]]:
    """Return one backbone's groups of features, each with its weight.

    A network's last layers describe objects, so some groups come from a little earlier, where more texture is left.
    """
    net = backbone.net
    images = backbone.normalise(images)
    if hasattr(net, "forward_intermediates"):
        depth = 3 if backbone.gives_tokens else 2  # Blocks or stages from the end.
        features, (earlier, *_) = net.forward_intermediates(images, indices=depth, norm=True)
    else:
        features = net.forward_features(images)
        earlier = backbone.as_map(features)
    summary = net.forward_head(features, pre_logits=True)
    if not backbone.gives_tokens:
        return [(summary, 1.0), (torch.cat(_channel_statistics(earlier), dim=1), _TEXTURE_WEIGHT)]
    mean, root_std = _channel_statistics(backbone.as_map(features))
    return [
        (torch.cat([summary, mean], dim=1), 1.0),
        (root_std, _TEXTURE_WEIGHT),
        (earlier.mean((2, 3)), _TEXTURE_WEIGHT),
    ]


def _channel_statistics(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and the root of its standard deviation, both as batch x channels.

    The root is less skewed than the standard deviation itself.
    """
    maps = maps.float()
    mean = maps.mean((2, 3), keepdim=True)
    centred = maps - mean
    mean = mean.flatten(1)
    variance = (centred * centred).mean((2, 3))
    return mean, (variance + 1e-8).sqrt().sqrt()
