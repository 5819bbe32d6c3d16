"""A frozen pretrained network that describes each cell of an image."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.errors import InputError, first_line

CELL = 16  # The side of a cell, in pixels.

_CONVOLUTIONAL_STAGES = 3  # A convolutional network gives the maps of this many last stages.
_TRIAL_CELLS = 4  # The side of the blank image that shows the number of features.


class CellEncoder(nn.Module):
    """A timm network, either a vision transformer or a convolutional one, that gives a vector for each cell.

    Args:
        name: The backbone's name in timm.
        depths: A transformer gives the tokens of this many blocks, evenly spaced up to its last.
        averages_turns: Whether to average with the features of the image turned upside down. That takes twice as
            long, and weakens what the features say about a cell's position, which few labels would latch on to.
        weights: The file of pretrained weights, or None if a model's own weights are loaded afterwards.

    Attributes:
        width: The length of a cell's vector.
    """

    net: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, depths: int, averages_turns: bool, weights: Path | None) -> None:
        # These load timm, which takes seconds, and pixelnet uses this module only for the size of a cell.
        from matcli.nets.backbones import load_weights, pretrained_config

        super().__init__()
        config = pretrained_config(name)
        self.name = name
        self.averages_turns = averages_turns
        self.is_transformer = config.fixed_input_size
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1))
        try:
            self.net = _network(name, dynamic_img_size=True) if self.is_transformer else _network(name)
            self.stages: list[int] | int = _CONVOLUTIONAL_STAGES
            if self.is_transformer:
                self.stages = [len(self.net.blocks) * (part + 1) // depths - 1 for part in range(depths)]
            self.width = len(self(torch.zeros(3, _TRIAL_CELLS * CELL, _TRIAL_CELLS * CELL)))
        except (TypeError, AssertionError, AttributeError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{name}: cannot describe the cells of an image ({first_line(error)}); choose a vision transformer or "
                "a convolutional network"
            ) from error
        if weights:
            load_weights(self.net, name, weights)

    @torch.no_grad()
    def forward(self, colours: Tensor) -> Tensor:
        """Turn 3 x height x width RGB on 0..1, in whole cells, into float32 features x rows x columns of cells."""
        features = self._encode(colours)
        if self.averages_turns:
            features = (features + self._encode(colours.flip(1, 2)).flip(1, 2)) / 2
        return features

    def _encode(self, colours: Tensor) -> Tensor:
        cells = [int(side) // CELL for side in colours.shape[1:]]
        image = ((colours - self.mean) / self.std)[None]
        if self.is_transformer:  # The image is scaled so that a cell becomes one patch.
            image = functional.interpolate(image, self._patch_grid_size(cells), mode="bilinear")
        maps = self.net.forward_intermediates(
            image, indices=self.stages, norm=self.is_transformer, intermediates_only=True
        )
        return torch.cat([functional.interpolate(stage.float(), cells, mode="bilinear")[0] for stage in maps])

    def fix_shape(self, cells: tuple[int, int]) -> None:
        """Take only images of this many cells from here on. ONNX cannot resize a transformer's position embedding."""
        from timm.models import vision_transformer

        if self.is_transformer:
            fixed = _network(self.name, img_size=self._patch_grid_size(list(cells)))
            fixed.load_state_dict(vision_transformer.checkpoint_filter_fn(self.net.state_dict(), fixed))
            self.net = fixed

    def _patch_grid_size(self, cells: list[int]) -> list[int]:
        return [count * side for count, side in zip(cells, self.net.patch_embed.patch_size, strict=True)]


def in_whole_cells(planes: Tensor) -> Tensor:
    """Return channels x height x width with the last row and column repeated until they fill their cells."""
    height, width = (int(side) for side in planes.shape[1:])
    return functional.pad(planes[None], (0, -width % CELL, 0, -height % CELL), mode="replicate")[0]


def _network(name: str, **options: Any) -> Any:
    import timm

    return timm.create_model(name, num_classes=0, **options).eval().requires_grad_(False)
