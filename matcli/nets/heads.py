"""The pooling heads of thesis chapter 3. Each turns a feature map into the vector in front of the classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.encoding import Encoding, descriptors, signed_root

_GAIN = 16.0  # A unit vector gives logits too small to fit the training photos, so it is scaled to this length.
_REDUCED_CHANNELS = 512
_RESNET_50_CHANNELS = 2048


class Head(nn.Module):
    """The base class of pooling heads. To add a fine-tuned architecture, name a subclass in `matcli.architectures`.

    A subclass keeps to this contract:

    - It is built as `Subclass(channels, published)`, and passes `published` on to this constructor. `channels` is the
      depth of the backbone's last feature map, or of both streams' maps side by side, the colour stream's first.
      `published` is true under `--recipe paper`, and asks for the head exactly as its paper has it.
    - It sets `width`, the length of the vectors that it returns.
    - Its `forward` turns batch x channels x height x width into batch x `self.width`, for a map of any size. A
      transformer's map is batch x channels x tokens x 1. It may run under bf16 autocast, and it is traced to ONNX, so
      its control flow must not depend on the values.
    - It has no classifier, since `matcli.photo.finetune` adds the last linear layer.
    - All that it learns is in its state dict, since a model is loaded by building the head again from the same two
      arguments.

    The default recipe first fits the head in closed form (`matcli.photo.warm_start`). That passes single descriptors,
    as count x channels x 1 x 1, through the head's layers in the order of their assignment, up to the first `Encoding`
    or `nn.Linear`. So the layers before that must form a chain. Training then keeps the head in eval mode.
    """

    width: int

    def __init__(self, published: bool) -> None:
        super().__init__()
        self.gain = 1.0 if published else _GAIN

    def normalised(self, vectors: Tensor) -> Tensor:
        """Flatten batch x anything to vectors of length `gain`. A head calls this in place of L2 normalisation."""
        return self.gain * functional.normalize(vectors.flatten(1), dim=1)


def _channel_reduction(channels: int, is_needed: bool) -> tuple[nn.Module, int]:
    """Return a 1 x 1 convolution to 512 channels if it is needed, or else the identity, and the channels after it."""
    if is_needed:
        return nn.Conv2d(channels, _REDUCED_CHANNELS, 1), _REDUCED_CHANNELS
    return nn.Identity(), channels


class AverageHead(Head):
    """Global average pooling, as in a plain convolutional network."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.width = channels

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x channels."""
        return maps.mean((2, 3))


class BilinearHead(Head):
    """Bilinear pooling: the outer product of each descriptor with itself, averaged over positions."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce, channels = _channel_reduction(channels, is_needed=channels > _REDUCED_CHANNELS)
        self.width = channels * channels

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x min(channels, 512) squared."""
        x = descriptors(self.reduce(maps))
        mean_product = (x.transpose(1, 2) @ x).float() / x.shape[1]
        return self.normalised(signed_root(mean_product))


class DeepTenHead(Head):
    """The head of Deep TEN (Deep Texture Encoding Network): an encoding layer with 32 codewords of 128 channels."""

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce = nn.Sequential(nn.Conv2d(channels, 128, 1), nn.BatchNorm2d(128), nn.ReLU())
        self.encoding = Encoding(128, 32, published)
        self.width = 32 * 128

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x 4096."""
        return self.normalised(self.encoding(self.reduce(maps)))


class DepHead(Head):
    """The head of DEP (Deep Encoding Pooling): the outer product of a texture vector and a spatial one.

    The sizes are those of thesis Table 3.1. A map as deep as ResNet-50's is first reduced, as in thesis 3.4.3.
    """

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.reduce, channels = _channel_reduction(channels, is_needed=channels >= _RESNET_50_CHANNELS)
        self.encoding = nn.Sequential(nn.BatchNorm2d(channels), Encoding(channels, 8, published))
        self.texture = nn.Linear(8 * channels, 64)
        self.spatial = nn.Sequential(nn.Linear(channels, 64), nn.BatchNorm1d(64))
        self.joint = nn.Linear(64 * 64, 128)
        self.width = 128

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x 128."""
        maps = self.reduce(maps)
        texture = self.texture(functional.normalize(self.encoding(maps).flatten(1), dim=1))
        spatial = self.spatial(maps.mean((2, 3)))
        outer_product = torch.flatten(texture.unsqueeze(2) * spatial.unsqueeze(1), 1)
        return self.normalised(self.joint(functional.normalize(outer_product, dim=1)))


class TeanHead(Head):
    """The head of TEAN (Texture-Encoded Angular Network), as in thesis Figure 3.7.

    It has DEP on the colour stream's map, beside a linear layer on the average of the two streams' combined map.
    """

    def __init__(self, channels: int, published: bool) -> None:
        super().__init__(published)
        self.texture = DepHead(channels // 2, published)
        self.angular = nn.Linear(channels // 2, 128)
        self.norm = nn.BatchNorm1d(128)
        self.width = self.texture.width + 128

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into batch x 256. The colour map is the first half of the channels."""
        colour, combined = maps.chunk(2, dim=1)
        texture = self.texture(colour)
        angular = self.norm(self.angular(combined.mean((2, 3))))
        return torch.cat([texture, angular], dim=1)
