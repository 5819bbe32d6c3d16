"""A pretrained convolutional network as the feature extractor of a segmenter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.nets.backbones import load_weights, pretrained_config
from matcli.nets.layers import DEEP_STRIDE, conv_block, enlarged

_MERGED_WIDTH = 192
# The colour filter that each band starts from; any other band starts from their mean.
_NEAREST_COLOUR = {"red": 0, "rededge": 0, "green": 1, "yellow": 1, "blue": 2, "coastal": 2}


class Trunk(nn.Module):
    """Gives the shallow maps by their stride, and a deep map at a stride of 8.

    A `dilated` network keeps that stride through its last stages. Otherwise those stages run at their usual strides,
    at a fifth of the cost, and are enlarged and added up.
    """

    net: Any

    def __init__(self, name: str, bands: Sequence[str], dilated: bool, weights: Path | None) -> None:
        super().__init__()
        config = pretrained_config(name)
        options: dict[str, Any] = {"output_stride": DEEP_STRIDE} if dilated else {}
        try:
            self.net = timm.create_model(name, num_classes=0, **options)
            with torch.no_grad():
                maps = self._stages(self.net.eval(), torch.zeros(1, 3, 64, 64))
            self.strides = [64 // stage.shape[2] for stage in maps]
            self.deep_from = self.strides.index(DEEP_STRIDE)
        except (TypeError, AssertionError, AttributeError, RuntimeError, ValueError) as error:
            remedy = "pass --no-dilation, or " * dilated + "choose a convolutional network such as a ResNet"
            raise InputError(f"{name}: cannot give maps at a stride of {DEEP_STRIDE}; {remedy}") from error
        if weights:
            load_weights(self.net, name, weights)
        _adapt_first_layer(self.net.get_submodule(config.first_conv), bands)
        widths = [stage.shape[1] for stage in maps]
        self.shallow_widths = dict(zip(self.strides[: self.deep_from + 1], widths, strict=False))
        self.laterals = nn.ModuleList(
            [] if dilated else [conv_block(w, _MERGED_WIDTH) for w in widths[self.deep_from :]]
        )
        self.width = widths[-1] if dilated else _MERGED_WIDTH
        self.middle_width = widths[-2]

    @staticmethod
    def _stages(net: Any, images: Tensor) -> list[Tensor]:
        return net.forward_intermediates(images, intermediates_only=True)

    def forward(self, images: Tensor) -> tuple[dict[int, Tensor], Tensor, Tensor]:
        """The shallow maps, the last stage but one, and the deep map."""
        maps = self._stages(self.net, images)
        shallow = dict(zip(self.strides[: self.deep_from + 1], maps, strict=False))
        if not self.laterals:
            return shallow, maps[-2], maps[-1]
        deep = self.laterals[-1](maps[-1])
        for lateral, stage in zip(self.laterals[-2::-1], maps[-2::-1], strict=False):
            deep = lateral(stage) + enlarged(deep, stage.shape[2] // deep.shape[2])
        return shallow, maps[-2], deep


@torch.no_grad()
def _adapt_first_layer(convolution: nn.Conv2d, bands: Sequence[str]) -> None:
    """Each colour's filter is shared among the bands nearest to it, so a grey scene keeps its response."""
    shares = torch.full((3, len(bands)), 1 / 3)
    for index, name in enumerate(bands):
        colour = index if len(bands) == 3 and not any(bands) else _NEAREST_COLOUR.get(name)
        if colour is not None:
            shares[:, index] = torch.eye(3)[colour]
    shares[shares.sum(1) == 0] = 1
    weight = torch.einsum("ochw,cb->obhw", convolution.weight, shares / shares.sum(1, keepdim=True))
    convolution.weight, convolution.in_channels = nn.Parameter(weight.contiguous()), len(bands)
