"""Planes: what the views and the heights of a scene say about each pixel, however many views there are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matcli.nets.filters import blur, fill_holes
from matcli.scene.band_space import HISTOGRAM_BINS
from matcli.scene.model import SceneModel
from matcli.scene.views import Views
from matcli.tiles import Window

_MAX_DEVIATIONS = 12  # Clipping here keeps a glint or a stray fill value from swamping its neighbours.
_LUMINANCE_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
_LOG_FLOOR = 0.03  # Added to a spread before its logarithm is taken.
# Blurs, in pixels. A few views make a noisy histogram, so it is pooled with those of the neighbours.
_VIEW_SIGMA = 0.7
_HISTOGRAM_SIGMA = 1.5
_ROUGHNESS_SIGMAS = (1, 3)
# Heights in metres. The first tells the ground from what stands on it, and the second tells such things apart.
_LOW_HEIGHT = 3
_MAX_HEIGHT = 30
_GUIDE_HEIGHT_WEIGHT = 1.5

HEIGHT_PLANES = 6


@dataclass(frozen=True)
class Planes:
    """Float32 stacks of channels x height x width, whose values are of the order of 1. Holes are filled.

    Attributes:
        bands: The components of the mean view.
        count: How many views see each pixel, as height x width.
        views: How the views differ, if the model uses that: each component's log standard deviation, and the quantiles
            of the luminance. It is valid where `count` is at least 2.
        histograms: The root of the angular histogram around each pixel, if the model uses it. It is valid likewise.
        heights: The height above the ground and the roughness, if the model uses them.
        has_height: Where `heights` is valid, as height x width.
    """

    bands: Tensor
    count: Tensor
    views: Tensor | None
    histograms: Tensor | None
    heights: Tensor | None
    has_height: Tensor

    @property
    def has_views(self) -> Tensor:
        """Where `views` and `histograms` are valid, as height x width."""
        return self.count > (1 if self.views is not None else math.inf)

    @property
    def guide(self) -> Tensor:
        """The planes whose edges a map is to follow: the bands, and the height above the ground."""
        colour = self.bands / math.sqrt(self.bands.shape[0])
        return colour if self.heights is None else torch.cat([colour, _GUIDE_HEIGHT_WEIGHT * self.heights[:1]])

    @property
    def appearance(self) -> Tensor:
        """The bands, and if the model uses several views their mean standard deviation, which is 0 under one view."""
        if self.views is None:
            return self.bands
        spread = self.views[: len(self.bands)].exp().mean(0, keepdim=True) * math.sqrt(len(self.bands))
        return torch.cat([self.bands, spread * self.has_views])

    def stacked(self) -> Tensor:
        """Return the bands, the heights, the views and the histograms as one stack, with 0 where they are not valid."""
        validity = [(self.heights, self.has_height), (self.views, self.has_views), (self.histograms, self.has_views)]
        return torch.cat([self.bands, *(planes * is_valid for planes, is_valid in validity if planes is not None)])


def standardise(pixels: Tensor, model: SceneModel) -> tuple[Tensor, Tensor]:
    """Standardise count x bands x ... pixels in place, by the statistics of the model's training imagery.

    Returns the same tensor, with 0 for nodata, and a mask of count x ... that is true where every band was valid.
    """
    band_shape = (-1,) + (1,) * (pixels.ndim - 2)
    mean = torch.from_numpy(model.mean.reshape(band_shape)).to(pixels.device)
    std = torch.from_numpy(model.std.reshape(band_shape)).to(pixels.device)
    is_valid = pixels.sum(1).isfinite()
    return pixels.sub_(mean).div_(std).nan_to_num_(0, 0, 0).clamp_(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), is_valid


def read_planes(model: SceneModel, views: Views, window: Window, device: torch.device) -> Planes:
    """Return the planes of a window of a scene."""
    heights = torch.from_numpy(views.read_heights(window)).to(device) if views.read_heights else None
    return planes_of(model, (torch.from_numpy(read(window)).to(device) for read in views.readers), heights)


def blank_planes(model: SceneModel) -> Planes:
    """Return the planes of one pixel, which show how many of each kind a model has."""
    heights = torch.zeros(3, 1, 1) if model.spec.heights else None
    return planes_of(model, [torch.zeros(len(model.mean), 1, 1)], heights)


def planes_of(model: SceneModel, views: Iterable[Tensor], heights: Tensor | None) -> Planes:
    """Return the planes of some views, each bands x height x width, and of what `HeightsAboveGround` reads.

    The views are overwritten. Only their luminance is kept, so memory hardly grows with their number.
    """
    assert model.band_space
    total = squares = count = torch.zeros(())
    luminances = []
    for view in views:
        standardised, is_valid = (batch[0] for batch in standardise(view[None], model))
        components = _project(model.band_space.components, standardised) * is_valid
        total = total + components
        count = count + is_valid
        if model.spec.several_views:
            squares = squares + components.square()
            luminances.append(torch.where(is_valid, standardised.mean(0), torch.inf))
    mean = total / count.clamp(min=1)
    differences = histograms = None
    if model.spec.several_views:
        spread = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        luminance = torch.stack(luminances)
        differences = torch.cat([(spread + _LOG_FLOOR).log(), _quantiles(luminance, count)])
        differences = _pooled(differences, count > 1, _VIEW_SIGMA)
        if model.spec.local_histograms:
            shares = _histograms(luminance, torch.from_numpy(model.band_space.bin_edges)) / count.clamp(min=1)
            histograms = _pooled(shares, count > 1, _HISTOGRAM_SIGMA).sqrt()
    has_height = torch.zeros_like(count, dtype=torch.bool) if heights is None else heights.sum(0).isfinite()
    height_features = None if heights is None else height_planes(heights)
    return Planes(fill_holes(mean, count > 0), count, differences, histograms, height_features, has_height)


def colours_of(model: SceneModel, views: Iterable[Tensor]) -> Tensor:
    """Return the mean of some views, which are overwritten, as a picture: 3 x height x width RGB on 0..1."""
    space = model.band_space
    assert space
    total = count = torch.zeros(())
    for view in views:
        standardised, is_valid = (batch[0] for batch in standardise(view[None], model))
        total = total + _project(space.colours, standardised) * is_valid
        count = count + is_valid
    mean = fill_holes(total / count.clamp(min=1), count > 0)
    return (mean + torch.from_numpy(space.colour_offsets).to(mean.device)[:, None, None]).clamp(0, 1)


def height_planes(heights: Tensor) -> Tensor:
    """Turn what `HeightsAboveGround` reads into HEIGHT_PLANES x height x width. The first is a log of the height."""
    is_valid = heights.sum(0).isfinite()
    above_ground = fill_holes(heights[1:], is_valid)
    # Dividing by the blurred mask leaves the voids out of the local mean.
    local_sums = blur(torch.stack([torch.where(is_valid, heights[0], 0), is_valid.float()]), 1)
    bumps = fill_holes((heights[:1] - local_sums[0] / local_sums[1]).abs(), is_valid)
    return torch.cat(
        [
            above_ground.clamp(max=_MAX_HEIGHT).log1p() / 2,
            above_ground.clamp(max=_LOW_HEIGHT) / _LOW_HEIGHT,
            *((blur(bumps, sigma) + _LOG_FLOOR).log() for sigma in _ROUGHNESS_SIGMAS),
        ]
    )


def local_contrast(plane: Tensor, sigma: float) -> Tensor:
    """Return the logarithm of the standard deviation around each pixel of 1 x height x width."""
    mean, mean_square = blur(torch.cat([plane, plane.square()]), sigma)
    return ((mean_square - mean.square()).clamp(min=0).sqrt() + _LOG_FLOOR).log()[None]


def _pooled(planes: Tensor, is_valid: Tensor, sigma: float) -> Tensor:
    """Return planes that are blurred among their valid pixels. Under a single view there are none, and no work."""
    return blur(fill_holes(planes, is_valid), sigma) if is_valid.any() else planes.zero_()


def _project(matrix: np.ndarray, planes: Tensor) -> Tensor:
    """Return outputs x bands times bands x height x width."""
    return torch.tensordot(torch.from_numpy(matrix).to(planes.device), planes, 1)


def _quantiles(luminance: Tensor, count: Tensor) -> Tensor:
    """Return the quantiles, by the nearest rank, of views x height x width values that are infinite where missing."""
    levels = torch.tensor(_LUMINANCE_QUANTILES, device=count.device)[:, None, None]
    ranks = (levels * (count - 1).clamp(min=0)).round().long()
    return luminance.sort(0).values.gather(0, ranks).nan_to_num(posinf=0)


def _histograms(luminance: Tensor, edges: Tensor) -> Tensor:
    """Count views x height x width values, which are infinite where missing, into bins x height x width."""
    counts = luminance.new_zeros(HISTOGRAM_BINS, *luminance.shape[1:])
    return counts.scatter_add_(0, torch.bucketize(luminance, edges.to(counts.device)), luminance.isfinite().float())
