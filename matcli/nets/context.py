"""The context modules of PSPNet (Pyramid Scene Parsing Network) and EncNet (Context Encoding Network).

Both pool over a whole training crop. On a larger image they pool over a sliding window of that size instead, so that
a pixel's context is what it was in training and does not depend on the tile that it falls in.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.encoding import Encoding
from matcli.nets.layers import conv_block, upsample

_PYRAMID_BINS = (1, 2, 3, 6)  # Each level divides a training crop into this many bins a side.
_CODEWORDS = 32
_ENCODED_WIDTH = 128
_BLOCK_SIDE = 8  # When the window slides, a square of this many feature cells a side shares one encoding.


def _box_mean(maps: Tensor, side: int) -> Tensor:
    """Return the mean over a square around each cell, in float32. An even `side` is raised by one."""
    side = side // 2 * 2 + 1
    maps = maps.float()
    for kernel in ((side, 1), (1, side)):
        padding = (kernel[0] // 2, kernel[1] // 2)
        maps = functional.avg_pool2d(maps, kernel, stride=1, padding=padding, count_include_pad=False)
    return maps


class PyramidPooling(nn.Module):
    """The pyramid pooling module of PSPNet, which appends averages over areas of four sizes to each cell.

    Attributes:
        window: The side of a training crop, in feature cells.
        width: The number of output channels.
    """

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.width = 2 * channels
        self.levels = nn.ModuleList([conv_block(channels, channels // len(_PYRAMID_BINS)) for _ in _PYRAMID_BINS])

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x channels x height x width into the same with twice the channels."""
        parts = [maps]
        for bins, level in zip(_PYRAMID_BINS, self.levels, strict=True):
            if self.training:
                pooled = level(functional.adaptive_avg_pool2d(maps, bins))
                parts.append(functional.interpolate(pooled, maps.shape[2:], mode="bilinear"))
            else:  # The window slides at half the resolution.
                pooled = level(_box_mean(functional.avg_pool2d(maps, 2), self.window // bins // 2))
                parts.append(upsample(pooled, 2))
        return torch.cat(parts, dim=1)


class ContextEncoding(nn.Module):
    """The context encoding module of EncNet, which gates the channels by an encoding of their surroundings.

    From the same encoding it predicts which classes are present, for an auxiliary loss.

    Attributes:
        window: The side of a training crop, in feature cells.
        width: The number of output channels.
    """

    def __init__(self, channels: int, classes: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.width = channels
        self.reduce = conv_block(channels, _ENCODED_WIDTH)
        self.encoding = Encoding(_ENCODED_WIDTH, _CODEWORDS)
        self.norm = nn.BatchNorm2d(_CODEWORDS)
        self.gate = nn.Conv2d(_ENCODED_WIDTH, channels, 1)
        self.presence = nn.Conv2d(_ENCODED_WIDTH, classes, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Turn batch x channels x height x width into gated maps of that shape, and batch x classes presence logits."""
        context = self._context(self.reduce(maps))
        gates = functional.interpolate(torch.sigmoid(self.gate(context)), maps.shape[2:], mode="bilinear")
        return maps + maps * gates, self.presence(context).mean((2, 3))

    def _context(self, maps: Tensor) -> Tensor:
        """Return the context of each block, as batch x channels x rows x columns. A training crop is one block."""
        batch, channels, height, width = maps.shape
        block_height, block_width = (height, width) if self.training else (_BLOCK_SIDE, _BLOCK_SIDE)
        rows, columns = height // block_height, width // block_width
        blocks = maps.reshape(batch, channels, rows, block_height, columns, block_width)
        blocks = blocks.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)  # Each block is now a map of its own.
        encoded = self.encoding(blocks) / (block_height * block_width)
        encoded = encoded.reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)
        encoded = _box_mean(encoded, self.window // _BLOCK_SIDE).reshape(batch, _CODEWORDS, channels, -1)
        return functional.relu(self.norm(encoded)).mean(1).reshape(batch, channels, rows, columns)
