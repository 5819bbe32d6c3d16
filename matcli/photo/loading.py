"""Photos as network input: the fixed view for prediction, and augmented views for training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from matcli.errors import InputError
from matcli.imaging.resample import Box, centre_box, fold_to_square, resample
from matcli.io.locations import Location
from matcli.io.photos import UnreadablePhoto, read_photo, read_with_alpha
from matcli.tables.csv_tables import Row

# JPEG's own reduction is crude, so it stops this far above the size wanted and proper resampling does the rest.
_DECODE_MARGIN = 1.4
_MAX_CENTRAL_ASPECT = 1.5  # The central patch's longer side over its shorter one.
# The range of a random crop's aspect ratio, relative to that of its patch.
_MIN_CROP_ASPECT = 3 / 4
_MAX_CROP_ASPECT = 4 / 3

# Gives a height x width x 3 photo. It may be reduced, but not below the shortest side in pixels that is asked for.
Reader = Callable[[float], np.ndarray]
type Loader[Item] = Callable[[Item], np.ndarray | None]  # Gives the picture of an item, or None to leave the item out.


def bits_of(row: Row) -> int | None:
    """Return the bit depth that a row gives for its photos, if it gives one."""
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
    """Read a photo, and crop it to the bounding box of the pixels that are not transparent."""
    photo, alpha = read_with_alpha(path, min_side, bits)
    if alpha is None:
        return photo
    rows, columns = (np.flatnonzero(alpha.any(axis)) for axis in (1, 0))
    return photo[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def load_view(source: Location | Reader, size: int, centre: float | None = None) -> np.ndarray:
    """Return a photo as float32 size x size x 3 on 0..1.

    That is the whole photo, `folded` if it is long, or the central square that spans the share `centre` of its
    shorter side.
    """
    read = source if callable(source) else photo_reader(source)
    photo = read(_DECODE_MARGIN * size / (centre or 1))
    if centre is None:
        photo = fold_to_square(photo)
        height, width = photo.shape[:2]
        return resample(photo, (0, 0, width, height), size)
    height, width = photo.shape[:2]
    side = centre * min(height, width)
    return resample(photo, centre_box(height, width, side, side), size)


@dataclass(frozen=True)
class Augmentation:
    """The random crops of thesis 3.4.2: magnify, crop a random area and shape of that patch, and flip half the time.

    Attributes:
        zooms: The magnifications. At a zoom of 2, the patch is half as wide and high as the photo.
        min_area: The smallest crop, as a share of the patch's area.
        central_patch: Whether the patch is at the centre of the photo. Otherwise crops come from anywhere in it.
        upside_down: Whether pictures are flipped vertically as well as horizontally.
    """

    zooms: tuple[float, ...]
    min_area: float
    central_patch: bool
    upside_down: bool = False

    def load(self, read: Reader, size: int, seed: int, photo_number: int, crop_number: int) -> np.ndarray:
        """Return a random crop as float32 size x size x 3 on 0..1.

        The same numbers give the same crop of any photo. Successive crops go through the zooms in turn.
        """
        random = np.random.default_rng([seed, photo_number, crop_number])
        zoom = self.zooms[(photo_number + crop_number) % len(self.zooms)]
        photo = read(_DECODE_MARGIN * size * zoom)
        if not self.central_patch:
            photo = fold_to_square(photo)
        height, width = photo.shape[:2]
        picture = resample(photo, self._random_box(width, height, zoom, random), size)
        if random.random() < 0.5:
            picture = picture[:, ::-1]
        if self.upside_down and random.random() < 0.5:
            picture = picture[::-1]
        return picture

    def _random_box(self, width: int, height: int, zoom: float, random: np.random.Generator) -> Box:
        """Return a crop's left, top, right and bottom in pixels. Each array here is a pair of x and y."""
        extent = np.array([width, height], float)
        if self.central_patch:
            patch = np.minimum(extent, _MAX_CENTRAL_ASPECT * extent.min()) / zoom
            allowed = patch
        else:
            patch = extent / zoom
            allowed = extent
        aspect = math.exp(random.uniform(math.log(_MIN_CROP_ASPECT), math.log(_MAX_CROP_ASPECT)))
        area = random.uniform(self.min_area, 1)
        stretch = math.sqrt(aspect)
        crop = np.minimum(patch * math.sqrt(area) * [stretch, 1 / stretch], patch)
        margin = (extent - allowed) / 2
        corner = np.maximum(margin + random.random(2) * (allowed - crop), 0)
        left, top = corner
        right, bottom = np.minimum(corner + crop, extent)
        return left, top, right, bottom


def load_whole(read: Reader, size: int, min_side: int, name: str) -> np.ndarray:
    """Return all of a photo as float32 height x width x 3 on 0..1, with no more pixels than a square of `size`.

    A photo with a side under `min_side` counts as unreadable. `name` is the photo's, for that message.
    """
    photo = read(_DECODE_MARGIN * size)
    height, width = photo.shape[:2]
    if min(height, width) < min_side:
        raise UnreadablePhoto(
            f"{name}: has {width} x {height} pixels, fewer than a patch of {min_side}; use a smaller --patch-size"
        )
    scale = min(size / math.sqrt(height * width), 1)
    new_sides = [max(round(scale * side), min_side) for side in (width, height)]
    return resample(photo, (0, 0, width, height), new_sides)
