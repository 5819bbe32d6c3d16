"""The one registration routine: coarse-to-fine Lucas-Kanade on locally normalised images.

Normalising each neighbourhood's mean and contrast removes changes of light between dates, and robust weights remove
what has really changed. A large image is fitted as a whole at a reduced size, and then on patches.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from matcli.imaging.grey import Grey, detail, filled, moved, shrunk
from matcli.imaging.registration.lucas_kanade import SETTLED, Fit, Patch, RegistrationError, refine
from matcli.threads import ordered_map
from matcli.tiles import Window, tiles

MOTIONS = ("translation", "affine", "homography")

_OVERVIEW_SIDE = 2048
_COARSEST_SIDE = 48
_PATCH_SIDE = 192
_PATCHES_A_SIDE = 5
_PATCH_MARGIN = 24
_MIN_CORRELATION = 0.08  # Among trees, only the ground follows a drone frame's homography.
_MIN_SIGNIFICANCE = 10  # Standard errors of a correlation between unrelated images.
_ROUGHLY_SETTLED = 0.1  # Pixels; enough to start the next level from.


@dataclass(frozen=True)
class Effort:
    """`points` are compared at the last level and `rough_points` before it. Shifts are searched for at these `sides`
    in turn. No other start is tried once a fit's correlation is `convincing`."""

    points: int
    rough_points: int
    sides: tuple[int, ...]
    convincing: float
    settled: float


THOROUGH = Effort(40_000, 40_000, (400,), 0.6, SETTLED)
QUICK = Effort(5000, 1000, (64, 160), 0.5, 0.01)


def at_level(matrix: np.ndarray, factor: float) -> np.ndarray:
    """The same motion between images that are reduced `factor` times."""
    enlarge = np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])
    return np.linalg.solve(enlarge, matrix @ enlarge)


