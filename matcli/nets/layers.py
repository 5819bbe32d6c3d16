"""Building blocks of the scene models: a convolution block, upsampling, and applying a function to many pixels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

DEEP_STRIDE = 8  # The stride of the deep feature map that every segmenter starts from.

_ROWS_AT_ONCE = {"cpu": 1 << 11, "cuda": 1 << 18}


def conv_block(in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Sequential:
    """Return a convolution, a batch norm and a ReLU, which divide the height and width of a map by `stride`."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def upsample(maps: Tensor, factor: int) -> Tensor:
    """Return feature maps with `factor` times the height and width, by bilinear interpolation."""
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear") if factor > 1 else maps


def map_rows(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply a function to pixels x features a few rows at a time, so that its temporary results stay in the cache."""
    count = _ROWS_AT_ONCE[rows.device.type]
    if torch.jit.is_tracing() or len(rows) <= count:
        return function(rows)
    # Results that were collected in a list would lie between the freed temporaries, and fragment the heap.
    result = rows.new_empty(len(rows), *function(rows[:1]).shape[1:])
    for part, target in zip(rows.split(count), result.split(count), strict=True):
        target.copy_(function(part))
    return result
