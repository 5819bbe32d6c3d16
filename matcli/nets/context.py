"""The context modules of PSPNet and EncNet.

Both pool over a whole training crop. On a larger image they pool over a sliding window of that size instead, so that
a pixel's context is what it was in training and does not depend on the tile that it falls in.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.nets.encoding import Encoding
from matcli.nets.layers import conv_block, enlarged

_PYRAMID = (1, 2, 3, 6)
_CODEWORDS = 32
_ENCODED_WIDTH = 128
CELL = 8  # Feature pixels that share one encoding when the window slides.


def _box_mean(maps: Tensor, side: int) -> Tensor:
    side, maps = side // 2 * 2 + 1, maps.float()
    for kernel in ((side, 1), (1, side)):
        maps = functional.avg_pool2d(maps, kernel, 1, (kernel[0] // 2, kernel[1] // 2), count_include_pad=False)
    return maps


class PyramidPooling(nn.Module):
    """`window` is the side of a training crop, in feature pixels."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.window, self.width = window, 2 * channels
        self.levels = nn.ModuleList([conv_block(channels, channels // len(_PYRAMID)) for _ in _PYRAMID])

    def forward(self, maps: Tensor) -> Tensor:
        parts = [maps]
        for bins, level in zip(_PYRAMID, self.levels, strict=True):
            if self.training:
                pooled = level(functional.adaptive_avg_pool2d(maps, bins))
                parts.append(functional.interpolate(pooled, maps.shape[2:], mode="bilinear"))
            else:
                parts.append(enlarged(level(_box_mean(functional.avg_pool2d(maps, 2), self.window // bins // 2)), 2))
        return torch.cat(parts, dim=1)


class ContextEncoding(nn.Module):
    """Gates the channels by an encoding of the context, from which it also tells which classes are present."""

    def __init__(self, channels: int, classes: int, window: int) -> None:
        super().__init__()
        self.window, self.width = window, channels
        self.reduce = conv_block(channels, _ENCODED_WIDTH)
        self.encoding = Encoding(_ENCODED_WIDTH, _CODEWORDS)
        self.norm = nn.BatchNorm2d(_CODEWORDS)
        self.gate = nn.Conv2d(_ENCODED_WIDTH, channels, 1)
        self.presence = nn.Conv2d(_ENCODED_WIDTH, classes, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        local = self.reduce(maps)
        count, channels, height, width = local.shape
        down, across = (height, width) if self.training else (CELL, CELL)
        rows, columns = height // down, width // across
        cells = local.reshape(count, channels, rows, down, columns, across).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        encoded = (self.encoding(cells) / (down * across)).reshape(count, rows, columns, -1).permute(0, 3, 1, 2)
        encoded = _box_mean(encoded, self.window // CELL).reshape(count, _CODEWORDS, channels, -1)
        context = functional.relu(self.norm(encoded)).mean(1).reshape(count, channels, rows, columns)
        gates = functional.interpolate(torch.sigmoid(self.gate(context)), (height, width), mode="bilinear")
        return maps + maps * gates, self.presence(context).mean((2, 3))
