"""Finding large clouds and their shadows in aligned views, by how each view disagrees with the others.

Everything here works on reduced images, whose pixels are called cells, with NaN for nodata. A cloud is a wide patch
that is much brighter than in the other views. So is a glinting roof or lake, and so is a harvested field. But those
keep the outline that they have on the ground, and a cloud's outline is soft and lies anywhere.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

Measure = Callable[[np.ndarray], np.ndarray]  # Of each cell of an image, such as its gradient.

MIN_VIEWS = 3

_LIT_PERCENTILE = 20  # Of a view's ratios to the others. It lies above the shadows and below the clouds.
_BRIGHT_GROUND_PERCENTILE = 90
_MIN_CLOUD_RATIO = 1.5  # To the same ground in the other views.
_MIN_SHARE_OF_LEVEL = 0.9  # Of the cloud around a cell, for the cell to belong to it.
_MIN_FRINGE_DEVIATIONS = 2  # Of the clear ground's difference from the other views.
_MIN_FRINGE_EXCESS = 0.2  # As a share of the scene's median brightness.
_MIN_REFLECTANCE_EXCESS = 0.1
_MAX_HAZE_GAIN = 2
_MAX_SAME_UNITS_RATIO = 5  # A patch that is this many times darker than usual is in other units.
_MAX_SHADOW_RATIO = 0.65
_SHADOW_FRINGE_RATIO = 0.8
_MARGIN = 2  # In cells.

_MIN_FILLED_SHARE = 0.9  # Of the valid cells in a square, for a patch to hold that square.
_MIN_VALID_SHARE = 0.4
_STRONG_EDGE_PERCENTILE = 60
_MIN_PARALLEL_COSINE = 0.9
_MAX_PARALLEL_SHARE = 0.6  # Of the ground's edges on a cloud's outline. By chance, 0.29 of them run along it.
_MAX_GROUND_OUTLINE = 0.1  # The share of a cloud's outline that may run along the ground's edges in any case.
_MIN_SHORE_ROUGHNESS = 1.3  # Of the ground outside an outline, as a multiple of that inside.
_MAX_SHORE_OUTLINE = 0.25
_MIN_SHORE_WIDTHS = 4  # Of the smallest cloud. A shorter stretch looks like a shore by chance.
_MIN_SHARP_STEP = 0.9  # The share of an edge's rise over seven cells that a sharp one makes within three.
_MAX_SHARP_OUTLINE = 0.5
_MIN_VISIBLE_CORRELATION = 0.5  # With this much of its detail, the ground is not covered.
_MIN_VISIBLE_CONTRAST = 0.7
_MAX_OVERCAST_CONTRAST = 0.3
_MAX_OVERCAST_CORRELATION = 0.2


@dataclass(frozen=True)
class Scale:
    """What a scene's cells can resolve.

    Attributes:
        min_width: The width in cells of the smallest cloud to find. It is odd.
        has_soft_clouds: Whether the cells are so small that the edge of a cloud takes several.
        is_reflectance: Whether the values are reflectances.
    """

    min_width: int
    has_soft_clouds: bool
    is_reflectance: bool


class _Consensus:
    """One quantity as most views show it, whatever their exposures. `views` is views x height x width."""

    def __init__(self, views: np.ndarray) -> None:
        self._views = views
        self._totals: dict[Measure, Any] = {}
        self._lock = threading.Lock()
        self.gains = np.array([_percentile(view[view > 0], _LIT_PERCENTILE) for view in views], np.float32)
        for _ in range(2):
            self._agree()
            is_lit = self.ground > max(_percentile(self.ground, 50) / 2, 0)
            ratios = [_percentile(view[is_lit] / self.ground[is_lit], _LIT_PERCENTILE) for view in views]
            self.gains = np.array(ratios, np.float32)
            self.gains[~(self.gains > 0)] = np.nan
            self.gains /= _percentile(self.gains, 50)  # The consensus then has the units of a typical view.
        self._agree()

    def _agree(self) -> None:
        """Take the lower median of each cell, which is clear as long as half of the views are."""
        ordered = self._views / self.gains[:, None, None]
        self.counts = np.isfinite(ordered).sum(0)
        ordered.sort(0)
        self.ground = np.take_along_axis(ordered, (self.counts[None] - 1).clip(0) // 2, 0)[0]

    def view(self, index: int) -> np.ndarray:
        """Return a view at the exposure of the consensus."""
        return self._views[index] / self.gains[index]

    def of_others(self, measure: Measure, index: int) -> np.ndarray:
        """Return the mean of a measure over all views but one.

        `ground` cannot stand in for this. Where a view turns cloudy, the median passes to another view, and so it has
        a faint edge along every cloud.
        """
        with self._lock:
            if measure not in self._totals:
                self._totals[measure] = sum(self._summands(measure, view) for view in range(len(self._views)))
        total, count = self._totals[measure] - self._summands(measure, index)
        return np.where(count.real > 0, total / count.real.clip(1), np.nan)

    def _summands(self, measure: Measure, index: int) -> np.ndarray:
        """Return a view's measure with 0 for nodata, stacked on 1 for each valid cell."""
        values = measure(self.view(index))
        return np.array([np.nan_to_num(values), np.isfinite(values)])


