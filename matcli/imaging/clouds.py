"""Finding large clouds and their shadows in aligned views, by how each view disagrees with the others.

Everything here works on reduced images, whose pixels are called cells, with NaN for nodata. A cloud is a wide patch
that is much brighter than in the other views. So is a glinting roof or lake, and so is a harvested field. But those
keep the outline that they have on the ground, and a cloud's outline is soft and lies anywhere.
"""

from dataclasses import dataclass

import cv2
import numpy as np

MIN_VIEWS = 3

_LIT_PERCENTILE = 30  # Of a view's ratios to the others. It lies above the shadows and below the clouds.
_BRIGHT_GROUND_PERCENTILE = 90
_MIN_CLOUD_RATIO = 1.5  # To the same ground in the other views.
_MIN_CLOUD_DEVIATIONS = 5  # Of the view's usual difference from the others.
_MIN_FRINGE_DEVIATIONS = 2
_MIN_FRINGE_EXCESS = 0.2  # As a share of the scene's median brightness.
_MIN_REFLECTANCE_EXCESS = 0.1
_MAX_SHADOW_RATIO = 0.65
_SHADOW_FRINGE_RATIO = 0.8
_FRINGE_WIDTHS = 3  # A cloud's thin fringe reaches at most this many of its smallest widths further.
_MARGIN = 2  # In cells.

_MIN_FILLED_SHARE = 0.9  # Of the valid cells in a square, for a patch to hold that square.
_MIN_VALID_SHARE = 0.4
_STRONG_EDGE_PERCENTILE = 60
_MIN_PARALLEL_COSINE = 0.9
_MAX_GROUND_OUTLINE = 0.35  # The share of a cloud's outline that may run along the ground's edges, as by chance.
_MIN_SHARP_STEP = 0.8  # The share of an edge's rise over seven cells that a sharp one makes within three.
_MAX_SHARP_OUTLINE = 0.5
_MIN_VISIBLE_CORRELATION = 0.5  # With this much of its detail, the ground is not covered.
_MIN_VISIBLE_CONTRAST = 0.7
_MAX_OVERCAST_CONTRAST = 0.3
_MAX_OVERCAST_CORRELATION = 0.2
_MIN_OVERCAST_GAIN = 2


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
        self._edges = _strong_edges([self._visible.ground, self._infrared.ground])
        self._ground_detail = _detail(self._visible.ground)

    def clouds(self, index: int) -> np.ndarray:
        """Return the cells of a view that clouds cover, as height x width booleans."""
        if (overcast := self._overcast(index)) is not None:
            return overcast
        view = self._visible.view(index)
        ground = self._visible.ground
        excess = view - ground
        typical = _percentile(ground, 50)
        # Clouds only brighten, so the darker side tells how much clear ground varies. It is 0 where the view is the
        # consensus, which says nothing.
        deviation = np.nan_to_num(_percentile(-excess[excess < 0], 68))
        floor = _MIN_REFLECTANCE_EXCESS if self._scale.is_reflectance else 0
        is_bright = (
            (excess > max(typical, _MIN_CLOUD_DEVIATIONS * deviation, floor))
            & (view > _MIN_CLOUD_RATIO * ground)
            & (view > _percentile(ground, _BRIGHT_GROUND_PERCENTILE))
        )
        cores = self._patches_off_the_ground(is_bright, excess, index)
        if not cores.any():
            return cores
        min_excess = max(_MIN_FRINGE_EXCESS * typical, _MIN_FRINGE_DEVIATIONS * deviation)
        return self._with_fringe(cores, _local_mean(excess, 3) > min_excess)

    def shadows(self, index: int, clouds: np.ndarray) -> np.ndarray:
        """Return the cells of a view that lie in the shadow of its `clouds`. A view without any has none."""
        if not clouds.any():
            return clouds
        ground = self._infrared.ground
        shortfall = ground - self._infrared.view(index)
        # Water and other dark ground vary by any factor, and a shadow hardly changes them.
        ground = np.maximum(ground, _percentile(ground, 50))
        is_dark = (shortfall > (1 - _MAX_SHADOW_RATIO) * ground) & ~clouds
        cores = self._patches_off_the_ground(is_dark, shortfall)
        return self._with_fringe(cores, _local_mean(shortfall, 3) > (1 - _SHADOW_FRINGE_RATIO) * ground) & ~clouds

    def _overcast(self, index: int) -> np.ndarray | None:
        """Return the cells under a cloud that covers so much of a view that it was taken for the view's exposure.

        Such a view is bright and blank, while the others agree on the ground's detail. Any other view gives None.
        """
        gain = self._visible.gains[index]
        if not gain > _MIN_OVERCAST_GAIN:
            return None
        view = self._visible.view(index) * gain
        is_bright = view > _MIN_CLOUD_RATIO * self._visible.ground
        inside = ~_grown(np.isfinite(view) & ~is_bright, self._scale.min_width) & (self._visible.counts >= MIN_VIEWS)

        def agreement(other: int) -> np.ndarray:
            detail = _detail(self._visible.view(other))
            return np.array(_agreement(detail, self._ground_detail, inside.astype(int), 2))[:, 1]

        correlation, contrast = agreement(index)
        is_blank = abs(correlation) < _MAX_OVERCAST_CORRELATION and contrast < _MAX_OVERCAST_CONTRAST
        others = (other for other in range(len(self._visible.gains)) if other != index)
        if is_blank and sum(agreement(other)[0] > _MIN_VISIBLE_CORRELATION for other in others) >= 2:
            return self._with_fringe(inside, is_bright | np.isnan(view))
        return None

    def _patches_off_the_ground(
        self, is_odd: np.ndarray, difference: np.ndarray, bright_view: int | None = None
    ) -> np.ndarray:
        """Return the wide patches of `is_odd` whose outlines do not belong to the ground.

        Args:
            is_odd: The cells in which a view differs greatly from the others.
            difference: By how much it does.
            bright_view: The view's index, if the patches are bright. They must then also hide the ground.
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

        def share_of_outline(holds: np.ndarray) -> np.ndarray:
            return _sums(holds[outline], patches[outline], count) / _sums(1, patches[outline], count).clip(1)

        is_ground = share_of_outline(_runs_along(difference, self._edges)) > _MAX_GROUND_OUTLINE
        if self._scale.has_soft_clouds:
            is_sharp = _local_range(difference, 3) > _MIN_SHARP_STEP * _local_range(difference, 7)
            is_ground |= share_of_outline(is_sharp) > _MAX_SHARP_OUTLINE
        if bright_view is not None:
            is_ground |= self._shows_ground(bright_view, patches * (centres & is_valid), count)
        is_ground[0] = True
        return ~is_ground[patches]

    def _shows_ground(self, index: int, patches: np.ndarray, count: int) -> np.ndarray:
        """Return for each of a view's bright patches whether it has the ground's detail, or its very values."""
        view = self._visible.view(index)
        correlation, contrast = _agreement(_detail(view), self._ground_detail, patches, count)
        has_detail = (correlation > _MIN_VISIBLE_CORRELATION) & (contrast > _MIN_VISIBLE_CONTRAST)
        # If much of a view lies in shadow, that was taken for its exposure, and its sunlit ground seems bright.
        as_given = view * self._visible.gains[index]
        own, usual = (_sums(plane.ravel(), patches.ravel(), count) for plane in (as_given, self._visible.ground))
        return has_detail | ((own < _MIN_CLOUD_RATIO * usual) & (usual < _MIN_CLOUD_RATIO * own))

    def _with_fringe(self, cores: np.ndarray, is_fringe: np.ndarray) -> np.ndarray:
        """Return the cores with the nearby cells of `is_fringe` that connect to them, and with a margin."""
        near = cores | (is_fringe & _grown(cores, _FRINGE_WIDTHS * self._scale.min_width))
        _, patches = cv2.connectedComponents(near.view(np.uint8))
        return _grown(np.isin(patches, np.unique_values(patches[cores])), _MARGIN)


def _percentile(values: np.ndarray, percent: float) -> float:
    """Return a percentile of the finite values, or NaN if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.percentile(finite, percent)) if finite.size else np.nan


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
    """Return each cell's gradient as a complex number. It is 0 beside nodata."""
    across, down = (np.nan_to_num(cv2.Sobel(image, -1, *order)) for order in ((1, 0), (0, 1)))
    return across + 1j * down


