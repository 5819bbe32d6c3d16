"""Whole photo encoders, which turn each photo into one vector.

They take pictures as batch x height x width x 3, with RGB on 0..1. A second stream adds three more channels, and
several views add an axis after the batch.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.backbones import Backbone
from matcli.nets.siglip import ImageTower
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

    A language-image model gives its embedding instead, and that comes first among the features. The features may be
    pooled over several `regions` of each picture. Those are given as regions x rows x columns, with the weight of each
    cell of a grid over the picture. A region's weights add up to 1.

    Attributes:
        sizes: The input size of each backbone, in pixels. Pictures come at the largest of them.
        has_embedding: Whether a language-image model is among the backbones. The others are then there for texture.
        gain: The factor on the contrast of the second stream. It exists only with `has_stream`.
    """

    gain: Tensor

    def __init__(
        self, backbones: Sequence[Backbone | ImageTower], sizes: Sequence[int], has_stream: bool = False
    ) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(backbones)
        self.sizes = list(sizes)
        towers = [backbone for backbone in backbones if isinstance(backbone, ImageTower)]
        self.has_embedding = bool(towers)
        for tower in towers:  # It pays for the time that the other backbones take. Alone, it stays exact.
            tower.merges_tokens = len(backbones) > 1
        if has_stream:
            self.register_buffer("gain", torch.ones(1))

    def set_difference_std(self, spread: float) -> None:
        """Give differential images that have this standard deviation the contrast of a photo."""
        self.gain.fill_(_PHOTO_STD / spread)

    def forward(self, pictures: Tensor, regions: Tensor | None = None) -> Tensor:
        """Turn batch [x views] x height x width x 3 or 6 channels into float32 batch [x regions] x features."""
        features = torch.cat([part.float() for part, _ in self.parts(pictures, regions)], dim=2)
        return features[:, 0] if regions is None else features

    def parts(self, pictures: Tensor, regions: Tensor | None = None) -> list[tuple[Tensor, float]]:
        """Return groups of features, each with its weight in a classifier. Views are averaged.

        A group is batch x regions x features. Without `regions`, the whole picture is the only one.
        """
        colour, *others = _as_images(pictures).split(3, dim=1)
        streams = [(colour, 1.0)]
        for images in others:
            streams.append(((images - _ZERO_DIFFERENCE) * self.gain + _ZERO_DIFFERENCE, _SECOND_STREAM_WEIGHT))
        sized = sorted(zip(self.backbones, self.sizes, strict=True), key=lambda pair: isinstance(pair[0], Backbone))
        parts = []
        for images, stream_weight in streams:
            for backbone, size in sized:
                resized = self._at_size(images, size)
                if isinstance(backbone, Backbone):
                    pooled = _pooled_features(backbone, resized, regions, self.has_embedding)
                else:
                    assert isinstance(backbone, ImageTower)
                    patch_weights = _weights_on_grid(regions, (backbone.grid, backbone.grid), resized.device)
                    pooled = [(backbone(resized, patch_weights), 1.0)]
                parts += [(part, stream_weight * weight) for part, weight in pooled]
        if pictures.ndim == 5:
            views = int(pictures.shape[1])
            return [(part.reshape(-1, views, *part.shape[1:]).mean(1), weight) for part, weight in parts]
        return parts

    def _at_size(self, images: Tensor, size: int) -> Tensor:
        if size == max(self.sizes):
            return images
        # The stored classifiers of probes without an embedding were fitted to this plainer resampling.
        return _resized(images, size) if self.has_embedding else functional.interpolate(images, size, mode="bicubic")


def _as_images(pictures: Tensor) -> Tensor:
    """Turn batch [x views] x height x width x channels into (batch * views) x channels x height x width."""
    return pictures.flatten(0, -4).permute(0, 3, 1, 2)


