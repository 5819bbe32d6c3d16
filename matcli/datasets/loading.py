"""Photos as network input: the fixed view for prediction, and augmented views for training."""

import math
from dataclasses import dataclass

import numpy as np

from matcli.imaging.resample import centred, resample, whole_view
from matcli.io.photos import read_photo

# JPEG's own reduction is crude, so it stops this far above the size wanted and proper resampling does the rest.
_DECODE_MARGIN = 1.4


def load_view(path: str, size: int, centre: float | None = None) -> np.ndarray:
    """The whole photo, or the central square that spans the fraction `centre` of its shorter side."""
    photo = read_photo(path, _DECODE_MARGIN * size / (centre or 1))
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

    def load(self, path: str, size: int, seed: int, photo_number: int, view: int) -> np.ndarray:
        """The same numbers give the same picture. Successive views of a photo go through the zooms in turn."""
        random = np.random.default_rng([seed, photo_number, view])
        zoom = self.zooms[(photo_number + view) % len(self.zooms)]
        photo = read_photo(path, _DECODE_MARGIN * size * zoom)
        extent = np.array(photo.shape[1::-1], float)
        left, top, right, bottom = whole_view(*photo.shape[:2])
        patch = np.array([right - left, bottom - top]) / zoom
        stretch = math.sqrt(math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3))))
        crop = np.minimum(patch * math.sqrt(random.uniform(self.least_area, 1)) * [stretch, 1 / stretch], patch)
        field = patch if self.central_patch else extent
        corner = np.maximum((extent - field) / 2 + random.random(2) * (field - crop), 0)
        picture = resample(photo, (*corner, *np.minimum(corner + crop, extent)), size)
        return picture[:, ::-1] if random.random() < 0.5 else picture
