"""Opening a scene's files once, and keeping what the plan needs to know of them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from matcli.errors import InputError, listing, noting_problem
from matcli.geo.rasters import Raster, open_raster
from matcli.io.locations import Location
from matcli.progress import log, muted
from matcli.satellite.calibration import units_of
from matcli.satellite.images import open_image
from matcli.satellite.parts import prepare_part
from matcli.satellite.rpc import camera_of, is_raw
from matcli.satellite.scene_grids import Coverage, area_of_interest
from matcli.satellite.user_masks import mask_band
from matcli.satellite.vendors.deliveries import DeliveredScene, Delivery
from matcli.satellite.vendors.lookup import stored_product, why_not_calibratable


@dataclass(frozen=True)
class Image:
    """One part of a view, which `orthorectify` opens by itself.

    Attributes:
        source: Its file, folder or archive.
        masks: The user's cloud masks for it, as files or as its own bands.
        bands: The names of its bands, without such masks.
        units: The units of its values, if they are known.
        coverage: The ground that it may show.
        off_vertical: Its angle from the vertical in degrees if it is raw, and None if it is on a map.
        level: The kind of reflectance that it has or would get, or None if no vendor's metadata comes with it.
        calibration_refusal: The reason why it cannot be calibrated, if it cannot.
    """

    source: Location
    masks: list[Location]
    bands: list[str]
    units: str | None
    coverage: Coverage
    off_vertical: float | None
    level: str | None
    calibration_refusal: str | None

    @property
    def is_raw(self) -> bool:
        """Whether it is placed by its RPCs and the heights of the ground."""
        return self.off_vertical is not None


@dataclass(frozen=True)
class View:
    """A delivery with its images, and with its panchromatic images if it is to be sharpened."""

    delivery: Delivery
    parts: list[Image]
    pan_parts: list[Image]


@dataclass(frozen=True)
class Scene:
    """A scene's files with the views that will be used, its area of interest, and the ground under its DSM."""

    files: DeliveredScene
    views: list[View]
    area: Coverage | None
    dsm: Coverage | None

    @property
    def images(self) -> list[Image]:
        """The parts of all the views, without the panchromatic ones."""
        return [part for view in self.views for part in view.parts]

    @property
    def has_raw_views(self) -> bool:
        """Whether any view needs the heights of the ground."""
        return any(image.is_raw for image in self.images)


def survey(files: DeliveredScene, deliveries: Sequence[Delivery], with_pan: bool, problems: list[str]) -> Scene:
    """Return a scene with those of `deliveries` that open and that show some of its ground."""
    area = dsm = surface = None
    views = []
    with ExitStack() as stack:
        with noting_problem(problems):
            area = area_of_interest(files.aoi) if files.aoi else None
        with noting_problem(problems):
            if files.dsm:
                raster = stack.enter_context(open_raster(files.dsm))
                if len(raster.bands) != 1:
                    raise InputError(f"{raster.name}: has {len(raster.bands)} bands; give one band of heights")
                dsm = Coverage.of_map(raster)
                surface = raster
        for delivery in deliveries:
            with noting_problem(problems):
                views.append(_view(delivery, surface, with_pan))
    if area and dsm and not area.touches(dsm):
        problems.append(f"{dsm.name}: does not cover {area.name}; give the surface model of that ground")
    if wanted := area or dsm:
        near = [view for view in (_within(view, wanted) for view in views) if view.parts]
        if views and not near:
            problems.append(f"{wanted.name}: lies outside every view of {files.name}; check its place and its CRS")
            return Scene(files, views, None, None)
        if far := {view.delivery.name for view in views} - {view.delivery.name for view in near}:
            log.info(f"{files.name}: left out for lying outside {wanted.name}: {listing(sorted(far))}")
        views = near
    return Scene(files, views, area, dsm)


def _view(delivery: Delivery, surface: Raster | None, with_pan: bool) -> View:
    """Open the parts of a delivery."""
    if with_pan and not delivery.pan_parts:
        raise InputError(f"{delivery.parts[0]}: has no panchromatic image to be sharpened with; add it, or EXCLUDE it")
    parts = [_image(part, delivery.masks.get(part, []), surface, pan=False) for part in delivery.parts]
    return View(delivery, parts, [_image(part, [], surface, pan=True) for part in delivery.pan_parts if with_pan])


def _image(source: Location, mask_files: Sequence[Location], surface: Raster | None, pan: bool) -> Image:
    """Open an image with its masks, as `orthorectify` will."""
    with ExitStack() as stack, muted():
        raster = stack.enter_context(open_image(source, pan=pan))
        refusal = why_not_calibratable(raster)
        masks = [*filter(None, [mask_band(raster)]), *mask_files]
        product = stored_product(prepare_part(stack, raster, masks, bands=()), raster.name)
        coverage = Coverage.of_view(raster, surface=surface)
        off_vertical = camera_of(raster).off_vertical(raster.grid.shape) if is_raw(raster) else None
        return Image(
            source,
            masks,
            raster.bands,
            units_of(raster),
            coverage,
            off_vertical,
            product.level if product else None,
            refusal,
        )


def _within(view: View, ground: Coverage) -> View:
    """Return a view without the parts that lie outside this ground."""
    parts, pan_parts = ([one for one in some if ground.touches(one.coverage)] for some in (view.parts, view.pan_parts))
    return View(view.delivery, parts, pan_parts)
