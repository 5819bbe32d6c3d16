"""Two streams (thesis 2.4.2) and several views (2.4.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from matcli.errors import InputError
from matcli.nets.backbones import Backbone, cut_into_stages


class _PairedStage(nn.Module):
    """One stage of both streams, whose maps travel side by side in the channels."""

    def __init__(self, colour: nn.Module, second: nn.Module, combine: str | None, keeps_colour: bool) -> None:
        super().__init__()
        self.colour, self.second, self.combine, self.keeps_colour = colour, second, combine, keeps_colour

    def forward(self, maps: Tensor) -> Tensor:
        first, other = maps.chunk(2, dim=1)
        first, other = self.colour(first), self.second(other)
        if self.combine:
            other = first + other if self.combine == "sum" else torch.maximum(first, other)
        return torch.cat([first, other], dim=1) if self.keeps_colour else other


class TwoStreams(nn.Module):
    """Takes six channels. The fusions are those of Figure 2.9:

    - `final` keeps the streams apart, and gives both maps;
    - `intermediate` combines them after stage `fuse_at` (by default the last), and gives one map;
    - `hybrid` does that too, and also gives the colour stream's own map.
    """

    def __init__(
        self, colour: Backbone, second: Backbone, size: int, fusion: str, combine: str, fuse_at: int | None
    ) -> None:
        super().__init__()
        self.colour, self.second, self.gives_tokens = colour, second, colour.gives_tokens
        self.fusion, self.combine, self.fuse_at = fusion, None if fusion == "final" else combine, fuse_at
        self.channels = colour.channels * (1 if fusion == "intermediate" else 2)
        # Kept out of the module tree, which holds these parameters already.
        self._chain = tuple(self.stages(size)) if fuse_at else ()

    def stages(self, size: int) -> list[nn.Module]:
        pairs = list(zip(cut_into_stages(self.colour, size), cut_into_stages(self.second, size), strict=True))
        fused = self.fuse_at or len(pairs)
        if fused > len(pairs):
            raise InputError(f"--fuse-at {fused}: the backbone has {len(pairs)} stages; choose one of them")
        is_single = self.fusion == "intermediate"
        return [
            second
            if is_single and number > fused
            else _PairedStage(
                colour, second, self.combine if number == fused else None, number < fused or not is_single
            )
            for number, (colour, second) in enumerate(pairs, 1)
        ]

    def forward(self, images: Tensor) -> Tensor:
        for stage in self._chain or [
            _PairedStage(self.colour, self.second, self.combine, self.fusion != "intermediate")
        ]:
            images = stage(images)
        return images


class ViewPool(nn.Module):
    """The pointwise maximum over each run of `views` maps, after a 3 x 3 x 3 filter on each channel if `filtered`."""

    def __init__(self, channels: int, views: int, filtered: bool) -> None:
        super().__init__()
        self.views = views
        gaussian = torch.exp(-(torch.arange(-1, 2) ** 2) / 2)
        cube = torch.einsum("i,j,k->ijk", gaussian, gaussian, gaussian)
        # One plane for the view before, the view itself and the view after.
        planes = (cube / cube.sum())[:, None, None].repeat(1, channels, 1, 1, 1)
        self.planes = nn.ParameterList(list(planes) if filtered else [])

    def forward(self, maps: Tensor) -> Tensor:
        if self.planes:
            steps = torch.arange(self.views, device=maps.device)
            before, own, after = (
                functional.conv2d(maps, plane, padding=1, groups=len(plane)).unflatten(0, (-1, self.views))
                for plane in self.planes
            )
            return (before[:, (steps - 1).clamp(min=0)] + own + after[:, (steps + 1).clamp(max=self.views - 1)]).amax(1)
        return maps.unflatten(0, (-1, self.views)).amax(1)
