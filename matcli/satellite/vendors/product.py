"""The interface that every vendor implements, and the helpers that their modules share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.locations import Location
from matcli.io.protection import note_read
from matcli.satellite.calibration import Calibration

# In order of preference, for a product that was delivered in two formats.
IMAGE_SUFFIXES = (".tif", ".tiff", ".ntf", ".nitf", ".jp2", ".img", ".vrt")
MAX_METADATA_BYTES = 64 << 20  # A long strip's XML, with its ephemeris, has a few megabytes.


@dataclass(frozen=True)
class ProductFiles:
    """The files of a delivery that make up one product.

    Attributes:
        name: The name of the view.
        image: The file from which GDAL opens the whole image, such as a GeoTIFF or an index of tiles.
        files: All the product's files. None of them becomes a view of its own.
        acquisition: The part of the name that the products of one acquisition share. It pairs a panchromatic product
            with its multispectral one when the metadata has no `acquisition_id`.
    """

    name: str
    image: Path
    files: list[Path]
    acquisition: str


@dataclass(frozen=True)
class MaskFile:
    """A raster in which the vendor marks clouds, shadows or faulty pixels.

    Attributes:
        path: The file.
        is_unusable: Takes its stored numbers (bands x height x width) and returns booleans (height x width).
    """

    path: Path
    is_unusable: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Product(ABC):
    """A vendor's metadata about one image. The class methods recognise the vendor's files.

    A method raises InputError, with `name` first in its message, if a field that it needs is missing or damaged.

    Attributes:
        name: What messages call the metadata's source.
        fields: The metadata, under keys of the vendor's choosing. They are stored in the MATCLI tag of every raster
            that is made from the image, and the product is rebuilt from them alone, so they must hold all it needs.
    """

    name: str
    fields: dict[str, str]

    # How to order an image that is not terrain-corrected. It completes the advice "order it ...".
    uncorrected_order: ClassVar[str] = "without terrain correction"

    @classmethod
    @abstractmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product that a metadata file describes, or None if the file is not this vendor's.

        The file may be a copy of a pipe, so judge it by its content. `name` is what messages call it.
        """

    @classmethod
    @abstractmethod
    def beside(cls, image: Path) -> Self | None:
        """Return the product whose metadata was delivered with `image`, or None if this vendor's is not there."""

    @classmethod
    def group_files(cls, files: Sequence[Path]) -> Iterable[ProductFiles]:
        """Return this vendor's products among the files of a scene's deliveries, and leave other files alone.

        Files that no vendor claims are grouped by their stems, which is enough for one image with its sidecars.
        """
        return ()

    @property
    @abstractmethod
    def satellite(self) -> str | None:
        """The vendor's name for the satellite, if the metadata has it."""

    @property
    @abstractmethod
    def band_names(self) -> list[str]:
        """The bands in the image's order, under common names such as `red`, `nir` and `swir1`."""

    @property
    def acquisition_id(self) -> str | None:
        """An identifier that all the products of one acquisition share, if the metadata has one."""
        return None

    @property
    def cloud_cover(self) -> float | None:
        """The share of the image that is under cloud, from 0 to 1, if the metadata has it."""
        return None

    @abstractmethod
    def acquired(self) -> datetime:
        """Return the time of the acquisition, with its time zone."""

    @abstractmethod
    def angles(self) -> dict[str, float]:
        """Return the angles that the metadata has, in degrees.

        The keys are `sun_elevation`, `sun_azimuth`, `view_elevation`, `view_azimuth` and `off_nadir`.
        """

    def check_calibratable(self, image: Raster) -> None:  # noqa: B027
        """Raise InputError if the numbers of `image` cannot be calibrated, as after pan-sharpening."""

    @abstractmethod
    def calibration(self, bands: Sequence[str], quantity: str, table: Location | None = None) -> Calibration:
        """Return the scale and offset that turn the digital numbers of each of `bands` into `quantity`.

        Args:
            bands: Some of `band_names`, in any order.
            quantity: "radiance" or "reflectance". `Calibration.to_reflectance` makes the second from the first.
            table: The user's `--table`. A vendor that has no use for one raises InputError if it is given.
        """

    def mask_files(self, image: Path) -> list[MaskFile]:
        """Return the masks that were delivered with `image`."""
        return []


def read_metadata_text(path: Path, name: str) -> str:
    """Return the text of a metadata file, and note it as an input so that no output replaces it."""
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise InputError(
            f"{name}: is larger than {MAX_METADATA_BYTES >> 20} MB, so not a vendor's metadata; check --metadata"
        )
    note_read([path])
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()


def group_by_stem(files: Iterable[Path], stem_of: Callable[[Path], str]) -> list[tuple[str, list[Path]]]:
    """Return each stem, in lower case, with the files of one folder that have it. `x_RPC.TXT` has the stem `x`."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for file in files:
        stem = stem_of(file).lower().removesuffix("_rpc")
        groups.setdefault((file.parent, stem), []).append(file)
    return [(stem, group) for (_, stem), group in groups.items()]


def images_among(files: Iterable[Path]) -> list[Path]:
    """Return the images among `files`, sorted by stem. Of one that is there in two formats, return the preferred."""
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    preferred: dict[str, Path] = {}
    for image in sorted(images, key=lambda image: (image.stem, IMAGE_SUFFIXES.index(image.suffix.lower()))):
        preferred.setdefault(image.stem, image)
    return list(preferred.values())
