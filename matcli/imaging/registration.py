"""The one registration routine: coarse-to-fine Lucas-Kanade on locally normalised images.

Normalising each neighbourhood's mean and contrast removes changes of light between dates, and robust weights remove
what has really changed. A large image is fitted as a whole at a reduced size, and then on patches.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from matcli.threads import ordered_map
from matcli.tiles import TILE, Shape, Window, tiles

MOTIONS = ("translation", "affine", "homography")

_OVERVIEW_SIDE = 2048
_COARSEST_SIDE = 48
_SHIFT_SEARCH_SIDE = 400
_PATCH_SIDE = 192
_PATCHES_A_SIDE = 5
_PATCH_MARGIN = 24
_POINTS = 40_000
_STEPS = 30
_SETTLED = 0.003  # Pixels moved in a step.
_NEIGHBOURHOOD = 15
_LEAST_CORRELATION = 0.08  # Among trees, only the ground follows a drone frame's homography.
_LEAST_SIGNIFICANCE = 10  # Standard errors of a correlation between unrelated images.
_PIXELS_PER_OBSERVATION = 12  # Smoothing makes neighbours alike.
_LEAST_OVERLAP = 0.05
_CONVINCING = 0.6


class RegistrationError(Exception):
    """No trustworthy fit; the message says why."""


@dataclass(frozen=True)
class Grey:
    """An image that is read by window, as float32 with NaN for nodata. `read` is asked only for pixels inside it."""

    shape: Shape
    read: Callable[[Window], np.ndarray]

    @classmethod
    def of(cls, image: np.ndarray) -> "Grey":
        """From height x width (x channels)."""
        grey = np.atleast_3d(image).mean(2, dtype=np.float32)
        return cls((grey.shape[0], grey.shape[1]), lambda window: grey[window.slices()])

    def reduced(self, window: Window, factor: int) -> np.ndarray:
        """`window` counts pixels of the image reduced `factor` times."""
        result = np.full(window.shape, np.nan, np.float32)
        inside = window.clipped((self.shape[0] // factor, self.shape[1] // factor))
        side = max(TILE // factor, 1)
        parts = [
            tile._replace(top=tile.top + inside.top, left=tile.left + inside.left)
            for tile in tiles(inside.shape, (side, side))
        ]
        pixels = ordered_map(lambda part: shrunk(self.read(part.scaled(factor)), factor), parts)
        for part, values in zip(parts, pixels, strict=True):
            result[part.slices(window)] = values
        return result


@dataclass(frozen=True)
class Fit:
    """`matrix` takes the base's pixel centres to the other image's. `overlap` is the share of the base's valid pixels
    that the other covers, and `correlation` is that of their fine detail there."""

    matrix: np.ndarray
    correlation: float
    overlap: float


def shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """Block means of the valid pixels."""
    if factor == 1:
        return image
    height, width = image.shape[0] // factor, image.shape[1] // factor
    values, valid = _filled(image[: height * factor, : width * factor])
    total, share = (cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in (values, valid))
    return np.where(share >= 0.25, total / np.maximum(share, 0.25), np.float32("nan"))


def _filled(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    valid = np.isfinite(image)
    return np.where(valid, image, np.float32(0)), valid.astype(np.float32)


def detail(image: np.ndarray) -> np.ndarray:
    """The slightly smoothed image, less its local mean and over its local contrast; NaN where it was."""
    is_valid = np.isfinite(image)
    values, valid = _filled(image - (image[is_valid][0] if is_valid.any() else 0))
    box = (_NEIGHBOURHOOD, _NEIGHBOURHOOD)
    near = np.maximum(cv2.GaussianBlur(valid, (5, 5), 0.9, borderType=cv2.BORDER_CONSTANT), 1e-3)
    around = np.maximum(cv2.blur(valid, box, borderType=cv2.BORDER_CONSTANT), 1e-3)
    smooth = cv2.GaussianBlur(values, (5, 5), 0.9, borderType=cv2.BORDER_CONSTANT) / near
    contrast = (smooth - cv2.blur(values, box, borderType=cv2.BORDER_CONSTANT) / around) * valid
    variance = np.maximum(cv2.blur(contrast * contrast, box, borderType=cv2.BORDER_CONSTANT) / around, 0)
    # The floor keeps flat areas, such as water, from having their noise raised to the level of real texture.
    floor = 0.05 * np.median(variance[::4, ::4][is_valid[::4, ::4]]) if is_valid[::4, ::4].any() else 0
    floor += 1e-10 * np.square(values).max() + 1e-30
    return np.where(is_valid, contrast / np.sqrt(variance + np.float32(floor)), np.float32("nan"))


def gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, down = (cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))
    return across, down


def sampled(image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Bilinear, and NaN near nodata or outside."""
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=math.nan)


