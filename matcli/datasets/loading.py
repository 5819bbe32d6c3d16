"""Photos as network input: the fixed view for prediction, and augmented views for training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from matcli.imaging.resample import centred, resample, whole_view
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.io.streams import Location

# JPEG's own reduction is crude, so it stops this far above the size wanted and proper resampling does the rest.
_DECODE_MARGIN = 1.4


Reader = Callable[[float], np.ndarray]  # Gives a picture, perhaps reduced, but with no side shorter than asked for.


def photo_reader(path: Location) -> Reader:
    return partial(read_photo, path)


def load_view(source: Location | Reader, size: int, centre: float | None = None) -> np.ndarray:
    """The whole photo, or the central square that spans the fraction `centre` of its shorter side."""
    photo = (source if callable(source) else photo_reader(source))(_DECODE_MARGIN * size / (centre or 1))
    height, width = photo.shape[:2]
    if centre is None:
        return resample(photo, whole_view(height, width), size)
    side = centre * min(height, width)
    return resample(photo, centred(height, width, side, side), size)


@dataclass(frozen=True)
class Augmentation:
    """Thesis 3.4.2: magnify by one of `zooms`, crop a random area and shape of that patch, and flip half the time."""

    zooms: tuple[float, ...]
    least_area: float
    central_patch: bool
    upside_down: bool = False

    def load(self, read: Reader, size: int, seed: int, photo_number: int, view: int) -> np.ndarray:
        """The same numbers give the same crop of any picture. Successive views go through the zooms in turn."""
        random = np.random.default_rng([seed, photo_number, view])
        zoom = self.zooms[(photo_number + view) % len(self.zooms)]
        photo = read(_DECODE_MARGIN * size * zoom)
        extent = np.array(photo.shape[1::-1], float)
        left, top, right, bottom = whole_view(*photo.shape[:2])
        patch = np.array([right - left, bottom - top]) / zoom
        stretch = math.sqrt(math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3))))
        crop = np.minimum(patch * math.sqrt(random.uniform(self.least_area, 1)) * [stretch, 1 / stretch], patch)
        field = patch if self.central_patch else extent
        corner = np.maximum((extent - field) / 2 + random.random(2) * (field - crop), 0)
        picture = resample(photo, (*corner, *np.minimum(corner + crop, extent)), size)
        picture = picture[:, ::-1] if random.random() < 0.5 else picture
        return picture[::-1] if self.upside_down and random.random() < 0.5 else picture


def load_whole(read: Reader, size: int, least_side: int, name: str) -> np.ndarray:
    """All of a photo as float32 on 0..1, with no more pixels than a square of `size`."""
    photo = read(_DECODE_MARGIN * size)
    height, width = photo.shape[:2]
    if min(height, width) < least_side:
        raise UnreadablePhoto(
            f"{name}: has {width} x {height} pixels, fewer than a patch of {least_side}; use a smaller --patch-size"
        )
    scale = min(size / math.sqrt(height * width), 1)
    return resample(photo, (0, 0, width, height), [max(round(scale * side), least_side) for side in (width, height)])
