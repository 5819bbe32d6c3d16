"""Which bands of a GDAL dataset are imagery, and what they are called."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from matcli.io.bands import RGB, common_name, holds_imagery, is_named
from matcli.tiles import Window

_SPECTRAL_TAGS = (*RGB, "pan", "coastal", "yellow", "rededge", "nir", "swir")
_SAMPLES_PER_SIDE, _SAMPLE_SIDE = 4, 96


def alpha_bands(dataset: Any, read: Callable[[int, Window], np.ndarray], trusts_tags: bool) -> list[int]:
    """Return the numbers (from 1) of the bands that are alpha. `read` gives a window of one band.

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
    starts = [
        sorted(
            {int(max(side - _SAMPLE_SIDE, 0) * (step + 0.5) / _SAMPLES_PER_SIDE) for step in range(_SAMPLES_PER_SIDE)}
        )
        for side in shape
    ]
    windows = (Window(top, left, _SAMPLE_SIDE, _SAMPLE_SIDE).clipped(shape) for top, left in product(*starts))
    return np.concatenate([read(number, window).ravel() for window in windows])


def band_names(dataset: Any, numbers: Sequence[int]) -> tuple[list[str], bool]:
    """Return each band's description, or else its colour tag, or ""; and whether those names were given on purpose.

    Writers tag the first three bands as red, green and blue by default, whatever they hold: Maxar's coastal, blue and
    green are tagged so. Those tags count only for three bands, or for four that are not a vendor's delivery.
    """
    all_tags, all_descriptions = dataset.colorinterp, dataset.descriptions
    tags = [all_tags[number - 1].name for number in numbers]
    descriptions = [(all_descriptions[number - 1] or "").strip() for number in numbers]
    are_default = tags[:3] == RGB and not set(tags[3:]) & set(_SPECTRAL_TAGS)
    if are_default and len(numbers) > (3 if dataset.tags(ns="IMD") else 4):
        tags = [""] * len(tags)
    tags = [tag if tag in _SPECTRAL_TAGS else "" for tag in tags]
    names = [name if is_named(name) else tag or name for name, tag in zip(descriptions, tags, strict=True)]
    return names, any(map(is_named, descriptions)) or (any(tags) and not are_default)