class CloudFinder:
    """Finds the clouds in each of a scene's views.

    Args:
        visible: Views x height x width float32: the darkest of the visible bands, in which clouds stand out.
        infrared: The same for the near infrared, in which shadows and shores stand out, or else for brightness.
        scale: What the cells can resolve.
    """

    def __init__(self, visible: np.ndarray, infrared: np.ndarray, scale: Scale) -> None:
        self._scale = scale
        self._visible = _Consensus(visible)
        self._infrared = _Consensus(infrared)

    def covered(self, index: int, with_shadows: bool) -> np.ndarray:
        """Return the cells of a view that lie under clouds, or also in their shadows, as height x width booleans."""
        if (overcast := self._overcast(index)) is not None:
            return overcast
        clouds = self._clouds(index)
        # A dark patch is taken for a cloud's shadow only in a view that has clouds.
        return clouds | self._shadows(index, clouds) if with_shadows and clouds.any() else clouds

    def _clouds(self, index: int) -> np.ndarray:
        """Return the cells of a view that clouds cover."""
        view = self._visible.view(index)
        ground = self._visible.ground
        excess = view - ground
        typical = _percentile(ground, 50)
        floor = _MIN_REFLECTANCE_EXCESS if self._scale.is_reflectance else 0
        is_bright = (
            (excess > max(typical, floor))
            & (view > _MIN_CLOUD_RATIO * ground)
            & (view > _percentile(ground, _BRIGHT_GROUND_PERCENTILE))
        )
        is_bright = self._without_holes(is_bright, view)
        cores = self._patches_off_the_ground(index, is_bright, excess, must_hide=True)
        if not cores.any():
            return cores
        # A thin fringe needs a closer comparison, which allows for haze as well as for exposure.
        is_clear = np.isfinite(excess) & ~_grown(is_bright, _MARGIN)
        excess = _local_mean(view - _matched(ground, view, is_clear), 3)
        deviation = np.nan_to_num(_percentile(np.abs(excess[is_clear]), 68))
        return self._with_fringe(cores, excess > max(_MIN_FRINGE_EXCESS * typical, _MIN_FRINGE_DEVIATIONS * deviation))

    def _without_holes(self, is_bright: np.ndarray, view: np.ndarray) -> np.ndarray:
        """Return the cells that are brighter than the ground, and those beside them that are as bright as they are.

        Over bright ground a cloud has little excess. It would have holes there, whose outlines are the ground's.
        """
        level = _local_mean(np.where(is_bright, view, np.nan), self._scale.min_width)
        return is_bright | (view > _MIN_SHARE_OF_LEVEL * level)

    def _shadows(self, index: int, clouds: np.ndarray) -> np.ndarray:
        """Return the cells of a view that lie in the shadow of its `clouds`."""
        ground = self._infrared.ground
        shortfall = ground - self._infrared.view(index)
        # Water and other dark ground vary by any factor, and a shadow hardly changes them.
        ground = np.maximum(ground, _percentile(ground, 50))
        is_dark = (shortfall > (1 - _MAX_SHADOW_RATIO) * ground) & ~clouds
        cores = self._patches_off_the_ground(index, is_dark, shortfall, must_hide=False)
        return self._with_fringe(cores, _local_mean(shortfall, 3) > (1 - _SHADOW_FRINGE_RATIO) * ground)

    def _overcast(self, index: int) -> np.ndarray | None:
        """Return the cells under a cloud that covers so much of a view that it was taken for the view's exposure.

        Such a view is bright and blank, while the others agree on the ground's detail. Any other view gives None.
        """
        gain = self._visible.gains[index]
        if not gain > _MIN_CLOUD_RATIO:
            return None
        view = self._visible.view(index) * gain
        is_bright = self._without_holes(view > _MIN_CLOUD_RATIO * self._visible.ground, view)
        is_rest = np.isfinite(view) & ~is_bright
        inside = ~_grown(is_rest, self._scale.min_width) & (self._visible.counts >= MIN_VIEWS)
        if is_rest.sum() > self._scale.min_width**2:  # It has an outline, which may be the shore of a glinting sea.
            inside &= self._patches_off_the_ground(index, is_bright, view - self._visible.ground, must_hide=False)

        def agreement(other: int) -> np.ndarray:
            return np.array(self._agreement(other, inside.astype(int), 2))[:, 1]

        correlation, contrast = agreement(index)
        is_blank = abs(correlation) < _MAX_OVERCAST_CORRELATION and contrast < _MAX_OVERCAST_CONTRAST
        others = (other for other in range(len(self._visible.gains)) if other != index)
        if is_blank and sum(agreement(other)[0] > _MIN_VISIBLE_CORRELATION for other in others) >= 2:
            return self._with_fringe(inside, is_bright | np.isnan(view))
        return None

    def _patches_off_the_ground(
        self, index: int, is_odd: np.ndarray, difference: np.ndarray, must_hide: bool
    ) -> np.ndarray:
        """Return the wide patches of `is_odd` whose outlines do not belong to the ground.

        Args:
            index: The view.
            is_odd: The cells in which it differs greatly from the others.
            difference: By how much it does.
            must_hide: Whether the patches must also hide the ground, which shadows do not.
        """
        width = self._scale.min_width
        is_valid = np.isfinite(difference)
        is_judged = is_valid & (self._visible.counts >= MIN_VIEWS)
        judged_share = _local_sum(is_judged, width) / width**2
        odd_share = _local_sum(is_odd & is_judged, width) / width**2
        centres = (judged_share > _MIN_VALID_SHARE) & (odd_share > _MIN_FILLED_SHARE * judged_share)
        if not centres.any():
            return centres
        wide = _grown(centres, width // 2 + 1) & (is_odd | ~is_valid)
        count, patches = cv2.connectedComponents(wide.view(np.uint8))
        outline = wide & is_valid & _grown(is_valid & ~is_odd, 1)

        def length_where(holds: np.ndarray) -> np.ndarray:
            return np.bincount(patches[outline & holds], minlength=count)

        lengths = length_where(outline)
        is_ground = (lengths < width) | (np.bincount(patches[centres], minlength=count) == 0)
        gradients = np.array([planes.of_others(_gradient, index) for planes in (self._visible, self._infrared)])
        edges = _strong_edges(gradients)
        along = length_where(_runs_along(_local_sum(is_odd, 3), edges))
        # Where the ground is featureless, as on open water, an outline can neither follow it nor cross it.
        is_ground |= (along > _MAX_PARALLEL_SHARE * length_where(edges != 0)) & (along > _MAX_GROUND_OUTLINE * lengths)
        # A shore may have no clear edge, under trees or with the tide, but the water is smoother than the land.
        roughness = np.sqrt(np.abs(gradients[1]))  # The root lets a pier or a boat count for less.
        inside, outside = (_local_mean(np.where(cells, roughness, np.nan), width) for cells in (is_odd, ~is_odd))
        shore = length_where(outside > _MIN_SHORE_ROUGHNESS * inside)
        is_ground |= shore > np.maximum(_MAX_SHORE_OUTLINE * lengths, _MIN_SHORE_WIDTHS * width)
        if self._scale.has_soft_clouds:
            is_sharp = _local_range(difference, 3) > _MIN_SHARP_STEP * _local_range(difference, 7)
            is_ground |= length_where(is_sharp) > _MAX_SHARP_OUTLINE * lengths
        if must_hide:
            is_ground |= self._shows_ground(index, patches * (centres & is_valid), count)
        is_ground[0] = True
        return ~is_ground[patches]

    def _shows_ground(self, index: int, patches: np.ndarray, count: int) -> np.ndarray:
        """Return for each of a view's bright patches whether it has the ground's detail, or is no brighter as given."""
        correlation, contrast = self._agreement(index, patches, count)
        has_detail = (correlation > _MIN_VISIBLE_CORRELATION) & (contrast > _MIN_VISIBLE_CONTRAST)
        # If much of a view is dark, that was taken for its exposure, and its ordinary ground seems bright.
        as_given = self._visible.view(index) * self._visible.gains[index]
        own, usual = (np.bincount(patches.ravel(), plane.ravel(), count) for plane in (as_given, self._visible.ground))
        return has_detail | ((own < _MIN_CLOUD_RATIO * usual) & (usual < _MAX_SAME_UNITS_RATIO * own))

    def _agreement(self, index: int, patches: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return for each patch the correlation of a view's detail with the others', and the ratio of the contrasts."""
        own = _detail(self._visible.view(index))
        others = self._visible.of_others(_detail, index)
        both = np.isfinite(own + others)
        products, own_squares, other_squares = (
            np.bincount(patches[both], term[both], count) for term in (own * others, own**2, others**2)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(products / np.sqrt(own_squares * other_squares)), np.sqrt(own_squares / other_squares)

    def _with_fringe(self, cores: np.ndarray, is_fringe: np.ndarray) -> np.ndarray:
        """Return the cores with the nearby cells of `is_fringe` that connect to them, and with a margin."""
        near = cores | (is_fringe & _grown(cores, self._scale.min_width))
        _, patches = cv2.connectedComponents(near.view(np.uint8))
        return _grown(np.isin(patches, np.unique_values(patches[cores])), _MARGIN)


def _percentile(values: np.ndarray, percent: float) -> float:
    """Return a percentile of the finite values, or NaN if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.percentile(finite, percent)) if finite.size else np.nan


def _matched(image: np.ndarray, wanted: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Return an image with the gain and offset that give it the outer deciles of `wanted` in the chosen cells."""
    if not where.any():
        return image
    (low, high), (wanted_low, wanted_high) = (np.percentile(plane[where], [10, 90]) for plane in (image, wanted))
    gain = np.clip((wanted_high - wanted_low) / (high - low), 1 / _MAX_HAZE_GAIN, _MAX_HAZE_GAIN) if high > low else 1
    return (image - float(low)) * float(gain) + float(wanted_low)


def _local_sum(image: np.ndarray, width: int) -> np.ndarray:
    """Return the sum over the square around each cell."""
    return cv2.boxFilter(image.astype(np.float32), -1, (width, width), normalize=False, borderType=cv2.BORDER_CONSTANT)


def _local_mean(image: np.ndarray, width: int) -> np.ndarray:
    """Return the mean of the valid cells in the square around each cell."""
    is_valid = np.isfinite(image)
    counts = _local_sum(is_valid, width)
    return _local_sum(np.where(is_valid, image, 0), width) / np.where(counts > 0, counts, np.nan)


def _local_range(image: np.ndarray, width: int) -> np.ndarray:
    """Return the highest minus the lowest valid cell in the square around each cell."""
    square = np.ones((width, width), np.uint8)
    highest, negated_lowest = (cv2.dilate(np.fmax(plane, -np.inf), square) for plane in (image, -image))
    with np.errstate(over="ignore"):  # Where no cell is valid.
        return highest + negated_lowest


def _grown(cells: np.ndarray, distance: int) -> np.ndarray:
    """Return the cells that lie within so many rows and columns of a given one."""
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * distance + 1,) * 2, np.uint8)).view(bool)


def _detail(image: np.ndarray) -> np.ndarray:
    """Return how each cell differs from its surroundings."""
    return image - _local_mean(image, 5)


def _gradient(image: np.ndarray) -> np.ndarray:
    """Return each cell's gradient as a complex number."""
    return cv2.Sobel(image, -1, 1, 0) + 1j * cv2.Sobel(image, -1, 0, 1)


def _strong_edges(plane_gradients: np.ndarray) -> np.ndarray:
    """Return the direction across each strong edge of the ground as a complex number of length 1, and elsewhere 0."""
    gradients = np.nan_to_num(plane_gradients)
    for gradient in gradients:
        lengths = np.abs(gradient)
        gradient /= np.nan_to_num(_percentile(lengths[lengths > 0], _STRONG_EDGE_PERCENTILE), nan=1)
    strongest = np.take_along_axis(gradients, np.abs(gradients).argmax(0)[None], 0)[0]
    return np.where(np.abs(strongest) > 1, np.sign(strongest), 0)


def _runs_along(image: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the cells at which an image's contours are parallel to the `edges` from `_strong_edges`."""
    return np.abs((np.sign(_gradient(image)) * edges.conj()).real) > _MIN_PARALLEL_COSINE
