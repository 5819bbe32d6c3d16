"""What the workflow decides for the user: whether to calibrate, and the bands, grids, heights and reference views."""

import math
from collections import Counter
from collections.abc import Sequence

from matcli.errors import listing, noting_problem
from matcli.geo.grids import cell_metres, grid_outline
from matcli.geo.rasters import Grid
from matcli.io.bands import common_name, describe_bands, is_named, match_bands
from matcli.io.metadata import ModelMeta
from matcli.progress import log
from matcli.satellite.calibration import UNITS
from matcli.satellite.planning.survey import Image, Scene, View
from matcli.satellite.scene_grids import shared_grid

_MAX_DSM_CELL = 5  # In metres. A coarser model shows the terrain, but not the buildings and trees on it.
_SAME_CELL_SIZE = 0.02  # Scenes whose cells differ by less than this share keep their own.


def needs_calibration(image: Image) -> bool:
    """Return whether an image has yet to be calibrated."""
    return image.units not in UNITS.values()


def will_calibrate(images: Sequence[Image], wanted: str, model: ModelMeta, problems: list[str]) -> bool:
    """Return whether the workflow calibrates. One model maps all the views, so it does so for all or for none.

    `wanted` is "yes", "no", or "auto", which follows the model or else calibrates if any view allows it.
    """
    refusals = [image.calibration_refusal for image in images if needs_calibration(image) and image.calibration_refusal]
    if wanted == "auto" and model:
        wanted = "yes" if model.get("units") in UNITS.values() else "no"
    if wanted == "no" or (wanted == "auto" and len(refusals) == len(images)):
        if wanted == "auto" and refusals:
            causes = (str(image.calibration_refusal).rpartition(";")[0] for image in images if image.level)
            log.info(f"the views are used uncalibrated: {next(causes, "they have no vendor's metadata")}")
        _check_units(images, model, problems)
        return False
    remedy = "the model takes calibrated views" if model else "or EXCLUDE this view, or set CALIBRATE=no"
    problems += [f"{refusal} ({remedy})" for refusal in refusals]
    _check_levels(images, model, problems)
    return True


def _check_levels(images: Sequence[Image], model: ModelMeta, problems: list[str]) -> None:
    """Note each image whose kind of reflectance is not the model's, or else not that of most images."""
    for usual, _ in Counter(image.level for image in images if image.level).most_common(1):
        level = model.get("imagery", {}).get("level")
        owner = "the model takes" if level else "the other views have"
        problems += [
            f"{image.coverage.name}: has {image.level} reflectance, but {owner} {level or usual} reflectance, and the "
            "two differ by the haze; use products of one level, or EXCLUDE it"
            for image in images
            if image.level not in (None, level or usual)
        ]


def _check_units(images: Sequence[Image], model: ModelMeta, problems: list[str]) -> None:
    """Note each uncalibrated image whose units are not the model's, or else not those of most images."""
    for usual, _ in Counter(image.units for image in images).most_common(1):
        units, owner = (model.get("units"), "the model takes") if model else (usual, "the other views are in")
        problems += [
            f"{image.coverage.name}: is in {image.units or 'unknown units'}, but {owner} {units or 'unknown units'}; "
            "give like views, or EXCLUDE it"
            for image in images
            if image.units != units
        ]


def shared_bands(images: Sequence[Image], model: ModelMeta, problems: list[str]) -> list[str]:
    """Return the names of the bands that all the images have, or nothing if all have the same bands anyway.

    An image that lacks the model's bands, or that shares none with most others, is a problem.
    """
    if not images:
        return []
    usual = list(Counter(tuple(image.bands) for image in images).most_common(1)[0][0])
    odd = [image for image in images if len(image.bands) != len(usual) or match_bands(image.bands, usual) is None]
    named = [{common_name(name) for name in image.bands if is_named(name)} for image in images]
    shared = [name for name in map(common_name, usual) if all(name in names for names in named)]
    if model and all(map(is_named, taken := model["bands"])):
        unfit = [image for image in images if match_bands(image.bands, taken) is None]
        wanted = f"the model takes {describe_bands(taken)}"
    else:
        unfit = odd if not shared else []
        wanted = f"the other views have {describe_bands(usual)}"
    problems += [
        f"{image.coverage.name}: has {describe_bands(image.bands)}, but {wanted}; give like views, or EXCLUDE it"
        for image in unfit
    ]
    if odd and shared and not unfit and not model:
        names = listing((image.coverage.name for image in odd), 3)
        log.warning(f"only {describe_bands(shared)} are used, since the bands of {names} differ from the others'")
    return shared if odd else []


def scene_grids(
    scenes: Sequence[Scene], res: float | None, crs: str | None, model: ModelMeta, problems: list[str]
) -> dict[str, Grid]:
    """Return each scene's grid by its name. All have about the same cell size, since one model maps them."""

    def grid_of(scene: Scene, size: float | None) -> Grid:
        images = [image for view in scene.views for image in view.pan_parts or view.parts]
        coverages = [image.coverage for image in images]
        return shared_grid(coverages, scene.area, scene.dsm, res=size, crs=crs, union=True)

    grids = {}
    for scene in scenes:
        with noting_problem(problems):
            grids[scene.files.name] = grid_of(scene, res)
    if res is None and grids:
        metres = model.get("imagery", {}).get("resolution") or min(map(cell_metres, grids.values()))
        for scene in scenes:
            grid = grids.get(scene.files.name)
            if grid and not math.isclose(cell_metres(grid), metres, rel_tol=_SAME_CELL_SIZE):
                with noting_problem(problems):
                    grids[scene.files.name] = grid_of(
                        scene, float(f"{grid.transform.a * metres / cell_metres(grid):.2g}")
                    )
    return grids


def has_object_heights(scenes: Sequence[Scene], model: ModelMeta, problems: list[str]) -> bool:
    """Return whether a model can take heights: every scene must have a DSM that is fine enough to show buildings."""
    lacking = [scene.files.name for scene in scenes if not scene.dsm or scene.dsm.resolution > _MAX_DSM_CELL]
    cause = f"has no DSM with cells of {_MAX_DSM_CELL} m or less"
    if model.get("network", {}).get("heights"):
        problems += [
            f"{scene.files.name}: has no DSM, but the model takes heights; add one, or train with HEIGHTS=no"
            for scene in scenes
            if not scene.files.dsm
        ]
        return True
    if not model and 0 < len(lacking) < len(scenes):
        log.info(f"the model will take no heights, since {listing(lacking)} {cause}")
    return not model and not lacking


def reference_view(views: Sequence[View], grid: Grid) -> View:
    """Return the view to align the others on.

    That is the raw view nearest to nadir. Among views that are all on a map, it is the one that shows most ground.
    """
    if raw := [view for view in views if view.parts[0].is_raw]:
        return min(raw, key=_off_nadir)
    ground = grid_outline(grid)
    areas = [sum(part.coverage.shared_box_area(ground) for part in view.parts) for view in views]

    def rank(view_and_area: tuple[View, float]) -> tuple[float, float]:
        view, area = view_and_area
        clear_share = area / (max(areas) or 1) * (1 - (view.delivery.cloud_cover or 0))
        return -round(20 * clear_share), _off_nadir(view)  # Nearly equal shares leave the choice to the angle.

    return min(zip(views, areas, strict=True), key=rank)[0]


def _off_nadir(view: View) -> float:
    """Return a view's angle from the vertical in degrees: by its metadata, or by its RPCs, or else the largest."""
    return next(angle for angle in (view.delivery.off_nadir, view.parts[0].off_vertical, 90) if angle is not None)
