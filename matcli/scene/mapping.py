"""Running a scene model over aligned views, tile by tile, and joining the views' answers into one map."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from matcli.geo.legends import UNLABELLED
from matcli.nets import crf
from matcli.nets.segmenters import Segmenter
from matcli.nets.tuning import fold_batch_norm
from matcli.progress import track
from matcli.scene.crops import look_up_histograms
from matcli.scene.model import SceneModel
from matcli.scene.segmenters import build_segmenter, standardise
from matcli.tiles import Shape, Window, tiles
from matcli.training.hardware import return_freed_memory
from matcli.training.placement import Placement

# These are in pixels. The docstring of `Segmenter` states the first two as part of its contract.
# Tiles start on multiples of the coarsest stride, so that they sample the scene just as one pass would.
_ALIGNMENT = 64
_MARGIN = 192  # What a segmenter sees around a tile, so that tiles leave no seams.
_MAX_TILE_SIDE = 2048
_PIXEL_NET_TILE_SIDE = 256
_STRIP_HEIGHT = 64

_MAX_TILE_VALUES = 60_000_000  # Bounds a tile's pixels times its bands and classes.
_TIE_BREAK = 1e-3  # This much of a view's probabilities is added to its vote.


@dataclass(frozen=True)
class Views:
    """The aligned views of one scene.

    Attributes:
        shape: The scene's height and width.
        readers: For each view, a function that returns a window as float32 bands x height x width. It is NaN for
            nodata, and outside the scene.
        read_segments: Returns the superpixel ids of a window inside the scene, if the model takes histograms.
        histograms: Their angular histograms, as superpixel ids x bins.
    """

    shape: Shape
    readers: Sequence[Callable[[Window], np.ndarray]]
    read_segments: Callable[[Window], np.ndarray] | None = None
    histograms: np.ndarray | None = None


class Mapper:
    """A scene model that is ready to make maps.

    Args:
        model: The trained model.
        placement: The device and the precision.
        voting: Whether each view votes for its best class. Otherwise the views' probabilities are averaged.
        use_crf: Whether to refine the map with a conditional random field (CRF). That always averages.
        tile: The side of a tile in pixels, or None to fit it to the number of bands and classes.
    """

    def __init__(self, model: SceneModel, placement: Placement, voting: bool, use_crf: bool, tile: int | None) -> None:
        self.model = model
        self.placement = placement
        self.voting = voting and not use_crf
        self.use_crf = use_crf
        self.class_ids = np.array([UNLABELLED, *model.legend], np.uint16)
        self.net = build_segmenter(model).eval()
        self.margin = _round_up(_MARGIN + self.net.context_reach) if isinstance(self.net, Segmenter) else 0
        self.tile_side = _round_up(tile or _default_tile_side(model))
        if model.spec.backbone:
            self.net = placement.move_module(fold_batch_norm(self.net, *_example_inputs(model)))
            if placement.bf16:  # Autocast would otherwise convert the weights for every view of every tile.
                for module in self.net.modules():
                    if isinstance(module, torch.nn.Conv2d):
                        module.bfloat16()
        self.net.to(placement.device)

    def map(self, views: Views) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """Yield each tile with its uint16 class ids and its float32 confidence, both as height x width.

        Where no view sees a pixel, its id is UNLABELLED and its confidence is NaN.
        """
        height, width = views.shape
        all_tiles = list(tiles(views.shape, (self._even_tile_length(height), self._even_tile_length(width))))
        for tile in track(all_tiles, "mapping", len(all_tiles)):
            ids, confidence = self._map_tile(views, tile)
            if self.margin:
                return_freed_memory()
            yield tile, ids, confidence

    def _even_tile_length(self, length: int) -> int:
        """Return the length of the tiles that divide one side of the scene about evenly."""
        # The scene's own edges need no margin, which leaves room for more of it.
        count = math.ceil(max(length - 2 * self.margin, 1) / self.tile_side)
        return _round_up(length / count)

    @torch.inference_mode()
    def _map_tile(self, views: Views, tile: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the class ids and the confidence of one tile."""
        area = tile.grown(_round_up(crf.REACH)).clipped(views.shape) if self.use_crf else tile
        counts_votes = self.voting and len(views.readers) > 1 and bool(self.model.spec.backbone)
        tally = _Tally(area, len(self.model.legend), self.placement.device, counts_votes)
        if self.model.spec.backbone:
            self._add_views(tally, views)
        else:
            self._add_spectra(tally, views)
        if self.use_crf:
            tally.refine_with_crf()
        best, confidence = tally.result()
        in_area = tile.slices(area)
        return self.class_ids[best[in_area].cpu().numpy()], confidence[in_area].cpu().numpy()

    def _add_views(self, tally: "_Tally", views: Views) -> None:
        """Add a segmenter's answer for each view to the tally."""
        window = self._input_window(tally.area, views.shape)
        histograms = self._histogram_maps(views, window)
        rows, columns = tally.area.slices(window)
        for read in views.readers:
            images, is_valid = standardise(torch.from_numpy(read(window)).to(self.placement.device)[None], self.model)
            seen = is_valid[0, rows, columns]
            if not seen.any():
                continue
            if self.use_crf:
                tally.guide = tally.guide + images[0, :, rows, columns] * seen
            images = images.to(torch.bfloat16 if self.placement.bf16 else None, memory_format=torch.channels_last)
            with self.placement.autocast():
                scores = self.net(images, histograms).fine.float()
            tally.add_scores(scores, seen, window)

    def _input_window(self, area: Window, shape: Shape) -> Window:
        """Return the area with its margin, in sides that the network can take. It may end a little past the scene."""
        padded_scene = Window(0, 0, _round_up(shape[0]), _round_up(shape[1]))
        grown = area.grown(self.margin)
        return Window(grown.top, grown.left, _round_up(grown.height), _round_up(grown.width)).overlap(padded_scene)

    def _histogram_maps(self, views: Views, window: Window) -> list[Tensor]:
        """Return the window's histograms as 1 x bins x rows x columns for each stride, if the scene has any."""
        if not views.read_segments or views.histograms is None:
            return []
        inside = window.clipped(views.shape)
        segments = np.zeros(window.shape, np.uint32)
        segments[inside.slices(window)] = views.read_segments(inside)
        by_stride = look_up_histograms(views.histograms, segments, self.model.spec.histogram_strides)
        return [self.placement.to_maps(histograms[None]) for histograms in by_stride]

    def _add_spectra(self, tally: "_Tally", views: Views) -> None:
        """Add the answer of the per-pixel network to the tally. It sees all the views at once, and counts as one."""
        from matcli.imaging.spectra import spectra_across_views

        area = tally.area
        pixels = np.stack([read(area) for read in views.readers])  # Views x bands x height x width.
        spectra = spectra_across_views(pixels.reshape(*pixels.shape[:2], -1))  # Pixels x bands x quantiles.
        inputs, is_valid = standardise(torch.from_numpy(spectra).to(self.placement.device), self.model)
        probabilities = self.net(inputs.flatten(1)).softmax(1).reshape(*area.shape, -1)
        tally.count += is_valid[:, 0].reshape(area.shape)
        tally.total += probabilities * tally.count[..., None]
        medians = inputs[..., inputs.shape[2] // 2]
        tally.guide = medians.T.reshape(-1, *area.shape) * tally.count


class _Tally:
    """The sum of the views' answers for each pixel of an area.

    Attributes:
        area: The window of the scene that it covers.
        counts_votes: Whether it sums votes, and not probabilities.
        total: That sum, as height x width x classes.
        count: How many views see each pixel, as height x width.
        guide: For the CRF, the sum of those views' standardised pixels, as bands x height x width. It starts as 0.
    """

    def __init__(self, area: Window, classes: int, device: torch.device, counts_votes: bool) -> None:
        self.area = area
        self.counts_votes = counts_votes
        self.total = torch.zeros(*area.shape, classes, device=device)
        self.count = torch.zeros(area.shape, device=device)
        self.guide = torch.zeros((), device=device)

    def add_scores(self, scores: Tensor, seen: Tensor, window: Window) -> None:
        """Add one view's logits, 1 x classes x rows x columns, which cover `window` at a reduced size.

        `seen` tells which pixels of the area the view sees. The logits are upsampled in strips that stay in the cache.
        """
        stride = window.height // scores.shape[2]
        _, columns = self.area.slices(window)
        for top in range(0, self.area.height, _STRIP_HEIGHT):
            rows = slice(top, top + _STRIP_HEIGHT)
            top_in_window = self.area.top - window.top + top
            # Interpolation needs one more row of cells on each side.
            first_cell = max(top_in_window // stride - 1, 0)
            end_cell = (top_in_window + _STRIP_HEIGHT) // stride + 2
            upsampled = functional.interpolate(scores[:, :, first_cell:end_cell], scale_factor=stride, mode="bilinear")
            skipped_rows = top_in_window - first_cell * stride
            logits = upsampled[0].permute(1, 2, 0)[skipped_rows : skipped_rows + len(seen[rows]), columns]
            answers = logits.softmax(2)
            if self.counts_votes:
                best = answers.argmax(2, keepdim=True)
                answers.mul_(_TIE_BREAK).scatter_add_(2, best, torch.ones_like(best, dtype=answers.dtype))
            self.total[rows].addcmul_(answers, seen[rows, :, None].float())
        self.count += seen

    def refine_with_crf(self) -> None:
        """Smooth the mean probabilities within the regions of the mean image."""
        if not self.count.any():
            return
        count = self.count[..., None]
        probabilities = (self.total / count.clamp(min=1)).permute(2, 0, 1).contiguous()
        self.total = crf.refine(probabilities, self.guide / self.count).permute(1, 2, 0) * count

    def result(self) -> tuple[Tensor, Tensor]:
        """Return each pixel's best class and its share of the votes or its mean probability, as height x width.

        The classes count from 1. A pixel that no view sees has the class 0 and a share of NaN.
        """
        highest, best = self.total.max(2)
        if self.counts_votes:
            highest = highest.floor()  # Drops what was added to break ties.
        return torch.where(self.count > 0, best + 1, 0), highest / self.count


def _default_tile_side(model: SceneModel) -> int:
    """Return the side of a tile in pixels, which is smaller for many bands and classes."""
    if not model.spec.backbone:
        return _PIXEL_NET_TILE_SIDE
    values_per_pixel = len(model.mean) + len(model.legend)
    return min(math.isqrt(_MAX_TILE_VALUES // values_per_pixel), _MAX_TILE_SIDE)


def _example_inputs(model: SceneModel) -> tuple[Tensor, list[Tensor]]:
    """Return a small random image and its histograms, as the model's segmenter takes them."""
    generator = torch.Generator().manual_seed(0)
    side = _ALIGNMENT
    strides = model.spec.histogram_strides if model.bin_count else []
    histograms = [
        torch.rand(1, model.bin_count, side // stride, side // stride, generator=generator) for stride in strides
    ]
    return torch.randn(1, len(model.mean), side, side, generator=generator), histograms


def _round_up(pixels: float) -> int:
    """Return the first multiple of `_ALIGNMENT` that is not below `pixels`."""
    return math.ceil(pixels / _ALIGNMENT) * _ALIGNMENT
