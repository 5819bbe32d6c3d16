"""Training crops of scenes (thesis 4.4.1): one random warp for the views, the superpixels and the labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from matcli.tiles import Window

_MAX_TURN = math.radians(10)
_VIEW_TRIES = 8
# A class is drawn in proportion to this power of its area, so that rare ones come up often enough.
_CLASS_POWER = 0.5


@dataclass(frozen=True)
class LabelledScene:
    """`labels` are ids that `classes` takes to class numbers, with -1 for none. `anchors` are some labelled pixels
    (row, column) of each class, which has `areas` pixels in all. `read_view` gives NaN where a view sees nothing."""

    labels: np.ndarray
    classes: np.ndarray
    anchors: dict[int, np.ndarray]
    areas: np.ndarray
    view_count: int
    read_view: Callable[[int, Window], np.ndarray]
    read_segments: Callable[[Window], np.ndarray] | None = None
    histograms: np.ndarray | None = None


@dataclass(frozen=True)
class Crop:
    views: np.ndarray  # views x height x width x bands, with NaN for nodata
    labels: np.ndarray  # height x width class numbers, or -1
    histograms: list[np.ndarray]  # For each stride: height x width x bins, at that stride.


def look_up_histograms(table: np.ndarray, segments: np.ndarray, strides: Sequence[int]) -> list[np.ndarray]:
    """The histogram at the middle of each feature cell. The table is never spread over single pixels."""
    return [table[segments[stride // 2 :: stride, stride // 2 :: stride]] for stride in strides]


class CropSampler:
    """The same seed and number give the same crop."""

    def __init__(
        self,
        scenes: Sequence[LabelledScene],
        size: int,
        zooms: tuple[float, float],
        views: int,
        strides: Sequence[int],
        seed: int,
    ) -> None:
        self.scenes, self.size, self.zooms, self.views = scenes, size, zooms, views
        self.strides, self.seed = strides, seed
        areas = np.array([scene.areas for scene in scenes], float)
        chances = areas / areas.sum(0) * areas.sum(0) ** _CLASS_POWER
        self.bounds = (chances / chances.sum()).cumsum()

    def __call__(self, number: int) -> Crop:
        random = np.random.default_rng([self.seed, number])
        drawn = int(np.searchsorted(self.bounds, random.random() * self.bounds[-1], "right"))
        index, label = divmod(drawn, len(self.scenes[0].areas))
        scene = self.scenes[index]
        anchor = random.choice(scene.anchors[label])
        rows, columns = self._positions(random, anchor, scene.labels.shape)
        window = Window.around(rows.min(), columns.min(), rows.max(), columns.max())
        rows, columns = (rows - window.top).astype(np.float32), (columns - window.left).astype(np.float32)
        nearest = np.rint(rows).astype(np.intp) * window.width + np.rint(columns).astype(np.intp)
        views = np.stack(
            [
                np.stack([cv2.remap(band, columns, rows, cv2.INTER_LINEAR) for band in pixels], axis=2)
                for pixels in self._views(random, scene, anchor, window)
            ]
        )
        inside = window.clipped((scene.labels.shape[0], scene.labels.shape[1]))
        classes = _padded(scene.classes[scene.labels[inside.slices()]], inside, window, -1).take(nearest)
        histograms = []
        if scene.read_segments and scene.histograms is not None:
            segments = _padded(scene.read_segments(inside), inside, window, 0).take(nearest)
            histograms = look_up_histograms(scene.histograms, segments, self.strides)
        return Crop(views, classes, histograms)

    def _positions(self, random: np.random.Generator, anchor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The scene's rows and columns under the crop, which holds the anchor and mostly stays inside the scene."""
        step = math.exp(-random.uniform(*np.log(self.zooms)))
        reach = step * self.size / 2
        slack = np.minimum(0.8 * reach, np.array(shape) / 2)
        centre = np.clip(anchor + random.uniform(-0.75, 0.75, 2) * reach, slack, shape - slack)
        turn = random.uniform(-_MAX_TURN, _MAX_TURN)
        matrix = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
        matrix *= step * random.choice([-1, 1], 2)
        offsets = np.arange(self.size) - (self.size - 1) / 2
        return (centre[:, None] + matrix[:, :1] * offsets)[:, :, None] + (matrix[:, 1:] * offsets)[:, None]

    def _views(
        self, random: np.random.Generator, scene: LabelledScene, anchor: np.ndarray, window: Window
    ) -> list[np.ndarray]:
        """Random views, preferring those in which the anchor is not under cloud or hidden."""
        order = random.permutation(scene.view_count)[: self.views + _VIEW_TRIES].tolist()
        clear = []
        for view in order if scene.view_count > self.views else []:
            if np.isfinite(scene.read_view(view, Window(int(anchor[0]), int(anchor[1]), 1, 1))).all():
                clear.append(view)
            if len(clear) == self.views:
                break
        return [scene.read_view(view, window) for view in ((clear or order) * self.views)[: self.views]]


def _padded(values: np.ndarray, inside: Window, window: Window, fill: int) -> np.ndarray:
    result = np.full(window.shape, fill, values.dtype)
    result[inside.slices(window)] = values
    return result