def _strong_edges(planes: list[np.ndarray]) -> np.ndarray:
    """Return the direction across each strong edge of the ground as a complex number of length 1, and elsewhere 0."""
    gradients = np.array([_gradient(plane) for plane in planes])
    for gradient in gradients:
        lengths = np.abs(gradient)
        gradient /= np.nan_to_num(_percentile(lengths[lengths > 0], _STRONG_EDGE_PERCENTILE), nan=1)
    strongest = np.take_along_axis(gradients, np.abs(gradients).argmax(0)[None], 0)[0]
    return np.where(np.abs(strongest) > 1, np.sign(strongest), 0)


def _runs_along(image: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the cells at which an image's contours are parallel to the `edges` from `_strong_edges`."""
    return np.abs((np.sign(_gradient(image)) * edges.conj()).real) > _MIN_PARALLEL_COSINE


def _sums(values: np.ndarray | int, patches: np.ndarray, count: int) -> np.ndarray:
    """Return the sum of the values in each of `count` patches. `patches` has the number of each value's patch."""
    return np.bincount(patches, np.broadcast_to(values, patches.shape), count)


def _agreement(
    detail: np.ndarray, ground_detail: np.ndarray, patches: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each patch the correlation of a view's detail with the ground's, and the ratio of their contrasts."""
    both = np.isfinite(detail) & np.isfinite(ground_detail)
    own, ground = detail[both], ground_detail[both]
    products, own_squares, ground_squares = (
        _sums(term, patches[both], count) for term in (own * ground, own**2, ground**2)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(products / np.sqrt(own_squares * ground_squares)), np.sqrt(own_squares / ground_squares)
