"""Scenes: aligned views of one piece of ground, with their labels, superpixels and histograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError
from matcli.geo.band_choice import pick_bands
from matcli.geo.grids import cell_metres
from matcli.geo.rasters import Raster
from matcli.io.bands import common_name, describe_bands, is_named
from matcli.io.locations import Location, display_name
from matcli.satellite.calibration import units_of
from matcli.scene.shared_bands import are_band_names
from matcli.tables.csv_tables import Row

# The columns of a manifest that all the views of a scene share.
_SHARED_COLUMNS = ("sample", "mask", "dsm", "superpixels", "anghist")
MAX_RESOLUTION_RATIO = 1.5  # A view's cells may be this many times larger or smaller than a model's.


@dataclass(frozen=True)
class Scene:
    """The files of one scene.

    Attributes:
        views: Its images, which are all on one grid.
        mask: Its labels.
        superpixels: The raster of its superpixel ids.
        anghist: Its angular histograms.
        dsm: Its surface model.
        only_view: The index of the one view to make a map of, if they are not to be joined.
        rows: The views' rows in a manifest, if they come from one.
    """

    views: list[Location]
    mask: Location | None = None
    superpixels: Location | None = None
    anghist: Location | None = None
    dsm: Location | None = None
    only_view: int | None = None
    rows: list[Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What messages call it, which is its sample or else its first view."""
        return self.sample or display_name(self.views[0])

    @property
    def sample(self) -> str:
        """Its `sample` in the manifest, or "" if it has none."""
        return self.rows[0].get("sample", "") if self.rows else ""

    @property
    def files(self) -> list[Location | None]:
        """All its files, with None for those that it lacks."""
        return [*self.views, self.mask, self.superpixels, self.anghist, self.dsm]


def scenes_of(rows: Iterable[Row]) -> list[Scene]:
    """Group a manifest's rows into scenes.

    Rows that agree in sample, mask, surface model, superpixels and histograms are the views of one scene. A row that
    has none of those but a surface model, which may span many scenes, is a scene of its own.
    """
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        shared = tuple(row.get(column, "") for column in _SHARED_COLUMNS)
        is_tied = any(row.get(column) for column in _SHARED_COLUMNS if column != "dsm")
        key = shared if is_tied else (*shared, row["path"])
        groups.setdefault(key, []).append(row)
    return [
        Scene(
            views=[row["path"] for row in group],
            mask=group[0].get("mask") or None,
            superpixels=group[0].get("superpixels") or None,
            anghist=group[0].get("anghist") or None,
            dsm=group[0].get("dsm") or None,
            rows=group,
        )
        for group in groups.values()
    ]


@dataclass(frozen=True)
class Imagery:
    """What a model expects of a view. Model files store the fields by name.

    Attributes:
        bands: The common name of each band of the training imagery, or "" where it has none.
        picked: The indices of the bands that the model takes, or None if it takes all.
        units: The units of the pixel values, if they are known.
        resolution: The side of a cell in metres, or None for imagery that is on no map.
        level: Whether its reflectance is that of the surface or at the top of the atmosphere, if that is known.
    """

    bands: list[str]
    picked: list[int] | None
    units: str | None
    resolution: float | None
    level: str | None = None

    @classmethod
    def of(cls, view: Raster, wanted: Sequence[str] = ()) -> Imagery:
        """Return the imagery of a view. `wanted` are the bands to take, as in `pick_bands`, or empty for all."""
        names = [common_name(name) for name in view.bands]
        picked = pick_bands(view, wanted) if wanted else None
        return cls(names, picked, units_of(view), resolution_of(view), view.level)

    @property
    def used_bands(self) -> list[str]:
        """The names of the bands that the model takes."""
        return self.bands if self.picked is None else [self.bands[band] for band in self.picked]

    @property
    def wanted_bands(self) -> list[str]:
        """The model's bands as `--bands` gives them: by name if that finds them in any view, or else by number."""
        if are_band_names(self.used_bands):
            return self.used_bands
        return [str(band + 1) for band in self.picked or ()]

    def bands_in(self, view: Raster, owner: str) -> list[int]:
        """Return the indices of the bands of `view` to read, in the model's order.

        Raises InputError if the view has other bands, units or resolution. The message calls this imagery `owner`.
        """
        bands = self._matching_bands(view, owner)
        self._require_same_units(view, owner)
        self._require_similar_resolution(view, owner)
        return bands

    def _matching_bands(self, view: Raster, owner: str) -> list[int]:
        bands = view.bands_like(self.bands)
        if bands is not None:
            bands = bands if self.picked is None else [bands[band] for band in self.picked]
        elif all(map(is_named, self.used_bands)):  # Other imagery serves if it has the bands that the model takes.
            bands = view.bands_like(self.used_bands)
        if bands is None:
            expected = describe_bands(self.used_bands if all(self.used_bands) else self.bands)
            raise InputError(
                f"{view.name}: has {describe_bands([name.lower() for name in view.bands])}, but {owner} has "
                f"{expected}; give like imagery, or train on the shared bands with --bands"
            )
        return bands

    def _require_same_units(self, view: Raster, owner: str) -> None:
        if units_of(view) != self.units:
            raise InputError(
                f"{view.name}: is in {units_of(view) or 'unknown units'}, but {owner} is in "
                f"{self.units or 'unknown units'}; calibrate both alike, or use `matcli match`"
            )
        if self.level and view.level not in (None, self.level):
            raise InputError(
                f"{view.name}: has {view.level} reflectance, but {owner} has {self.level} reflectance, "
                "and the two differ by the haze; use products of one level"
            )

    def _require_similar_resolution(self, view: Raster, owner: str) -> None:
        resolution = resolution_of(view)
        if resolution and self.resolution and abs(np.log(resolution / self.resolution)) > np.log(MAX_RESOLUTION_RATIO):
            raise InputError(
                f"{view.name}: has cells of {resolution:.3g} m, but {owner} has {self.resolution:.3g} m; "
                f"make its grid with --res {self.resolution:.2g}"
            )


def resolution_of(view: Raster) -> float | None:
    """Return the side of a view's cells in metres, or None if it is on no map."""
    return round(cell_metres(view.grid), 4) if view.grid.crs else None
