"""Photos as network input: the fixed view for prediction, and augmented views for training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from matcli.errors import InputError
from matcli.imaging.resample import centred, folded, resample
from matcli.io.locations import Location
from matcli.io.photos import UnreadablePhoto, read_photo, read_with_alpha
from matcli.tables.csv_tables import Row

# JPEG's own reduction is crude, so it stops this far above the size wanted and proper resampling does the rest.
_DECODE_MARGIN = 1.4
_MAX_CENTRAL_ASPECT = 1.5


Reader = Callable[[float], np.ndarray]  # Gives a picture, perhaps reduced, but with no side shorter than asked for.
Item = TypeVar("Item")
Loader = Callable[[Item], np.ndarray | None]  # Gives the picture of an item, or None to leave the item out.


def bits_of(row: Row) -> int | None:
    """Return the depth that a row gives for its photos, if it gives one."""
    text = row.get("bits", "")
    if text and text not in map(str, range(8, 17)):
        raise InputError(
            f"{row.get('path')}: its bits are '{text}'; give a depth from 8 to 16, or leave the cell empty"
        )
    return int(text) if text else None


def photo_reader(path: Location, bits: int | None = None, is_cropped: bool = True) -> Reader:
    """Return a reader of a photo. If `is_cropped`, it leaves out any transparent margin."""
    return partial(_visible_part if is_cropped else read_photo, path, bits=bits)


def _visible_part(path: Location, min_side: float, bits: int | None) -> np.ndarray:
    photo, alpha = read_with_alpha(path, min_side, bits)
    if alpha is None:
        return photo
    rows, columns = (np.flatnonzero(alpha.any(axis)) for axis in (1, 0))
    return photo[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def load_view(source: Location | Reader, size: int, centre: float | None = None) -> np.ndarray:
    """The whole photo, or the central square that spans the fraction `centre` of its shorter side."""
    photo = (source if callable(source) else photo_reader(source))(_DECODE_MARGIN * size / (centre or 1))
    photo = folded(photo) if centre is None else photo
    height, width = photo.shape[:2]
    if centre is None:
        return resample(photo, (0, 0, width, height), size)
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
        photo = photo if self.central_patch else folded(photo)
        extent = np.array(photo.shape[1::-1], float)
        patch = (np.minimum(extent, _MAX_CENTRAL_ASPECT * extent.min()) if self.central_patch else extent) / zoom
        stretch = math.sqrt(math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3))))
        crop = np.minimum(patch * math.sqrt(random.uniform(self.least_area, 1)) * [stretch, 1 / stretch], patch)
        field = patch if self.central_patch else extent
        corner = np.maximum((extent - field) / 2 + random.random(2) * (field - crop), 0)
        picture = resample(photo, (*corner, *np.minimum(corner + crop, extent)), size)
        picture = picture[:, ::-1] if random.random() < 0.5 else picture
        return picture[::-1] if self.upside_down and random.random() < 0.5 else picture


def load_whole(read: Reader, size: int, min_side: int, name: str) -> np.ndarray:
    """All of a photo as float32 on 0..1, with no more pixels than a square of `size`."""
    photo = read(_DECODE_MARGIN * size)
    height, width = photo.shape[:2]
    if min(height, width) < min_side:
        raise UnreadablePhoto(
            f"{name}: has {width} x {height} pixels, fewer than a patch of {min_side}; use a smaller --patch-size"
        )
    scale = min(size / math.sqrt(height * width), 1)
    return resample(photo, (0, 0, width, height), [max(round(scale * side), min_side) for side in (width, height)])
