"""Scenes: aligned views of one piece of ground, with their labels, superpixels and histograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError, listing
from matcli.io.rasters import Raster
from matcli.io.streams import Location, display_name
from matcli.io.tables import Row
from matcli.satellite.grids import cell_metres

_SHARED_COLUMNS = ("sample", "mask", "superpixels", "anghist")
MOST_RESOLUTION_RATIO = 1.5


@dataclass(frozen=True)
class Scene:
    """`rows` are the views' rows in a manifest, if they come from one."""

    views: list[Location]
    mask: Location | None = None
    superpixels: Location | None = None
    anghist: Location | None = None
    rows: list[Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (self.rows[0].get("sample") if self.rows else None) or display_name(self.views[0])

    @property
    def files(self) -> list[Location | None]:
        return [*self.views, self.mask, self.superpixels, self.anghist]


def scenes_of(rows: Iterable[Row]) -> list[Scene]:
    """Rows that agree in sample, mask, superpixels and histograms are the views of one scene."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        shared = tuple(row.get(column, "") for column in _SHARED_COLUMNS)
        groups.setdefault(shared if any(shared) else (*shared, row["path"]), []).append(row)
    return [
        Scene([row["path"] for row in group], key[1] or None, key[2] or None, key[3] or None, group)
        for key, group in groups.items()
    ]


@dataclass(frozen=True)
class Imagery:
    """What a model expects of a view. `picked` are the bands that it takes, if not all; `resolution` is in metres."""

    bands: list[str]
    picked: list[int] | None
    units: str | None
    resolution: float | None

    @classmethod
    def of(cls, view: Raster, wanted: Sequence[str] = ()) -> "Imagery":
        names = [name.lower() for name in view.bands]
        return cls(names, pick_bands(view, wanted) if wanted else None, units_of(view), resolution_of(view))

    @property
    def taken(self) -> list[str]:
        return self.bands if self.picked is None else [self.bands[band] for band in self.picked]

    def bands_in(self, view: Raster, owner: str) -> list[int]:
        """Which bands of `view` to read, in order. Raises if it is unlike the imagery of `owner`."""
        names, taken = [name.lower() for name in view.bands], self.taken
        by_name = all(taken) and len(set(taken)) == len(taken) and set(taken) <= set(names)
        if names != self.bands and not (by_name and (self.picked or len(names) == len(taken))):
            expected = describe_bands(taken if all(taken) else self.bands)
            raise InputError(
                f"{view.name}: has {describe_bands(names)}, but {owner} has {expected}; "
                "give like imagery, or train on the shared bands with --bands"
            )
        if units_of(view) != self.units:
            raise InputError(
                f"{view.name}: is in {units_of(view) or 'unknown units'}, but {owner} is in "
                f"{self.units or 'unknown units'}; calibrate both alike, or use `matcli match`"
            )
        own = resolution_of(view)
        if own and self.resolution and abs(np.log(own / self.resolution)) > np.log(MOST_RESOLUTION_RATIO):
            raise InputError(
                f"{view.name}: has cells of {own:.3g} m, but {owner} has {self.resolution:.3g} m; "
                f"make its grid with --res {self.resolution:.2g}"
            )
        return [names.index(name) for name in taken] if by_name else self.picked or list(range(len(names)))


def units_of(view: Raster) -> str | None:
    return view.units or ("DN" if view.dtype.kind in "iu" else None)


def resolution_of(view: Raster) -> float | None:
    return round(cell_metres(view.grid), 4) if view.grid.crs else None


def describe_bands(names: Sequence[str]) -> str:
    return f"the bands {listing(names, 16)}" if all(names) else f"{len(names)} unnamed bands"


def pick_bands(view: Raster, wanted: Sequence[str]) -> list[int]:
    """From names, or numbers that count from 1."""
    known = {str(number + 1): number for number in range(len(view.bands))}
    known |= {name.lower(): number for number, name in enumerate(view.bands) if name}
    if missing := [name for name in wanted if name.lower() not in known]:
        raise InputError(f"{view.name}: has {describe_bands(view.bands)}, and no '{missing[0]}'; correct --bands")
    return list(dict.fromkeys(known[name.lower()] for name in wanted))
