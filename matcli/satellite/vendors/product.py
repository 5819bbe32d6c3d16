"""The interface that every vendor implements, and the helpers that their modules share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from matcli.errors import InputError
from matcli.geo.band_stacks import StoredBand
from matcli.geo.rasters import Raster
from matcli.io.archives import shown
from matcli.io.locations import Location
from matcli.satellite.calibration import TOP_OF_ATMOSPHERE, Calibration

# In order of preference, for a product that was delivered in two formats.
IMAGE_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".ntf", ".nitf", ".jp2", ".img", ".vrt")
ANGLES = ("sun_elevation", "sun_azimuth", "view_elevation", "view_azimuth", "off_nadir")


@dataclass(frozen=True)
class ProductFiles:
    """The files of a delivery that make up one product.

    Attributes:
        name: The name of the view.
        image: The file from which the whole image is opened, such as a GeoTIFF or an index of tiles or bands.
        files: All the product's files. None of them becomes a view of its own.
        acquisition: The part of the name that the products of one acquisition share. It pairs a panchromatic product
            with its multispectral one when the metadata has no `acquisition_id`.
        problem: The message that says why the product cannot be opened, if its files' names show that.
    """

    name: str
    image: Path
    files: list[Path]
    acquisition: str
    problem: str | None = None


@dataclass(frozen=True)
class MaskFile:
    """A file in which the vendor marks clouds, shadows or faulty pixels.

    Attributes:
        path: The file.
        is_unusable: Takes its stored numbers (bands x height x width) and returns booleans (height x width).
            It is None for a GML file, whose polygons are the marks.
        min_bands: The number of bands that `is_unusable` needs.
    """

    path: Path
    is_unusable: Callable[[np.ndarray], np.ndarray] | None
    min_bands: int = 1


@dataclass(frozen=True)
class Product(ABC):
    """A vendor's metadata about one image. The class methods recognise the vendor's files.

    A method raises InputError, with `name` first in its message, if a field that it needs is missing or damaged.
    Any path may lead into an archive, so read and list files through `metadata_files` and `io.archives`.

    Attributes:
        name: What messages call the metadata's source.
        fields: The metadata, under keys of the vendor's choosing. They are stored in the MATCLI tag of every raster
            that is made from the image, and the product is rebuilt from them alone, so they must hold all it needs.
    """

    name: str
    fields: dict[str, str]

    # How to order an image that is not terrain-corrected. It completes the advice "order it ...".
    uncorrected_order: ClassVar[str] = "without terrain correction"
    # The name of a metadata file that stands for the whole image. A vendor that has one implements `stored_bands`.
    index_name: ClassVar[re.Pattern[str] | None] = None
    # The name of a file of pixels that `mask_files` applies to, and whose padding of zeros may not be declared.
    image_name: ClassVar[re.Pattern[str] | None] = None

    @classmethod
    @abstractmethod
    def from_file(cls, path: Path, name: str) -> Self | None:
        """Return the product that a metadata file describes, or None if the file is not this vendor's.

        The file may be a copy of a pipe, so judge it by its content. `name` is what messages call it.
        """

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the product of a file that is named as this vendor's metadata, and so must be."""
        if product := cls.from_file(path, shown(path)):
            return product
        raise InputError(f"{shown(path)}: is damaged, or is not the metadata that its name says; copy it again")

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

    @classmethod
    def is_index(cls, path: Path) -> bool:
        """Return whether a file is named as metadata that stands for the whole image."""
        return bool(cls.index_name and cls.index_name.fullmatch(path.name))

    @classmethod
    def stored_bands(cls, index: Path, pan: bool) -> list[StoredBand]:
        """Return where the bands of the image of an index are, in spectral order. Raise InputError if one is missing.

        With `pan`, return the panchromatic band, or nothing if the product has none.
        """
        return []

    @classmethod
    def mask_files(cls, image: Path) -> list[MaskFile]:
        """Return the masks that were delivered with a file that matches `index_name` or `image_name`."""
        return []

    def for_file(self, image: Path) -> Self:
        """Return the product as it applies to a file of that name, which may hold only some of the bands."""
        return self

    def with_bands(self, bands: Sequence[str]) -> Self:
        """Return the product of an image that holds these bands, which `stored_bands` named."""
        return self

    @property
    @abstractmethod
    def satellite(self) -> str | None:
        """The vendor's name for the satellite, if the metadata has it."""

    @property
    @abstractmethod
    def band_names(self) -> list[str]:
        """The bands in the image's order, under common names such as `red`, `nir` and `swir1`."""

    @property
    def known_bands(self) -> list[str]:
        """The bands that can be calibrated, which may be more than the image has."""
        return self.band_names

    @property
    def is_altered(self) -> bool:
        """Whether the product is pan-sharpened or adjusted for display, so that another of its pass is preferred."""
        return False

    @property
    def level(self) -> str:
        """Which reflectance `calibration` gives: one of the kinds in `satellite.calibration`."""
        return TOP_OF_ATMOSPHERE

    @property
    def acquisition_id(self) -> str | None:
        """An identifier that all the products of one acquisition share, if the metadata has one.

        It may recur on another day. The parts of a strip, and the neighbouring frames of a pass, share it too.
        """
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
        """Return the angles that the metadata has, in degrees. The keys are among `ANGLES`."""

    def check_calibratable(self, image: Raster) -> None:  # noqa: B027
        """Raise InputError if the numbers of `image` cannot be calibrated, as after pan-sharpening."""

    @abstractmethod
    def calibration(self, bands: Sequence[str], quantity: str, table: Location | None = None) -> Calibration:
        """Return the scale and offset that turn the digital numbers of each of `bands` into `quantity`.

        Args:
            bands: Some of `known_bands`, in any order.
            quantity: "radiance" or "reflectance". `Calibration.to_reflectance` makes the second from the first.
            table: The user's `--table`. A vendor that has no use for one raises InputError if it is given.
        """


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
