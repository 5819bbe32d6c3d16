"""Scenes: aligned views of one piece of ground, with their labels, superpixels and histograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError
from matcli.geo.grids import cell_metres
from matcli.geo.rasters import Raster
from matcli.io.bands import common_name, describe_bands, is_named
from matcli.io.locations import Location, display_name
from matcli.tables.csv_tables import Row

_SHARED_COLUMNS = ("sample", "mask", "superpixels", "anghist")
MAX_RESOLUTION_RATIO = 1.5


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
        names = [common_name(name) for name in view.bands]
        return cls(names, pick_bands(view, wanted) if wanted else None, units_of(view), resolution_of(view))

    @property
    def taken(self) -> list[str]:
        return self.bands if self.picked is None else [self.bands[band] for band in self.picked]

    def bands_in(self, view: Raster, owner: str) -> list[int]:
        """Which bands of `view` to read, in order. Raises if it is unlike the imagery of `owner`."""
        bands = view.bands_like(self.bands)
        if bands is not None:
            bands = bands if self.picked is None else [bands[band] for band in self.picked]
        elif all(map(is_named, self.taken)):  # Other imagery serves if it has the bands that the model takes.
            bands = view.bands_like(self.taken)
        if bands is None:
            expected = describe_bands(self.taken if all(self.taken) else self.bands)
            raise InputError(
                f"{view.name}: has {describe_bands([name.lower() for name in view.bands])}, but {owner} has "
                f"{expected}; give like imagery, or train on the shared bands with --bands"
            )
        if units_of(view) != self.units:
            raise InputError(
                f"{view.name}: is in {units_of(view) or 'unknown units'}, but {owner} is in "
                f"{self.units or 'unknown units'}; calibrate both alike, or use `matcli match`"
            )
        own = resolution_of(view)
        if own and self.resolution and abs(np.log(own / self.resolution)) > np.log(MAX_RESOLUTION_RATIO):
            raise InputError(
                f"{view.name}: has cells of {own:.3g} m, but {owner} has {self.resolution:.3g} m; "
                f"make its grid with --res {self.resolution:.2g}"
            )
        return bands


def units_of(view: Raster) -> str | None:
    return view.units or ("DN" if view.holds_digital_numbers else None)


def resolution_of(view: Raster) -> float | None:
    return round(cell_metres(view.grid), 4) if view.grid.crs else None


def pick_bands(view: Raster, wanted: Sequence[str]) -> list[int]:
    """Return the indices of bands that are given by name, or by a number that counts from 1."""
    known = {str(number + 1): number for number in range(len(view.bands))}
    known |= {common_name(name): number for number, name in enumerate(view.bands) if name}
    if missing := [name for name in wanted if common_name(name) not in known]:
        raise InputError(f"{view.name}: has {describe_bands(view.bands)}, and no '{missing[0]}'; correct --bands")
    return list(dict.fromkeys(known[common_name(name)] for name in wanted))
