"""Joining two streams (thesis 2.4.2) and several views (thesis 2.4.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.errors import InputError
from matcli.nets.backbones import Backbone, cut_into_stages


class _PairedStage(nn.Module):
    """One stage of both streams, whose maps travel side by side in the channels.

    With `combine`, which is `sum` or `max`, the combination of the two maps takes the place of the second.
    """

    def __init__(self, colour: nn.Module, second: nn.Module, combine: str | None, keeps_colour: bool) -> None:
        super().__init__()
        self.colour = colour
        self.second = second
        self.combine = combine
        self.keeps_colour = keeps_colour

    def forward(self, maps: Tensor) -> Tensor:
        """Turn batch x (2 * channels) x height x width into the stage's maps, without the colour half if not kept."""
        colour, second = maps.chunk(2, dim=1)
        colour = self.colour(colour)
        second = self.second(second)
        if self.combine:
            second = colour + second if self.combine == "sum" else torch.maximum(colour, second)
        return torch.cat([colour, second], dim=1) if self.keeps_colour else second


class TwoStreams(nn.Module):
    """The two backbones of DAIN (Differential Angular Imaging Network), for a photo and its differential image.

    Args:
        colour: The backbone for the photo.
        second: The backbone for the other image.
        size: The side of the input, in pixels.
        fusion: One of those in thesis Figure 2.9. `final` keeps the streams apart, and gives both maps. `intermediate`
            combines them and gives one map. `hybrid` combines them too, and also gives the colour stream's own map.
        combine: How two maps are combined, which is `sum` or `max`.
        fuse_at: The stage, from 1, after which they are combined. None is the last.
    """

    def __init__(
        self, colour: Backbone, second: Backbone, size: int, fusion: str, combine: str, fuse_at: int | None
    ) -> None:
        super().__init__()
        self.colour = colour
        self.second = second
        self.gives_tokens = colour.gives_tokens
        self.fusion = fusion
        self.combine = None if fusion == "final" else combine
        self.fuse_at = fuse_at
        self._keeps_colour = fusion != "intermediate"
        self.channels = 2 * colour.channels if self._keeps_colour else colour.channels
        # A tuple stays out of the module tree, which holds these parameters already.
        self._chain = tuple(self.stages(size)) if fuse_at else ()

    def stages(self, size: int) -> list[nn.Module]:
        """Return modules that, run in turn, do what `forward` does. They share the backbones' parameters."""
        pairs = list(zip(cut_into_stages(self.colour, size), cut_into_stages(self.second, size), strict=True))
        fuse_at = self.fuse_at or len(pairs)
        if fuse_at > len(pairs):
            raise InputError(f"--fuse-at {fuse_at}: the backbone has {len(pairs)} stages; choose one of them")
        stages: list[nn.Module] = []
        for number, (colour, second) in enumerate(pairs, 1):
            if number == fuse_at:
                stages.append(_PairedStage(colour, second, self.combine, self._keeps_colour))
            elif number < fuse_at or self._keeps_colour:
                stages.append(_PairedStage(colour, second, combine=None, keeps_colour=True))
            else:
                stages.append(second)
        return stages

    def forward(self, images: Tensor) -> Tensor:
        """Turn batch x 6 x height x width, the photo's RGB first, into feature maps with `self.channels` channels."""
        stages = self._chain or [_PairedStage(self.colour, self.second, self.combine, self._keeps_colour)]
        maps = images
        for stage in stages:
            maps = stage(maps)
        return maps


class ViewPool(nn.Module):
    """The pointwise maximum over the feature maps of a capture's views.

    If `filtered`, each channel first passes a learned 3 x 3 x 3 filter over views, rows and columns, which starts as a
    Gaussian.
    """

    def __init__(self, channels: int, views: int, filtered: bool) -> None:
        super().__init__()
        self.views = views
        gaussian = torch.exp(-(torch.arange(-1, 2) ** 2) / 2)
        cube = torch.einsum("i,j,k->ijk", gaussian, gaussian, gaussian)
        # One plane for the view before, the view itself and the view after.
        planes = (cube / cube.sum())[:, None, None].repeat(1, channels, 1, 1, 1)
        self.planes = nn.ParameterList(list(planes) if filtered else [])

    def forward(self, maps: Tensor) -> Tensor:
        """Turn (batch * views) x channels x height x width, with a capture's views together, into a map a capture."""
        if not self.planes:
            return maps.unflatten(0, (-1, self.views)).amax(1)
        before, current, after = (
            functional.conv2d(maps, plane, padding=1, groups=len(plane)).unflatten(0, (-1, self.views))
            for plane in self.planes
        )
        views = torch.arange(self.views, device=maps.device)
        previous_views = (views - 1).clamp(min=0)
        next_views = (views + 1).clamp(max=self.views - 1)
        return (before[:, previous_views] + current + after[:, next_views]).amax(1)
