"""The scenes layout: `<scene>/views/` as the vendors delivered it, beside an optional DSM and labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from matcli.errors import InputError, listing, noting_problem
from matcli.io.archives import ARCHIVE_SUFFIXES, files_below, on_disk, shown
from matcli.io.folders import list_folder, subfolders
from matcli.io.kinds import VECTOR_SUFFIXES, vector_files
from matcli.io.locations import Location
from matcli.progress import log
from matcli.satellite.user_masks import is_mask_of
from matcli.satellite.vendors.grouping import SIDECARS, all_products, vrt_sources
from matcli.satellite.vendors.opening import archive_settings
from matcli.satellite.vendors.product import ProductFiles
from matcli.satellite.vendors.views import Candidate, View, choose_views, describe

_STEMS = ("dsm", "aoi", "labels", "truth")


@dataclass(frozen=True)
class Delivery:
    """One view of a scene: the delivered products of one acquisition.

    Attributes:
        name: The name of the view.
        parts: What `open_image` opens. There are several for the parts of a strip, or the frames of one pass.
        pan_parts: What `open_image` opens with `pan=True` as the view's panchromatic twin, if it has one.
        masks: The user's masks of each part and panchromatic part that has any.
        files: Every file on disk that all these are read from, with their metadata and masks.
        cloud_cover: The share under cloud, from 0 to 1, if the metadata has it. Of several parts, it is their mean.
        off_nadir: The view's angle from the vertical in degrees, if the metadata has it.
    """

    name: str
    parts: list[Location]
    pan_parts: list[Location]
    masks: dict[Location, list[Path]]
    files: list[Path]
    cloud_cover: float | None
    off_nadir: float | None


@dataclass(frozen=True)
class DeliveredScene:
    """A scene's folder. Each of its files but the views may be missing.

    Attributes:
        name: The name of the folder.
        views: The delivered products.
        dsm: The surface model.
        aoi: The area of interest.
        labels: The labels to train on.
        truth: Reference labels, which are only scored and never trained on.
    """

    name: str
    views: list[Delivery]
    dsm: Path | None
    aoi: Path | None
    labels: Path | None
    truth: Path | None


def delivered_scenes(root: Path, problems: list[str]) -> list[DeliveredScene]:
    """Return the scenes in the subfolders of `root`, or the one scene that `root` itself holds.

    Each problem is added to `problems` as one line, and the file that has it is left out. So a scene may have no
    views, but only if there is a problem. InputError is raised only if `root` has no scene at all.
    """
    candidates = [root] if "views" in subfolders(root) else [root / name for name in list_folder(root)[1]]
    folders = [folder for folder in candidates if "views" in subfolders(folder)]
    if not folders:
        raise InputError(f"{root}: has no <scene>/views/ folder; put each scene's deliveries in one")
    if others := [folder.name for folder in candidates if folder not in folders]:
        log.warning(f"{root}: left out folders that have no views/: {listing(others)}")
    with archive_settings():
        return [_read_scene(folder, problems) for folder in folders]


def _read_scene(folder: Path, problems: list[str]) -> DeliveredScene:
    """Return the scene in a folder."""
    problems_before = len(problems)
    views = _read_views(subfolders(folder)["views"].absolute(), problems)
    if not views and len(problems) == problems_before:
        problems.append(f"{folder}: its views/ holds no delivery and no raster; put the scene's images there")
    names = list_folder(folder, lambda name: not name.lower().endswith(SIDECARS))[0]
    dsm, aoi, labels, truth = (_file_with_stem(folder, names, stem, problems) for stem in _STEMS)
    dsm = dsm or _file_with_stem(folder, names, "dem", problems) or _srtm_tile(folder, names, problems)
    unused = [name for name in names if name.lower().endswith(VECTOR_SUFFIXES) and folder / name not in (aoi, dsm)]
    if unused and not (labels or truth):
        log.warning(f"{folder.name}: has no labels; to train on {listing(unused)}, name the file labels.*")
    return DeliveredScene(folder.name, views, dsm, aoi, labels, truth)


def _file_with_stem(folder: Path, names: list[str], stem: str, problems: list[str]) -> Path | None:
    """Return the scene's file with this stem, in whatever format."""
    found = [folder / name for name in names if Path(name).stem.lower() == stem or name.lower() == f"{stem}.shp.zip"]
    if len(found) > 1:  # A VRT may stand in front of its own source.
        sources = vrt_sources(found)
        found = [file for file in found if file not in sources]
    if len(found) > 1:
        problems.append(
            f"{folder}: has {listing(file.name for file in found)}; keep the one to use, and rename the rest"
        )
        return None
    return found[0] if found else None