class _Pyramid:
    """Both images whole, from the overview down."""

    def __init__(self, base: Grey, other: Grey, effort: Effort) -> None:
        self.effort = effort
        self.factor = 2 ** max(
            math.ceil(math.log2(math.sqrt(max(map(math.prod, (base.shape, other.shape)))) / _OVERVIEW_SIDE)), 0
        )
        self.images = [
            [
                grey.reduced(Window(0, 0, *np.floor_divide(grey.shape, self.factor).tolist()), self.factor)
                for grey in (base, other)
            ]
        ]
        if min(side for image in self.images[0] for side in image.shape) < 16:
            raise RegistrationError("they are too small")
        while min(side for image in self.images[-1] for side in image.shape) >= 2 * _COARSEST_SIDE:
            self.images.append([shrunk(image, 2) for image in self.images[-1]])
        self.details = [list(ordered_map(detail, pair, None if pair[0].size > 10**5 else 1)) for pair in self.images]
        points = [effort.points, *[effort.rough_points] * (len(self.images) - 1)]
        self.patches = [
            Patch(first, Window(0, 0, *first.shape), second, Window(0, 0, *second.shape), count)
            for (first, second), count in zip(self.details, points, strict=True)
        ]

    def level_within(self, side: int) -> int:
        return next(
            (level for level, pair in enumerate(self.images) if pair[0].size <= side * side), len(self.images) - 1
        )

    def starts(self, motion: str) -> Iterator[tuple[int, np.ndarray]]:
        """Levels to begin at, each with a first guess at that level; the cheap ones first."""
        for side in self.effort.sides:
            level = self.level_within(side)
            start = min(level + 1, len(self.images) - 1)
            yield start, at_level(_best_shift(*self.details[level]), 2 ** (start - level))
        yield len(self.images) - 1, np.eye(3)
        level = self.level_within(_OVERVIEW_SIDE // 2)
        if motion != "translation" and (matrix := _matched_keypoints(self.images[level], motion)) is not None:
            yield level, matrix

    def descend(self, level: int, matrix: np.ndarray, motion: str) -> Fit:
        for number in range(level, -1, -1):
            settled = _ROUGHLY_SETTLED if number else self.effort.settled
            fit, significance = refine([self.patches[number]], matrix, motion, settled)
            matrix = at_level(fit.matrix, 0.5)
        _check(fit, significance, self.images[0][0].shape)
        return Fit(at_level(fit.matrix, 1 / self.factor), fit.correlation, fit.overlap, fit.doubt * self.factor)


def _best_shift(base: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The whole-pixel shift at which the detail agrees most significantly."""
    size = [cv2.getOptimalDFTSize(a + b) for a, b in zip(base.shape, other.shape, strict=True)]
    products, counts = (
        np.fft.irfft2(np.fft.rfft2(first, size).conj() * np.fft.rfft2(second, size), size)
        for first, second in zip(filled(base), filled(other), strict=True)
    )
    row, column = np.unravel_index(np.argmax(products / np.sqrt(np.maximum(counts, counts.max() / 10 + 1))), size)
    shift = [index - size[axis] * (index >= other.shape[axis]) for axis, index in enumerate((row, column))]
    return np.array([[1.0, 0, shift[1]], [0, 1, shift[0]], [0, 0, 1]])


def _matched_keypoints(pair: list[np.ndarray], motion: str) -> np.ndarray | None:
    """For turns and changes of scale that are beyond the reach of Lucas-Kanade."""
    found = []
    for image in pair:
        values, valid = filled(image)
        low, high = np.percentile(values[valid > 0], [0.5, 99.5]) if valid.any() else (0, 0)
        picture = ((values - low) * (255 / max(high - low, 1e-30))).clip(0, 255).astype(np.uint8)
        found.append(cv2.SIFT.create(4000).detectAndCompute(picture, valid.astype(np.uint8)))
    if any(len(keypoints) < 8 for keypoints, _ in found):
        return None
    pairs = cv2.BFMatcher().knnMatch(found[0][1], found[1][1], k=2)
    good = [best for best, second in pairs if best.distance < 0.8 * second.distance]
    if len(good) < 8:
        return None
    source = np.array([found[0][0][match.queryIdx].pt for match in good])
    target = np.array([found[1][0][match.trainIdx].pt for match in good])
    if motion == "homography":
        return cv2.findHomography(source, target, cv2.RANSAC, 3.0)[0]
    affine = cv2.estimateAffine2D(source, target)[0]
    return None if affine is None else np.vstack([affine, [0, 0, 1]])


def _check(fit: Fit, significance: float, shape: tuple[int, ...]) -> None:
    if fit.correlation < _MIN_CORRELATION or significance < _MIN_SIGNIFICANCE:
        raise RegistrationError(f"their detail correlates at only {fit.correlation:.2f}")
    corners = moved(fit.matrix, np.array([0, shape[1], 0, shape[1]]), np.array([0, 0, shape[0], shape[0]]))
    if not 1 / 25 < np.linalg.det(np.nan_to_num(corners[:, [3, 2]] - corners[:, [0, 1]])) / (2 * math.prod(shape)) < 25:
        raise RegistrationError("the best fit folds or crushes the image")


def _on_patches(base: Grey, other: Grey, pyramid: _Pyramid, fit: Fit, motion: str) -> Fit:
    """Refine at up to full size, in each part of the image on the patch that matched best in the overview."""
    overview = pyramid.patches[0]
    agreement = np.nan_to_num(overview.values[0] * overview.look_up(at_level(fit.matrix, pyramid.factor))[0])
    side = [math.ceil(extent / (3 * _PATCHES_A_SIDE)) for extent in base.shape]
    columns, rows = (overview.points * pyramid.factor).astype(int)
    scores = np.zeros((3 * _PATCHES_A_SIDE,) * 2)
    np.add.at(scores, (rows // side[0], columns // side[1]), agreement)
    centres = []
    for part in tiles(scores.shape, (3, 3)):
        row, column = np.unravel_index(scores[part.slices()].argmax(), part.shape)
        if scores[part.top + row, part.left + column] > 0:
            centres.append(((part.top + row + 0.5) * side[0], (part.left + column + 0.5) * side[1]))
    factor, matrix = pyramid.factor, fit.matrix
    while factor > 1:
        factor = max(factor // 4, 1)
        reduced, patches = at_level(matrix, factor), []
        for y, x in centres:
            window = Window(int(y / factor), int(x / factor), 0, 0).grown(_PATCH_SIDE // 2)
            xs, ys = moved(
                reduced, np.array([window.left, window.right] * 2), np.repeat([window.top, window.bottom], 2)
            )
            target = Window.around(ys.min(), xs.min(), ys.max(), xs.max()).grown(_PATCH_MARGIN)
            pair = detail(base.reduced(window, factor)), detail(other.reduced(target, factor))
            patches.append(Patch(pair[0], window, pair[1], target, pyramid.effort.points // 8))
        matrix = at_level(refine(patches, reduced, motion)[0].matrix, 1 / factor)
    return Fit(matrix, fit.correlation, fit.overlap)


def register(base: Grey, other: Grey, motion: str, effort: Effort = THOROUGH) -> Fit:
    """Find the motion from `base` to `other`, or raise RegistrationError."""
    pyramid, fits, failures = _Pyramid(base, other, effort), [], []
    for level, start in pyramid.starts(motion):
        try:
            fits.append(pyramid.descend(level, start, motion))
        except (RegistrationError, np.linalg.LinAlgError) as error:
            failures.append(str(error))
            continue
        if fits[-1].correlation >= effort.convincing:
            break
    if not fits:
        raise RegistrationError(failures[0])
    best = max(fits, key=lambda fit: fit.correlation * math.sqrt(fit.overlap))
    return _on_patches(base, other, pyramid, best, motion) if pyramid.factor > 1 else best


def polished(base: np.ndarray, other: np.ndarray, fit: Fit, motion: str, points: int = QUICK.points) -> Fit:
    """A fit that is nearly right already, refined between two grey images."""
    windows = [Window(0, 0, *image.shape) for image in (base, other)]
    with suppress(RegistrationError, np.linalg.LinAlgError):
        patch = Patch(detail(base), windows[0], detail(other), windows[1], points)
        return refine([patch], fit.matrix, motion, QUICK.settled)[0]
    return fit


def least_difference(base: np.ndarray, other: np.ndarray, fit: Fit, motion: str) -> Fit:
    """From a fit that follows one plane of a relief, the nearby one that leaves the least between two grey images."""
    levels = [[image / max(image.mean(), 1e-6) for image in (base, other)]]
    while min(side for image in levels[-1] for side in image.shape) >= 2 * _COARSEST_SIDE:
        levels.append([shrunk(image, 2) for image in levels[-1]])
    windows = [[Window(0, 0, *image.shape) for image in pair] for pair in levels]
    patches = [Patch(a, at_a, b, at_b, 3 * QUICK.points) for (a, b), (at_a, at_b) in zip(levels, windows, strict=True)]

    def left_by(matrix: np.ndarray) -> float:
        return float(np.nanmean(np.square(patches[0].look_up(matrix)[0] - patches[0].values[0])))

    with suppress(RegistrationError, np.linalg.LinAlgError):
        matrix = at_level(fit.matrix, 2 ** len(levels))
        for patch in reversed(patches):
            # On a relief the descent is slow, so the small levels, which cost little, go all the way.
            settled = _ROUGHLY_SETTLED / 2 if patch is patches[0] else QUICK.settled
            closer = refine([patch], at_level(matrix, 0.5), motion, settled, robust=False)[0]
            matrix = closer.matrix
        if left_by(matrix) < left_by(fit.matrix):
            return Fit(matrix, fit.correlation, closer.overlap)
    return fit
