"""The `plan` stage, which tells satellite.mk what a folder of scenes holds."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.geo.gdal_datasets import files_of_raster
from matcli.geo.grids import cell_metres
from matcli.geo.rasters import Grid, open_raster
from matcli.hashing import digest
from matcli.io import streams
from matcli.io.kinds import vector_files
from matcli.io.locations import Location, file_behind, file_states, is_virtual, real_path
from matcli.io.models import open_model_file
from matcli.io.names import distinct_names, plain_name
from matcli.io.protection import note_read
from matcli.progress import log
from matcli.satellite.scene_grids import area_of_interest, shared_grid
from matcli.satellite.vendors.deliveries import DeliveredScene, Delivery, delivered_scenes
from matcli.stages import stage_function


@stage_function
def plan(
    folder: Location,
    output: Location | None = None,
    *,
    max_cloud: float = 0.2,
    exclude: Sequence[str] = (),
    ref: Sequence[str] = (),
    res: float | None = None,
    crs: str | None = None,
    model: Location | None = None,
) -> None:
    """Describe a folder of scenes as the Make variables that satellite.mk builds its rules from.

    Args:
        folder: A scene's folder, which holds `views/` and a surface model, or a folder of such scenes.
        output: The Makefile fragment to write. None is standard output.
        max_cloud: Leave out the views whose metadata gives a larger share of cloud, from 0 to 1.
        exclude: Shell patterns for the views to leave out, as VIEW or SCENE/VIEW.
        ref: Such patterns for the view on which the others of a scene are aligned. By default it is the nearest
            to nadir.
        res: The side of a cell, in the CRS's units. The default is the model's resolution, or else the finest view's.
        crs: The CRS of all the grids. The default is each scene's UTM zone.
        model: A scene model that will map the scenes.
    """
    root = real_path(folder)
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder; give the one that holds the scenes")
    found = delivered_scenes(root)
    for pattern in (*exclude, *ref):
        if not any(_matches(scene, view, [pattern]) for scene in found for view in scene.views):
            raise InputError(f"{folder}: no view matches '{pattern}'; correct the name")
    scenes = [(scene, views) for scene in found if (views := _chosen_views(scene, max_cloud, exclude))]
    if not scenes:
        raise InputError(f"{folder}: every view is excluded; exclude fewer")
    with ExitStack() as stack:
        meta = open_model_file(stack, model).meta if model else {}
        scratch = stack.enter_context(streams.output(output))
        sources = [file for scene in found for files in _input_files(scene, scene.views).values() for file in files]
        note_read(sources)
        grids = [_grid(scene, views, res, crs) for scene, views in scenes]
        if res is None:  # One resolution for all the scenes, since one model maps them.
            metres = meta.get("imagery", {}).get("resolution") or min(map(cell_metres, grids))
            sizes = [float(f"{grid.transform.a * metres / cell_metres(grid):.2g}") for grid in grids]
            grids = [_grid(scene, views, size, crs) for (scene, views), size in zip(scenes, sizes, strict=True)]
        names = distinct_names(scene.name for scene, _ in scenes)
        variables = {"SCENES": " ".join(names), "MODEL_HISTOGRAMS": "yes" if meta.get("histograms") else ""}
        variables["MODEL_HEIGHTS"] = "yes" if meta.get("network", {}).get("heights") else ""
        # The Makefile watches the folder itself, and must be told of a mosaic's parts that lie elsewhere.
        variables["OUTSIDE_FILES"] = " ".join(map(_quoted, _files_outside(root, sources)))
        for name, (scene, views), grid in zip(names, scenes, grids, strict=True):
            variables |= dict(_scene_variables(name, scene, views, grid, ref))
        scratch.write_text("".join(f"{key} := {value}\n" for key, value in variables.items()), encoding="utf-8")


def _matches(scene: DeliveredScene, view: Delivery, patterns: Iterable[str]) -> bool:
    """Return whether any pattern matches a view's name or file name, alone or after its scene's name and a slash."""
    names = [view.name, view.path.name, plain_name(view.name)]
    names += [f"{scene_name}/{name}" for name in names for scene_name in (scene.name, plain_name(scene.name))]
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


def _chosen_views(scene: DeliveredScene, max_cloud: float, exclude: Sequence[str]) -> list[Delivery]:
    """Return the views of a scene that are neither excluded nor too cloudy."""
    wanted = [view for view in scene.views if not _matches(scene, view, exclude)]
    if cloudy := [view.name for view in wanted if (view.cloud_cover or 0) > max_cloud]:
        if len(cloudy) == len(wanted):
            raise InputError(f"{scene.name}: every view has more than {max_cloud:.0%} cloud; raise the limit")
        log.info(f"{scene.name}: left out for more than {max_cloud:.0%} cloud: {listing(cloudy)}")
    return [view for view in wanted if (view.cloud_cover or 0) <= max_cloud]


def _grid(scene: DeliveredScene, views: Sequence[Delivery], res: float | None, crs: str | None) -> Grid:
    """Return the grid over a scene's area of interest, or else over what any view shows of its surface model."""
    if scene.dsm is None:
        raise InputError(f"{scene.name}: has no surface model; put one beside views/, named dsm.tif or so")
    with ExitStack() as stack:
        dsm = stack.enter_context(open_raster(scene.dsm))
        rasters = [stack.enter_context(open_raster(view.path)) for view in views]
        return shared_grid(
            rasters, area_of_interest(scene.aoi) if scene.aoi else None, dsm, res=res, crs=crs, union=True
        )