def _resized(images: Tensor, size: int) -> Tensor:
    """Resize square images without aliasing. ONNX Runtime does it far faster as two products than with its operator."""
    side = int(images.shape[3])
    weights = Image.fromarray(np.eye(side, dtype=np.float32)).resize((size, side), Image.Resampling.BICUBIC)
    matrix = torch.from_numpy(np.array(weights)).to(images.device)
    with torch.autocast(images.device.type, enabled=False):
        return matrix.T @ (images @ matrix)


def _pooled_features(
    backbone: Backbone, images: Tensor, regions: Tensor | None, for_texture: bool
) -> list[tuple[Tensor, float]]:
    """Return one backbone's groups of features as batch x regions x features, each with its weight.

    A network's last layers describe objects, so some groups come from a little earlier, where more texture is left.
    `for_texture` takes those of a convolutional network from earlier still.
    """
    net = backbone.net
    images = backbone.normalise(images)
    if hasattr(net, "forward_intermediates"):
        depth = 3 if backbone.gives_tokens or for_texture else 2  # Blocks or stages from the end.
        features, (earlier, *_) = net.forward_intermediates(images, indices=depth, norm=True)
    else:
        features = net.forward_features(images)
        earlier = backbone.as_map(features)
    mean, root_std = _channel_statistics(backbone.as_map(features), regions)
    earlier_mean, earlier_root_std = _channel_statistics(earlier, regions)
    if regions is None or backbone.gives_tokens:  # A class token sums up the whole picture, whatever the region.
        summary = net.forward_head(features, pre_logits=True)[:, None] + torch.zeros_like(mean[..., :1])
    else:  # The head starts with an average, so it is given each region's as a map of one cell.
        cells = mean.flatten(0, 1)[..., None, None]
        summary = net.forward_head(backbone.as_features(cells), pre_logits=True)
        summary = summary.reshape(mean.shape[0], mean.shape[1], -1)
    if not backbone.gives_tokens:
        return [(summary, 1.0), (torch.cat([earlier_mean, earlier_root_std], dim=2), _TEXTURE_WEIGHT)]
    return [(torch.cat([summary, mean], dim=2), 1.0), (root_std, _TEXTURE_WEIGHT), (earlier_mean, _TEXTURE_WEIGHT)]


def _channel_statistics(maps: Tensor, regions: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and the root of its standard deviation, both as batch x regions x channels.

    The root is less skewed than the standard deviation itself.
    """
    rows, columns = int(maps.shape[2]), int(maps.shape[3])
    if columns == 1 and math.isqrt(rows) ** 2 == rows:  # A transformer's patches.
        rows = columns = math.isqrt(rows)
    weights = _weights_on_grid(regions, (rows, columns), maps.device)
    with torch.autocast(maps.device.type, enabled=False):
        cells = maps.float().flatten(2).transpose(1, 2)
        overall_mean = cells.mean(1, keepdim=True)
        centred = cells - overall_mean
        offset = weights @ centred
        variance = (weights @ (centred * centred) - offset * offset).relu()
    return overall_mean + offset, (variance + 1e-8).sqrt().sqrt()


def _weights_on_grid(regions: Tensor | None, grid: tuple[int, int], device: torch.device) -> Tensor:
    """Return the regions' weights on another grid over the picture, as regions x cells."""
    if regions is None:
        return torch.full((1, math.prod(grid)), 1 / math.prod(grid), device=device)
    down, across = (_overlaps(int(regions.shape[axis + 1]), grid[axis]).to(device) for axis in (0, 1))
    with torch.autocast(device.type, enabled=False):
        return (down.T @ regions @ across).flatten(1)


def _overlaps(count: int, other_count: int) -> Tensor:
    """Return the share of each of `count` even steps along a line that lies in each of `other_count` even steps."""
    starts = np.arange(count)[:, None]
    edges = np.linspace(0, count, other_count + 1)
    return torch.from_numpy(np.diff(np.clip(edges - starts, 0, 1)).astype(np.float32))
