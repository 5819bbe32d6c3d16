"""Which bands of a GDAL dataset are imagery, and what they are called."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from rasterio.io import DatasetReader

from matcli.io.bands import RGB, common_name, holds_imagery, is_named
from matcli.tiles import Window

_SPECTRAL_TAGS = (*RGB, "pan", "coastal", "yellow", "rededge", "nir", "swir")
# A band is judged by a grid of 4 x 4 windows, each of 96 x 96 pixels.
_SAMPLES_PER_SIDE = 4
_SAMPLE_SIDE = 96


def alpha_bands(dataset: DatasetReader, read: Callable[[int, Window], np.ndarray], trusts_tags: bool) -> list[int]:
    """Return the numbers (from 1) of the bands that are alpha. `read` gives a window of the band with that number.

    A band that is tagged as alpha is imagery if its name or its values say so, unless `trusts_tags`.
    """
    alphas = []
    for number, tag, description in zip(dataset.indexes, dataset.colorinterp, dataset.descriptions, strict=True):
        name = common_name(description or "")
        if tag.name == "alpha" and not is_named(name):
            is_alpha = trusts_tags or not holds_imagery(_sample(dataset.shape, number, read))
        else:
            is_alpha = name == "alpha" and (tag.name == "alpha" or description.lower() == "alpha")
        if is_alpha and number > 1:
            alphas.append(number)
    return alphas


def _sample(shape: tuple[int, int], number: int, read: Callable[[int, Window], np.ndarray]) -> np.ndarray:
    """Return the values in small windows that are spread over the band."""
    tops, lefts = map(_sample_starts, shape)
    windows = (Window(top, left, _SAMPLE_SIDE, _SAMPLE_SIDE).clipped(shape) for top, left in product(tops, lefts))
    return np.concatenate([read(number, window).ravel() for window in windows])


def _sample_starts(length: int) -> list[int]:
    """Return where the sample windows start along a side of `length` pixels."""
    last_start = max(length - _SAMPLE_SIDE, 0)
    return sorted({int(last_start * (step + 0.5) / _SAMPLES_PER_SIDE) for step in range(_SAMPLES_PER_SIDE)})


def band_names(dataset: DatasetReader, numbers: Sequence[int]) -> tuple[list[str], bool]:
    """Return the names of the bands with these numbers (from 1), and whether the names were given on purpose.

    A name is the band's description, or else its colour tag, or else empty. Writers tag the first three bands as red,
    green and blue by default, whatever they hold: Maxar's coastal, blue and green are tagged so. Those tags count only
    for three bands, or for four that are not a vendor's delivery.
    """
    all_tags = dataset.colorinterp
    all_descriptions = dataset.descriptions
    tags = [all_tags[number - 1].name for number in numbers]
    descriptions = [(all_descriptions[number - 1] or "").strip() for number in numbers]
    are_default = tags[:3] == RGB and not set(tags[3:]) & set(_SPECTRAL_TAGS)
    max_tagged_bands = 3 if dataset.tags(ns="IMD") else 4
    if are_default and len(numbers) > max_tagged_bands:
        tags = [""] * len(tags)
    tags = [tag if tag in _SPECTRAL_TAGS else "" for tag in tags]
    names = [name if is_named(name) or not tag else tag for name, tag in zip(descriptions, tags, strict=True)]
    are_deliberate = any(map(is_named, descriptions)) or (any(tags) and not are_default)
    return names, are_deliberate
