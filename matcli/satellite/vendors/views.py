"""Choosing the views among delivered products: one for each acquisition, from its best products."""

import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import pairwise
from pathlib import Path

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.archives import on_disk, shown, split_member
from matcli.satellite.calibration import TOP_OF_ATMOSPHERE
from matcli.satellite.vendors.lookup import product_of, vendor_naming
from matcli.satellite.vendors.opening import open_product
from matcli.satellite.vendors.product import Product, ProductFiles

# The words by which file names tell apart the products of one acquisition, whoever the vendor is.
_SHARPENED_IN_NAME = re.compile(r"(?<![a-z])(pan[_-]?sharp(ened)?|pms|psh)(?![a-z])")
_SPECTRUM_IN_NAME = re.compile(rf"{_SHARPENED_IN_NAME.pattern}|(?<![a-z])(pan|p|mul|ms|msi|swir)(?![a-z])")
# The frames of one pass are seconds apart, and a satellite takes an hour and a half to come back.
_MAX_GAP_IN_A_PASS = timedelta(minutes=20)


class Role(IntEnum):
    """What a product holds. Of one acquisition, only the products with the lowest role are a view."""

    MULTISPECTRAL = 0
    ALTERED = 1  # Several bands that are pan-sharpened or adjusted for display.
    PAN = 2
    SWIR = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A product, with what its image and its metadata say about it.

    Attributes:
        found: Its files, as their names group them.
        product: Its vendor's metadata, if it has any.
        role: What it holds.
        bands: The names of its bands.
        acquisition: A key that is equal for the products of one acquisition.
        acquired: The time, if the metadata has it.
        geometry: Its grid and RPCs. Two products of one acquisition that agree in these show the same pixels.
        is_placed: Whether it has RPCs or a map grid.
        has_pan_band: Whether it has a panchromatic band beside those of its image.
        files: Every file on disk that it is read from.
        cloud_cover: The share under cloud, from 0 to 1, if the metadata has it.
        off_nadir: The view's angle from the vertical in degrees, if the metadata has it.
    """

    found: ProductFiles
    product: Product | None
    role: Role
    bands: tuple[str, ...]
    acquisition: str
    acquired: datetime | None
    geometry: Hashable
    is_placed: bool
    has_pan_band: bool
    files: list[Path]
    cloud_cover: float | None
    off_nadir: float | None

    @property
    def level(self) -> str | None:
        """Whether it calibrates to surface or top-of-atmosphere reflectance. None if it has no vendor's metadata."""
        return self.product.level if self.product else None


@dataclass(frozen=True)
class View:
    """The products that make up one view: its `parts`, and the `pan_parts` that hold its panchromatic twin."""

    parts: list[Candidate]
    pan_parts: list[Candidate] = field(default_factory=list)


def describe(found: ProductFiles) -> Candidate:
    """Open a product without reading its pixels, and return what there is to know of it."""
    with open_product(found, shown(found.image), vendor_masks=False) as raster:
        product = product_of(raster)
        rpcs = raster.dataset.tags(ns="RPC")
        acquired = None
        with suppress(InputError):  # Only calibration needs the time.
            acquired = product.acquired() if product else None
        return Candidate(
            found,
            product,
            role=_role(found, raster, product),
            bands=tuple(raster.bands),
            acquisition=(product and product.acquisition_id)
            or _SPECTRUM_IN_NAME.sub("", found.acquisition).strip("_-"),
            acquired=acquired,
            geometry=(raster.grid.shape, raster.grid.transform, str(raster.grid.crs), tuple(sorted(rpcs.items()))),
            is_placed=bool(raster.grid.crs or rpcs),
            has_pan_band=_has_pan_band(found.image),
            files=list(dict.fromkeys(on_disk(Path(file)) for file in raster.files)),
            cloud_cover=product.cloud_cover if product else None,
            off_nadir=product.angles().get("off_nadir") if product else None,
        )


def choose_views(candidates: Sequence[Candidate]) -> list[View]:
    """Return the views that these products make, in the order of their first parts."""
    views = [view for acquisition in _acquisitions(candidates) for view in _views_of(acquisition)]
    return sorted(views, key=lambda view: candidates.index(view.parts[0]))


def _role(found: ProductFiles, raster: Raster, product: Product | None) -> Role:
    if product and all(name.startswith("swir") for name in raster.bands):
        return Role.SWIR
    if len(raster.bands) == 1:
        return Role.PAN
    is_altered = product.is_altered if product else False
    is_sharpened = raster.meta.get("stage") == "pansharpen" or _SHARPENED_IN_NAME.search(found.name.lower())
    return Role.ALTERED if is_altered or is_sharpened else Role.MULTISPECTRAL


def _has_pan_band(image: Path) -> bool:
    """Return whether a product of several files has a panchromatic band, and its file is there."""
    vendor = vendor_naming(image)
    with suppress(InputError):
        return bool(vendor and vendor.is_index(image) and vendor.stored_bands(image, pan=True))
    return False


def _grouped(candidates: Iterable[Candidate], key: Callable[[Candidate], Hashable]) -> list[list[Candidate]]:
    groups: dict[Hashable, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(key(candidate), []).append(candidate)
    return list(groups.values())


def _acquisitions(candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """Yield the products of each acquisition. Those that share a key belong together unless their times are apart."""
    for group in _grouped(candidates, lambda candidate: candidate.acquisition):
        yield from _passes(group)


def _passes(group: Sequence[Candidate]) -> list[list[Candidate]]:
    """Divide products wherever there is a long gap between their times. Those without a time join the first pass."""
    times = sorted(candidate.acquired for candidate in group if candidate.acquired)
    starts = [later for earlier, later in pairwise(times) if later - earlier > _MAX_GAP_IN_A_PASS]
    return _grouped(group, lambda candidate: bisect_right(starts, candidate.acquired) if candidate.acquired else 0)


def _views_of(acquisition: Sequence[Candidate]) -> Iterator[View]:
    """Yield the view of one acquisition, or several if its best products cannot be parts of one image."""
    best_role = min(candidate.role for candidate in acquisition)
    chosen = _without_copies([candidate for candidate in acquisition if candidate.role == best_role])
    is_multispectral = best_role == Role.MULTISPECTRAL
    twins = _without_copies([candidate for candidate in acquisition if candidate.role == Role.PAN and is_multispectral])
    # Without metadata, nothing says that two files of one name, such as 2020/a.tif and 2021/a.tif, are one image.
    for parts in _grouped(chosen, lambda part: (part.bands, part.level) if part.product else part.found.image):
        own_pans = [part for part in parts if part.has_pan_band and is_multispectral]
        nearby = [twin for twin in twins if twin.found.image.parent == parts[0].found.image.parent]
        yield View(parts, own_pans or (twins if parts[0].product else nearby or twins[:1]))


def _without_copies(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return one of each set of products that show the same pixels, in their order.

    Surface reflectance is preferred, then more bands, and then unpacked files, which are faster to read.
    """
    kept = []
    for copies in _grouped(candidates, lambda copy: (copy.geometry, None if copy.product else copy.found.image.name)):
        unpacked = [copy for copy in copies if not split_member(copy.found.image)]
        if copies[0].product:
            kept.append(
                max(copies, key=lambda copy: (copy.level != TOP_OF_ATMOSPHERE, len(copy.bands), copy in unpacked))
            )
        else:
            kept += unpacked or copies
    return [candidate for candidate in candidates if candidate in kept]