def moved(matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Columns and rows, stacked, after a homography; NaN beyond its horizon."""
    x, y, w = (line[0] * columns + line[1] * rows + line[2] for line in matrix)
    return np.array([x, y]) / np.where(w > 1e-9, w, np.nan)


def _at_level(matrix: np.ndarray, factor: float) -> np.ndarray:
    """The same motion between images that are reduced `factor` times."""
    enlarge = np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])
    return np.linalg.solve(enlarge, matrix @ enlarge)


class _Patch:
    """Textured points of the base within `window`, and the part of the other image that they may move to."""

    def __init__(self, base: np.ndarray, window: Window, other: np.ndarray, other_window: Window, points: int) -> None:
        self.other, self.origin = other, np.array([[other_window.left], [other_window.top]])
        step = max(int(math.sqrt(base.size / points)), 1)
        planes = np.array([plane[1:-1:step, 1:-1:step] for plane in (base, *gradients(base))])
        rows, columns = np.nonzero(np.isfinite(planes).all(0))
        self.values, self.area = planes[:, rows, columns], len(rows) * step * step
        self.points = np.array([window.left + 1 + step * columns, window.top + 1 + step * rows], float)

    def look_up(self, matrix: np.ndarray) -> np.ndarray:
        count, width = self.points.shape[1], 1024  # OpenCV takes maps of a limited side.
        maps = np.full((2, (count // width + 1) * width), -9, np.float32)
        maps[:, :count] = np.nan_to_num(moved(matrix, *self.points) - self.origin, nan=-9).clip(-9, 1e5)
        return sampled(self.other, *maps.reshape(2, -1, width)).ravel()[:count]


def _refine(patches: list[_Patch], matrix: np.ndarray, motion: str) -> tuple[Fit, float]:
    """Inverse-compositional Gauss-Newton steps with Cauchy weights. Also returns the correlation's significance."""
    template, across, down = np.concatenate([patch.values for patch in patches], axis=1).astype(float)
    points = np.concatenate([patch.points for patch in patches], axis=1)
    if len(template) < 32:
        raise RegistrationError("there are too few valid pixels")
    centre, radius = points.mean(1), max(np.ptp(points, axis=1).max() / 2, 1)
    x, y = (points - centre[:, None]) / radius
    radial = across * x + down * y
    terms = [across, down, across * x, across * y, down * x, down * y, -radial * x, -radial * y]
    jacobian = np.array(terms[: {"translation": 2, "affine": 6, "homography": 8}[motion]])
    unit = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
    for _ in range(_STEPS):
        found = np.concatenate([patch.look_up(matrix) for patch in patches])
        seen = np.isfinite(found)
        if seen.sum() < max(32, _LEAST_OVERLAP * len(seen)):
            raise RegistrationError("they hardly overlap")
        found = np.where(seen, found, 0)
        energy = template @ (template * seen)
        if not energy * (found @ found) > 1e-4 * seen.sum() ** 2:
            raise RegistrationError("there is no texture to match")
        correlation = float(template @ found / math.sqrt(energy * (found @ found)))
        gain = max(template @ found / energy, 0.3)
        residual = found / gain - template
        spread = 3.5 * np.median(np.abs(residual[seen][::4])) + 1e-3
        weighted = jacobian * (seen / (1 + (residual / spread) ** 2))
        hessian = weighted @ jacobian.T
        weakest, strongest = np.linalg.eigvalsh(hessian[:2, :2])
        if not weakest > 5e-3 * strongest:
            raise RegistrationError("the texture runs one way only, so the shift along it is unknown")
        step = np.zeros(8)
        step[: len(hessian)] = np.linalg.lstsq(hessian, weighted @ residual, rcond=1e-9)[0]
        update = np.eye(3) + np.array([[*step[2:4], step[0]], [*step[4:6], step[1]], [*step[6:], 0]]) / radius
        matrix = matrix @ unit @ np.linalg.solve(update, np.linalg.inv(unit))
        if np.abs(step).sum() < _SETTLED:
            break
    observations = min(seen.sum(), sum(patch.area for patch in patches) * seen.mean() / _PIXELS_PER_OBSERVATION)
    return Fit(matrix / matrix[2, 2], correlation, float(seen.mean())), correlation * math.sqrt(observations)


class _Pyramid:
    """Both images whole, from the overview down."""

    def __init__(self, base: Grey, other: Grey) -> None:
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
        self.details = [list(ordered_map(detail, pair)) for pair in self.images]
        self.patches = [
            _Patch(first, Window(0, 0, *first.shape), second, Window(0, 0, *second.shape), _POINTS)
            for first, second in self.details
        ]

    def level_within(self, side: int) -> int:
        return next(
            (level for level, pair in enumerate(self.images) if pair[0].size <= side * side), len(self.images) - 1
        )

    def starts(self, motion: str) -> Iterator[tuple[int, np.ndarray]]:
        """Levels to begin at, each with a first guess at that level; the cheap ones first."""
        level = self.level_within(_SHIFT_SEARCH_SIDE)
        yield (
            min(level + 1, len(self.images) - 1),
            _at_level(_best_shift(*self.details[level]), 2 if level + 1 < len(self.images) else 1),
        )
        yield len(self.images) - 1, np.eye(3)
        level = self.level_within(_OVERVIEW_SIDE // 2)
        if motion != "translation" and (matrix := _matched_keypoints(*self.images[level], motion)) is not None:
            yield level, matrix

    def descend(self, level: int, matrix: np.ndarray, motion: str) -> Fit:
        for number in range(level, -1, -1):
            fit, significance = _refine([self.patches[number]], matrix, motion)
            matrix = _at_level(fit.matrix, 0.5)
        _check(fit, significance, self.images[0][0].shape)
        return Fit(_at_level(fit.matrix, 1 / self.factor), fit.correlation, fit.overlap)


def _best_shift(base: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The whole-pixel shift at which the detail agrees most significantly."""
    size = [cv2.getOptimalDFTSize(a + b) for a, b in zip(base.shape, other.shape, strict=True)]
    products, counts = (
        np.fft.irfft2(np.fft.rfft2(first, size).conj() * np.fft.rfft2(second, size), size)
        for first, second in zip(_filled(base), _filled(other), strict=True)
    )
    row, column = np.unravel_index(np.argmax(products / np.sqrt(np.maximum(counts, counts.max() / 10 + 1))), size)
    shift = [index - size[axis] * (index >= other.shape[axis]) for axis, index in enumerate((row, column))]
    return np.array([[1.0, 0, shift[1]], [0, 1, shift[0]], [0, 0, 1]])


def _matched_keypoints(base: np.ndarray, other: np.ndarray, motion: str) -> np.ndarray | None:
    """For turns and changes of scale that are beyond the reach of Lucas-Kanade."""
    found = []
    for image in (base, other):
        values, valid = _filled(image)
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
    if fit.correlation < _LEAST_CORRELATION or significance < _LEAST_SIGNIFICANCE:
        raise RegistrationError(f"their detail correlates at only {fit.correlation:.2f}")
    corners = moved(fit.matrix, np.array([0, shape[1], 0, shape[1]]), np.array([0, 0, shape[0], shape[0]]))
    if not 1 / 25 < np.linalg.det(np.nan_to_num(corners[:, [3, 2]] - corners[:, [0, 1]])) / (2 * math.prod(shape)) < 25:
        raise RegistrationError("the best fit folds or crushes the image")


def _on_patches(base: Grey, other: Grey, pyramid: _Pyramid, fit: Fit, motion: str) -> Fit:
    """Refine at up to full size, in each part of the image on the patch that matched best in the overview."""
    overview = pyramid.patches[0]
    agreement = np.nan_to_num(overview.values[0] * overview.look_up(_at_level(fit.matrix, pyramid.factor)))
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
        reduced, patches = _at_level(matrix, factor), []
        for row, column in centres:
            window = Window(int(row / factor), int(column / factor), 0, 0).grown(_PATCH_SIDE // 2)
            xs, ys = moved(
                reduced, np.array([window.left, window.right] * 2), np.repeat([window.top, window.bottom], 2)
            )
            target = Window.around(ys.min(), xs.min(), ys.max(), xs.max()).grown(_PATCH_MARGIN)
            pair = detail(base.reduced(window, factor)), detail(other.reduced(target, factor))
            patches.append(_Patch(pair[0], window, pair[1], target, _POINTS // 8))
        matrix = _at_level(_refine(patches, reduced, motion)[0].matrix, 1 / factor)
    return Fit(matrix, fit.correlation, fit.overlap)


def register(base: Grey, other: Grey, motion: str) -> Fit:
    """Find the motion from `base` to `other`, or raise RegistrationError."""
    pyramid, fits, failures = _Pyramid(base, other), [], []
    for level, start in pyramid.starts(motion):
        try:
            fits.append(pyramid.descend(level, start, motion))
        except (RegistrationError, np.linalg.LinAlgError) as error:
            failures.append(str(error))
            continue
        if fits[-1].correlation >= _CONVINCING:
            break
    if not fits:
        raise RegistrationError(failures[0])
    best = max(fits, key=lambda fit: fit.correlation * math.sqrt(fit.overlap))
    return _on_patches(base, other, pyramid, best, motion) if pyramid.factor > 1 else best
