"""Trying a scene's surface model, views and labels on its grid, as the workflow's later steps will."""

from collections.abc import Collection
from contextlib import ExitStack

from matcli.errors import InputError, noting_problem
from matcli.geo.grids import cell_metres, grid_outline
from matcli.geo.legends import Legend
from matcli.geo.mask_files import open_mask
from matcli.geo.rasters import Grid, open_raster
from matcli.geo.regridding import window_in
from matcli.io.scratch import temporary_file
from matcli.progress import muted
from matcli.satellite.bundles import MIN_RATIO
from matcli.satellite.planning.survey import Scene
from matcli.satellite.scene_grids import write_grid
from matcli.satellite.surface import Surface
from matcli.satellite.terrain import GeoidOption, open_terrain


def check_dsm(scene: Scene, grid: Grid, geoid: GeoidOption, with_datum: bool, problems: list[str]) -> None:
    """Note whether the surface model has no heights under the grid, and `with_datum`, whether raw views can use it."""
    if not (scene.files.dsm and scene.dsm):
        return
    centre = grid_outline(grid).centre
    with ExitStack() as stack, muted():
        dsm = stack.enter_context(open_raster(scene.files.dsm))
        with noting_problem(problems):
            if not Surface(dsm, centre).has_heights(window_in(dsm.grid, grid).grown(1)):
                raise InputError(f"{dsm.name}: has no heights under this scene; give a surface model that covers it")
        if with_datum and scene.has_raw_views:
            try:
                open_terrain(stack, dsm, geoid, centre).geoid(centre[:, None])
            except InputError as error:
                problems.append(str(error).replace("--geoid ", "GEOID=").replace("--geoid", "GEOID"))


def check_sharpening(scene: Scene, grid: Grid, problems: list[str]) -> None:
    """Note each view that is to be sharpened, and whose bands are about as fine as the grid already."""
    cell = cell_metres(grid)
    problems += [
        f"{image.name}: has {image.resolution:.3g} m pixels, and cannot be sharpened to cells of {cell:.3g} m; "
        "lower RES, or leave out PANSHARPEN"
        for image in (view.parts[0].coverage for view in scene.views if view.pan_parts)
        if image.resolution < MIN_RATIO * cell
    ]


def check_labels(scene: Scene, grid: Grid, legend: Legend, unchecked: Collection[str], problems: list[str]) -> None:
    """Note what is wrong with the scene's labels and its truth. `unchecked` may hold "labels" and "truth"."""
    files = {"labels": scene.files.labels, "truth": scene.files.truth}
    for file in (file for kind, file in files.items() if file and kind not in unchecked):
        with noting_problem(problems), ExitStack() as stack, muted():
            path = stack.enter_context(temporary_file())
            write_grid(path, grid, {"kind": "grid"})
            template = stack.enter_context(open_raster(path))
            template.name = f"the grid of {scene.files.name}"
            open_mask(stack, file, template, legend)
