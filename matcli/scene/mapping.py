"""Running a scene model over aligned views, tile by tile, and joining the views' answers into one map."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from matcli.allocator import return_freed_memory
from matcli.geo.legends import UNLABELLED
from matcli.imaging.spectra import spectra_across_views
from matcli.nets import crf
from matcli.nets.cell_encoder import CELL
from matcli.nets.segmenters import Segmenter
from matcli.nets.tuning import fold_batch_norm, load_stored_weights
from matcli.scene.crops import look_up_histograms
from matcli.scene.familiarity import familiarity
from matcli.scene.model import SceneModel
from matcli.scene.planes import Planes, blank_planes, read_planes, standardise
from matcli.scene.probe import pixel_classifier
from matcli.scene.probe.blocks import CellFeatures, cells_over
from matcli.scene.probe.network import SceneProbe
from matcli.scene.segmenters import build_segmenter
from matcli.scene.tally import Tally
from matcli.scene.views import Views
from matcli.tiles import Shape, Window, tiles
from matcli.training.placement import Placement

# These are in pixels. The docstring of `Segmenter` states the first two as part of its contract.
# Tiles start on multiples of the coarsest stride, so that they sample the scene just as one pass would.
_ALIGNMENT = 64
_MARGIN = 192  # What a segmenter sees around a tile, so that tiles leave no seams.
_MAX_TILE_SIDE = 1536
_MAX_PROBE_TILE_SIDE = 768
_PIXEL_NET_TILE_SIDE = 256

_MAX_TILE_VALUES = 60_000_000  # Bounds a tile's pixels times the numbers that are held for each.
_VALUES_PER_PLANE = 8  # Each plane is held beside its blurs and their copies.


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
        self.tile_side = _round_up(tile) if tile else None
        if isinstance(self.net, Segmenter):
            self.net = placement.move_module(fold_batch_norm(self.net, *_example_inputs(model)))
            if placement.bf16:  # Autocast would otherwise convert the weights for every view of every tile.
                for module in self.net.modules():
                    if isinstance(module, torch.nn.Conv2d):
                        module.bfloat16()
        self.net.to(placement.device)
        self.start = None
        if model.start_weights:
            self.start = pixel_classifier.PixelClassifier(blank_planes(model), 0, len(model.legend))
            load_stored_weights(self.start, model.start_weights)
            self.start.to(placement.device)
        # How far beyond a tile the classes are worked out, because they have an effect on it.
        reach = self.net.reach if isinstance(self.net, SceneProbe) else pixel_classifier.REACH * bool(model.band_space)
        reach += sum(model.spec.edge_steps) + crf.REACH * use_crf
        self.reach = math.ceil(reach / CELL) * CELL

    def tiles(self, views: Views) -> list[Window]:
        """Return the tiles in which a scene is mapped."""
        side = self.tile_side or _round_up(_default_tile_side(self.model, len(views.readers)))
        height, width = (self._even_tile_length(length, side) for length in views.shape)
        return list(tiles(views.shape, (height, width)))

    def map(self, views: Views, wanted: Sequence[Window]) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """Yield each of the `wanted` tiles with its uint16 class ids and its float32 confidence, as height x width.

        Where no view sees a pixel, its id is UNLABELLED and its confidence is NaN.
        """
        cells = None
        if isinstance(self.net, SceneProbe):
            cells = CellFeatures.of_views(self.model, self.net.encoder, views, self.placement)
        for tile in wanted:
            ids, confidence = self._map_tile(views, tile, cells)
            if self.model.spec.backbone and len(wanted) > 1:
                return_freed_memory()
            yield tile, ids, confidence

    def _even_tile_length(self, length: int, side: int) -> int:
        """Return the length of the tiles, of about `side`, that divide one side of the scene evenly."""
        # The scene's own edges need no margin, which leaves room for more of it.
        count = math.ceil(max(length - 2 * max(self.margin, self.reach), 1) / side)
        return _round_up(length / count)

    @torch.inference_mode()
    def _map_tile(self, views: Views, tile: Window, cells: CellFeatures | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the class ids and the confidence of one tile. `cells` are the scene's, if the model is a probe."""
        model = self.model
        area = tile.grown(self.reach).clipped(views.shape)
        in_area = tile.slices(area)
        planes = read_planes(model, views, area, self.placement.device) if model.band_space else None
        if planes and not planes.count[in_area].any():
            return np.full(tile.shape, UNLABELLED, np.uint16), np.full(tile.shape, np.nan, np.float32)
        counts_votes = self.voting and len(views.scored) > 1 and model.spec.scores_each_view
        tally = Tally(area, len(model.legend), self.placement.device, counts_votes)
        if cells and planes:
            self._add_probe(tally, planes, cells)
        elif model.spec.scores_each_view:
            if self.start and planes:
                tally.start = self.start(planes, None).permute(1, 2, 0)
            self._add_views(tally, views, tile)
        else:
            self._add_spectra(tally, views)
        if model.spec.edge_steps and planes:
            tally.follow_edges(planes.guide, model.spec.edge_steps)
        if self.use_crf:
            tally.refine_with_crf()
        best, confidence = tally.result()
        if model.prototypes and planes:
            confidence = confidence * familiarity(planes, model.prototypes)
        return self.class_ids[best[in_area].cpu().numpy()], confidence[in_area].cpu().numpy()

    def _add_probe(self, tally: Tally, planes: Planes, cells: CellFeatures) -> None:
        """Run a scene probe on the tally's area, and store its class probabilities in the tally."""
        probabilities = self.net(planes, cells.read(cells_over(tally.area))).softmax(0)
        tally.set_probabilities(probabilities.permute(1, 2, 0), planes.count > 0, planes.bands)

    def _add_views(self, tally: Tally, views: Views, tile: Window) -> None:
        """Add a segmenter's answer for each view to the tally, whose area lies around `tile`."""
        window = self._input_window(tile, views.shape)
        histograms = self._histogram_maps(views, window)
        rows, columns = tally.area.slices(window)
        for read in views.scored:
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

    def _input_window(self, tile: Window, shape: Shape) -> Window:
        """Return the tile with its margin, in sides that the network can take. It may end a little past the scene."""
        padded_scene = Window(0, 0, _round_up(shape[0]), _round_up(shape[1]))
        grown = tile.grown(self.margin)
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

    def _add_spectra(self, tally: Tally, views: Views) -> None:
        """Give the tally the answer of the per-pixel network."""
        area = tally.area
        pixels = np.stack([read(area) for read in views.readers])  # Views x bands x height x width.
        spectra = spectra_across_views(pixels.reshape(*pixels.shape[:2], -1))  # Pixels x bands x quantiles.
        inputs, is_valid = standardise(torch.from_numpy(spectra).to(self.placement.device), self.model)
        probabilities = self.net(inputs.flatten(1)).softmax(1).reshape(*area.shape, -1)
        medians = inputs[..., inputs.shape[2] // 2].T.reshape(-1, *area.shape)
        tally.set_probabilities(probabilities, is_valid[:, 0].reshape(area.shape), medians)


def _default_tile_side(model: SceneModel, view_count: int) -> int:
    """Return the side of a tile in pixels, which is smaller for many bands, views and classes."""
    if not model.spec.backbone:
        return _PIXEL_NET_TILE_SIDE
    values_per_pixel = len(model.mean) + len(model.legend)
    if model.band_space:
        planes = len(blank_planes(model).stacked()) + len(model.legend) + view_count * model.spec.several_views
        values_per_pixel += _VALUES_PER_PLANE * planes // (2 if model.spec.scores_each_view else 1)
    max_side = _MAX_TILE_SIDE if model.spec.scores_each_view else _MAX_PROBE_TILE_SIDE
    return min(math.isqrt(_MAX_TILE_VALUES // values_per_pixel), max_side)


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
