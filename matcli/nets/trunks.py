"""A pretrained convolutional network as the feature extractor of a segmenter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.nets.backbones import load_weights, pretrained_config
from matcli.nets.layers import DEEP_STRIDE, conv_block, upsample

_MERGED_WIDTH = 192  # The channels of the deep map without dilation.
_TRIAL_SIDE = 64  # Of the blank image that shows the strides and widths of the stages.
# The index of the RGB filter that each band starts from. Any other band starts from their mean.
_NEAREST_COLOUR = {"red": 0, "rededge": 0, "green": 1, "yellow": 1, "blue": 2, "coastal": 2}


class Trunk(nn.Module):
    """A timm network, adapted to any bands, that gives shallow feature maps and a deep one at a stride of 8.

    Args:
        name: The backbone's name in timm.
        bands: The common name of each input band, or "" where it has none.
        dilated: Whether the last stages keep the stride of 8. Otherwise they run at their usual strides, at a fifth of
            the cost, and are upsampled and added up as in a feature pyramid.
        weights: The file of pretrained weights, or None if a model's own weights are loaded afterwards.

    Attributes:
        net: The timm network, which holds all the pretrained parameters.
        shallow_widths: The channels of each shallow map, by its stride.
        middle_width: The channels of the last stage but one.
        width: The channels of the deep map.
    """

    net: Any

    def __init__(self, name: str, bands: Sequence[str], dilated: bool, weights: Path | None) -> None:
        super().__init__()
        config = pretrained_config(name)
        options: dict[str, Any] = {"output_stride": DEEP_STRIDE} if dilated else {}
        try:
            self.net = timm.create_model(name, num_classes=0, **options).eval()
            with torch.no_grad():
                maps = self._stage_maps(torch.zeros(1, 3, _TRIAL_SIDE, _TRIAL_SIDE))
            strides = [_TRIAL_SIDE // stage.shape[2] for stage in maps]
            first_deep_stage = strides.index(DEEP_STRIDE)
        except (TypeError, AssertionError, AttributeError, RuntimeError, ValueError) as error:
            remedy = "choose a convolutional network such as a ResNet"
            if dilated:
                remedy = f"pass --no-dilation, or {remedy}"
            raise InputError(f"{name}: cannot give maps at a stride of {DEEP_STRIDE}; {remedy}") from error
        if weights:
            load_weights(self.net, name, weights)
        _adapt_first_layer(self.net.get_submodule(config.first_conv), bands)
        widths = [stage.shape[1] for stage in maps]
        self._shallow_strides = strides[: first_deep_stage + 1]
        self.shallow_widths = dict(zip(self._shallow_strides, widths, strict=False))
        merged_widths = [] if dilated else widths[first_deep_stage:]
        self.laterals = nn.ModuleList([conv_block(width, _MERGED_WIDTH) for width in merged_widths])
        self.width = widths[-1] if dilated else _MERGED_WIDTH
        self.middle_width = widths[-2]

    def _stage_maps(self, images: Tensor) -> list[Tensor]:
        """Return the feature map after each stage of the network."""
        return self.net.forward_intermediates(images, intermediates_only=True)

    def forward(self, images: Tensor) -> tuple[dict[int, Tensor], Tensor, Tensor]:
        """Turn batch x bands x height x width into the shallow maps by stride, the last stage but one and the deep map.

        Each is batch x channels x (height / stride) x (width / stride). The shallow maps have strides of up to 8.
        """
        maps = self._stage_maps(images)
        shallow = dict(zip(self._shallow_strides, maps, strict=False))
        if not self.laterals:
            return shallow, maps[-2], maps[-1]
        deep = self.laterals[-1](maps[-1])
        for lateral, stage in zip(reversed(self.laterals[:-1]), reversed(maps[:-1]), strict=False):
            deep = lateral(stage) + upsample(deep, stage.shape[2] // deep.shape[2])
        return shallow, maps[-2], deep


@torch.no_grad()
def _adapt_first_layer(convolution: nn.Conv2d, bands: Sequence[str]) -> None:
    """Make a convolution for RGB take `bands` instead.

    Each colour's filter is shared among the bands nearest to it, so a grey scene keeps its response.
    """
    is_plain_rgb = len(bands) == 3 and not any(bands)
    shares = torch.full((3, len(bands)), 1 / 3)  # Colours x bands.
    for index, name in enumerate(bands):
        colour = index if is_plain_rgb else _NEAREST_COLOUR.get(name)
        if colour is not None:
            shares[:, index] = torch.eye(3)[colour]
    shares[shares.sum(1) == 0] = 1  # A colour with no band of its own is spread over all.
    weight = torch.einsum("ochw,cb->obhw", convolution.weight, shares / shares.sum(1, keepdim=True))
    convolution.weight = nn.Parameter(weight.contiguous())
    convolution.in_channels = len(bands)
