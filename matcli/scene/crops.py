"""Training crops of scenes (thesis 4.4.1): one random warp for the views, the superpixels and the labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import cv2
import numpy as np

from matcli.scene.views import Views
from matcli.tiles import Window

_MAX_ROTATION = math.radians(10)
_EXTRA_VIEW_TRIES = 8  # How many more views than a crop needs are tried, to find those that see its anchor.


@dataclass(frozen=True)
class LabelledScene:
    """A scene that is ready to be sampled. Class numbers count from 0, in the order of the model's legend.

    Attributes:
        labels: The mask's own ids, as height x width.
        classes: The class number of each of those ids, or -1 for none.
        anchors: For each class number in the scene, a random sample of its pixels, as count x (row, column).
        areas: The number of labelled pixels of each class.
        views: Its imagery.
        start: The logits of the closed-form start as height x width x classes, if the network is to correct those.
    """

    labels: np.ndarray
    classes: np.ndarray
    anchors: dict[int, np.ndarray]
    areas: np.ndarray
    views: Views
    start: np.ndarray | None = None

    @property
    def view_count(self) -> int:
        """The number of images that show this scene."""
        return len(self.views.readers)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the scene, in pixels."""
        height, width = self.labels.shape
        return height, width


@dataclass(frozen=True)
class Crop:
    """One training example.

    Attributes:
        views: Views x height x width x bands, with NaN for nodata.
        labels: Height x width class numbers, or -1 for none.
        histograms: For each stride, (height / stride) x (width / stride) x bins. It is empty if the scene has none.
        start: The scene's `start` as height x width x classes, if it has one.
    """

    views: np.ndarray
    labels: np.ndarray
    histograms: list[np.ndarray]
    start: np.ndarray | None


def look_up_histograms(table: np.ndarray, segments: np.ndarray, strides: Sequence[int]) -> list[np.ndarray]:
    """Return, for each stride, the histogram at the middle of each cell, as rows x columns x bins.

    `table` is superpixel ids x bins, and `segments` is height x width ids. No histogram is made for single pixels.
    """
    return [table[segments[stride // 2 :: stride, stride // 2 :: stride]] for stride in strides]


def draw_index(cumulative_chances: np.ndarray, random: np.random.Generator) -> int:
    """Return a random index, given the running sum of each index's chance."""
    return int(np.searchsorted(cumulative_chances, random.random() * cumulative_chances[-1], "right"))


class CropSampler:
    """Makes randomly zoomed, rotated and flipped crops, each around a labelled pixel that is called its anchor.

    Args:
        scenes: The scenes to draw from.
        size: The side of a crop, in pixels.
        zooms: The lowest and the highest magnification.
        views: The number of views in each crop.
        strides: The strides at which to give histograms.
        area_power: A class is drawn in proportion to this power of its area.
        seed: The same seed and crop number give the same crop.
    """

    def __init__(
        self,
        scenes: Sequence[LabelledScene],
        size: int,
        zooms: tuple[float, float],
        views: int,
        strides: Sequence[int],
        seed: int,
        area_power: float,
    ) -> None:
        self.scenes = scenes
        self.size = size
        self.zooms = zooms
        self.views = views
        self.strides = strides
        self.seed = seed
        areas = np.array([scene.areas for scene in scenes], float)  # Scenes x classes.
        class_areas = areas.sum(0)
        chances = areas / class_areas * class_areas**area_power
        self._cumulative_chances = (chances / chances.sum()).cumsum()

    def __call__(self, number: int) -> Crop:
        """Return the crop with this number."""
        random = np.random.default_rng([self.seed, number])
        scene, anchor = self._draw_anchor(random)
        rows, columns = self._draw_positions(random, anchor, scene.shape)
        window = Window.around(rows.min(), columns.min(), rows.max(), columns.max())
        rows = (rows - window.top).astype(np.float32)
        columns = (columns - window.left).astype(np.float32)
        views = [
            np.stack([cv2.remap(band, columns, rows, cv2.INTER_LINEAR) for band in pixels], axis=2)
            for pixels in self._draw_views(random, scene, anchor, window)
        ]
        # Ids cannot be interpolated, so they come from the nearest pixel, by its flat index in the window.
        nearest = np.rint(rows).astype(np.intp) * window.width + np.rint(columns).astype(np.intp)
        inside = window.clipped(scene.shape)
        classes = scene.classes[scene.labels[inside.slices()]]
        labels = _padded(classes, inside, window, fill=-1).take(nearest)
        histograms = []
        if scene.views.read_segments and scene.views.histograms is not None:
            segments = _padded(scene.views.read_segments(inside), inside, window, fill=0).take(nearest)
            histograms = look_up_histograms(scene.views.histograms, segments, self.strides)
        start = None
        if scene.start is not None:
            start = _padded(scene.start[inside.slices()], inside, window, fill=0).reshape(window.area, -1)[nearest]
        return Crop(np.stack(views), labels, histograms, start)

    def _draw_anchor(self, random: np.random.Generator) -> tuple[LabelledScene, np.ndarray]:
        """Return a scene, and the row and column of one of its labelled pixels."""
        drawn = draw_index(self._cumulative_chances, random)
        scene_index, label = divmod(drawn, len(self.scenes[0].areas))
        scene = self.scenes[scene_index]
        return scene, random.choice(scene.anchors[label])

    def _draw_positions(self, random: np.random.Generator, anchor: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the scene's row and column under each pixel of a crop, as 2 x size x size.

        The crop is placed near the anchor, and mostly inside the scene.
        """
        pixel_step = math.exp(-random.uniform(*np.log(self.zooms)))  # The scene's pixels for each of the crop's.
        half_side = pixel_step * self.size / 2
        border = np.minimum(0.8 * half_side, np.array(shape) / 2)
        centre = np.clip(anchor + random.uniform(-0.75, 0.75, 2) * half_side, border, shape - border)
        angle = random.uniform(-_MAX_ROTATION, _MAX_ROTATION)
        flips = random.choice([-1, 1], 2)
        matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        matrix *= pixel_step * flips
        offsets = np.arange(self.size) - (self.size - 1) / 2
        row_centres = centre[:, None] + matrix[:, :1] * offsets
        along_rows = matrix[:, 1:] * offsets
        return row_centres[:, :, None] + along_rows[:, None, :]

    def _draw_views(
        self, random: np.random.Generator, scene: LabelledScene, anchor: np.ndarray, window: Window
    ) -> list[np.ndarray]:
        """Return a window of random views, each as bands x height x width. They repeat if there are too few.

        Views in which the anchor is not under cloud or hidden are preferred.
        """
        candidates = random.permutation(scene.view_count)[: self.views + _EXTRA_VIEW_TRIES].tolist()
        readers = scene.views.readers
        clear_views = []
        if scene.view_count > self.views:
            anchor_pixel = Window(int(anchor[0]), int(anchor[1]), 1, 1)
            seeing_anchor = (view for view in candidates if np.isfinite(readers[view](anchor_pixel)).all())
            clear_views = list(islice(seeing_anchor, self.views))
        chosen = islice(cycle(clear_views or candidates), self.views)
        return [readers[view](window) for view in chosen]


def _padded(values: np.ndarray, inside: Window, window: Window, fill: int) -> np.ndarray:
    """Return an array that covers `window`, with `values` at `inside` and `fill` around them."""
    result = np.full(window.shape + values.shape[2:], fill, values.dtype)
    result[inside.slices(window)] = values
    return result
