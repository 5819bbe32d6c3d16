"""Layers that the segmenters share."""

from torch import Tensor, nn
from torch.nn import functional

DEEP_STRIDE = 8  # The stride of the deep feature map that every segmenter starts from.


def conv_block(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Sequential:
    """Return a convolution, a batch norm and a ReLU, which keep the height and width of a map."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def upsample(maps: Tensor, factor: int) -> Tensor:
    """Return feature maps with `factor` times the height and width, by bilinear interpolation."""
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear") if factor > 1 else maps
