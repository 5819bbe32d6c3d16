"""Band names: reading a list of them, matching one image's to another's, and telling alpha from imagery."""

import re
from collections.abc import Sequence

import numpy as np

from matcli.errors import listing

RGB = ["red", "green", "blue"]

# Each band's usual name, and the other names that it goes by.
_SPELLINGS = {
    "pan": ("p", "panchromatic"),
    "coastal": ("c", "coastalblue", "coastalaerosol"),
    "blue": ("b",),
    "green1": ("greeni",),
    "green": ("g", "greenii"),
    "yellow": ("y",),
    "red": ("r",),
    "rededge": ("re", "re1", "rededge1"),
    "rededge2": ("re2",),
    "nir": ("n", "n1", "nir1", "nearir", "nearir1", "nearinfrared", "nearinfrared1"),
    "nir2": ("n2", "nearir2", "nearinfrared2"),
    "alpha": ("a", "mask", "opacity", "transparency"),
}
_COMMON_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
# What ENVI, ERDAS and ArcGIS call a band that nobody has named.
_NUMBERED = re.compile(r"(band|layer|channel)[ _]?\d+")
_USUAL_OPAQUE_LEVELS = (1, 100, 255, 65535)  # The values that mean fully opaque in an alpha band.


def band_list(bands: str | Sequence[str]) -> list[str]:
    """Return the band names in a comma-separated string such as `red,green,blue`, or in a sequence."""
    return [name.strip() for name in (bands.split(",") if isinstance(bands, str) else bands) if name.strip()]


def common_name(name: str) -> str:
    """Return a band's name in lower case and in its usual spelling, so that `NIR1` and `Near infrared` are `nir`."""
    letters = re.sub(r"[\W_]+", "", name.lower())
    return _COMMON_NAMES.get(letters.removeprefix("band").removesuffix("band"), name.strip().lower())


def is_named(name: str) -> bool:
    """Return whether a band's name says more than its position does."""
    return bool(name) and not _NUMBERED.fullmatch(name.lower())


def match_bands(present: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return the index in `present` of each `wanted` band, or None if they cannot be matched.

    Bands are matched by name. Those that find no namesake are paired in order, provided that both lists are equally
    long and that no two names would clash. An unnamed band is an empty string.
    """
    present = [common_name(name) for name in present]
    wanted = [common_name(name) for name in wanted]
    if present == wanted:
        return list(range(len(wanted)))
    by_name = {place: present.index(name) for place, name in enumerate(wanted) if name and present.count(name) == 1}
    unclaimed = (index for index in range(len(present)) if index not in by_name.values())
    indices = [by_name[place] if place in by_name else next(unclaimed, -1) for place in range(len(wanted))]
    for place in set(range(len(wanted))) - by_name.keys():
        if len(present) != len(wanted) or (is_named(wanted[place]) and is_named(present[indices[place]])):
            return None
    return indices if len(set(indices)) == len(indices) else None


def describe_bands(names: Sequence[str]) -> str:
    """Return the bands as a phrase for a message."""
    if not any(names):
        return f"{len(names)} bands without names" if len(names) > 1 else "one band without a name"
    return f"the bands {listing((name or '(unnamed)' for name in names), 16)}"


def holds_imagery(sample: np.ndarray) -> bool:
    """Return whether values from a band that is tagged as alpha are imagery instead.

    GDAL tags every fourth 8-bit band as alpha unless it is told not to. True alpha is mostly at one opaque level.
    """
    visible = sample[sample > 0]
    if not visible.size:
        return False
    opaque = visible.max()
    min_opaque_share = 0.5 if opaque in _USUAL_OPAQUE_LEVELS else 0.9
    return bool(np.mean(visible == opaque) < min_opaque_share)