def _files_outside(root: Path, sources: Iterable[Path]) -> list[Path]:
    """Return the files on disk that `sources` are read from and that do not lie below `root`."""
    on_disk = (file_behind(file) if is_virtual(file) else real_path(file.parent) / file.name for file in sources)
    return list(dict.fromkeys(file for file in on_disk if file and not file.is_relative_to(root)))


def _off_nadir(view: Delivery) -> float:
    """Return a view's angle from the vertical in degrees, or the largest possible if it is not known."""
    return 90 if view.off_nadir is None else view.off_nadir


def _scene_variables(
    name: str, scene: DeliveredScene, views: Sequence[Delivery], grid: Grid, ref: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each of a scene's Make variables.

    An input is a quoted word, and has a STATE that changes with its files, so that it need not be a prerequisite.
    """
    named = dict(zip(distinct_names(view.name for view in views), views, strict=True))
    candidates = [key for key, view in named.items() if _matches(scene, view, ref)] or list(named)
    yield f"VIEWS.{name}", " ".join(named)
    yield f"REF.{name}", min(candidates, key=lambda key: _off_nadir(named[key]))
    yield f"RES.{name}", f"{grid.transform.a:g}"
    yield f"GRID.{name}", digest([grid.shape, grid.transform, grid.crs])
    yield f"DSM_CELL.{name}", _quoted('"' + str(scene.dsm).replace('"', '""') + '"')  # As a manifest holds it.
    files = _input_files(scene, views)
    paths = {f"VIEW.{name}.{key}": view.path for key, view in named.items()}
    other_inputs = {"DSM": scene.dsm, "AOI": scene.aoi, "LABELS": scene.labels, "TRUTH": scene.truth}
    paths |= {f"{key}.{name}": path for key, path in other_inputs.items() if path}
    for key, path in paths.items():
        yield key, _quoted(path)
        yield f"STATE.{key}", digest([[file.name for file in files[path]], file_states(files[path])])


def _input_files(scene: DeliveredScene, views: Sequence[Delivery]) -> dict[Path, list[Path]]:
    """Return, for each of the scene's inputs, every file that it is read from."""
    files = {view.path: view.files for view in views}
    for path in filter(None, (scene.dsm, scene.aoi, scene.labels, scene.truth)):
        files[path] = [Path(file) for file in files_of_raster(path)] or vector_files(path)
    return files


def _quoted(path: Location) -> str:
    """Return a path as one word for the shell, inside a Make variable."""
    if "\n" in str(path) or "\\" in str(path):
        raise InputError(f"{path}: Make cannot take a name with a line break or a backslash; rename it")
    return shlex.quote(str(path)).replace("$", "$$").replace("#", "\\#")