def _srtm_tile(folder: Path, names: list[str], problems: list[str]) -> Path | None:
    """Return the scene's .hgt file. That cannot be renamed, since its name is all that says where it lies."""
    tiles = [name for name in names if name.lower().endswith((".hgt", ".hgt.zip"))]
    if len(tiles) > 1:
        problems.append(f"{folder}: has the tiles {listing(tiles)}; join them with `gdalbuildvrt dem.vrt *.hgt`")
    return folder / tiles[0] if len(tiles) == 1 else None


def _read_views(folder: Path, problems: list[str]) -> list[Delivery]:
    """Return the views in a views/ folder."""
    unpacked = files_below(folder)
    products = all_products([file for entry in unpacked for file in _contents(entry, problems)])
    masks = {product.image: _masks_of(product, folder, unpacked) for product in products}
    all_masks = {mask for found in masks.values() for mask in found}
    candidates = []
    for product in (product for product in products if on_disk(product.image) not in all_masks):
        with _noting_unreadable(product.image, problems):
            candidates.append(_placed(describe(product)))
    views = choose_views(candidates)
    _report_choice(folder.parent.name, candidates, views)
    return [_delivery(view, masks) for view in views]


def _contents(file: Path, problems: list[str]) -> list[Path]:
    """Return the files in an archive, or any other file itself."""
    if not file.name.lower().endswith(ARCHIVE_SUFFIXES):
        return [file]
    with _noting_unreadable(file, problems):
        return files_below(file)
    return []


@contextmanager
def _noting_unreadable(file: Path, problems: list[str]) -> Iterator[None]:
    """Do what `noting_problem` does, and also note the system's refusal to read a file."""
    try:
        with noting_problem(problems):
            yield
    except OSError as error:
        problems.append(f"{error.filename or shown(file)}: {error.strerror}; check that it can be read")


def _masks_of(product: ProductFiles, views: Path, files: Sequence[Path]) -> list[Path]:
    """Return the user's masks that are named for a product, its image, its archive or a folder that holds it."""
    stored = on_disk(product.image)
    folders = [folder for folder in stored.parents if views in folder.parents]
    names = [stored, stored.parent / f"{product.name}.tif", *folders]
    parents = {name.parent for name in names}
    others = [file for file in files if file.parent in parents and file not in product.files]
    return [file for file in others if any(is_mask_of(file, name) for name in names)]


def _placed(candidate: Candidate) -> Candidate:
    """Return a product, or raise InputError if nothing says where on the ground it is."""
    if not candidate.is_placed:
        raise InputError(
            f"{shown(candidate.found.image)}: has neither RPCs nor a map grid with a CRS; "
            "put its RPC file beside it, give it a CRS, or move it out of views/"
        )
    return candidate


def _report_choice(scene: str, candidates: Sequence[Candidate], views: Sequence[View]) -> None:
    """Say which products are no view."""
    parts = [part for view in views for part in view.parts]
    if left_out := [candidate.found.name for candidate in candidates if candidate not in parts]:
        log.info(f"{scene}: these are PAN or SWIR twins, or copies, of other views: {listing(left_out)}")


def _delivery(view: View, masks: dict[Path, list[Path]]) -> Delivery:
    """Return what the rest of matcli needs to know of a view."""
    products = [*view.parts, *view.pan_parts]
    own_masks = {product.found.image: masks[product.found.image] for product in products}
    files = [file for product in products for file in product.files]
    files += [file for found in own_masks.values() for mask in found for file in vector_files(mask)]
    return Delivery(
        view.parts[0].found.name,
        parts=[part.found.image for part in view.parts],
        pan_parts=[part.found.image for part in view.pan_parts],
        masks={image: found for image, found in own_masks.items() if found},
        files=list(dict.fromkeys(files)),
        cloud_cover=_mean([part.cloud_cover for part in view.parts]),
        off_nadir=_mean([part.off_nadir for part in view.parts]),
    )


def _mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are known, if any is."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
