import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from matcli.datasets.deliveries import DeliveredScene, Delivery, delivered_scenes
from matcli.errors import InputError, listing
from matcli.io import streams
from matcli.io.names import digest, distinct_names, plain_name
from matcli.io.rasters import Grid, open_raster
from matcli.io.streams import Location
from matcli.progress import log
from matcli.satellite.grids import cell_metres
from matcli.stages.grid import shared_grid
from matcli.stages.inputs import open_model_file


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
    """Describe a folder of scenes as the Make variables that satellite.mk builds its rules from."""
    root = Path(folder).resolve()
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder; give the one that holds the scenes")
    found = delivered_scenes(root)
    for pattern in (*exclude, *ref):
        if not any(_matches(scene, view, [pattern]) for scene in found for view in scene.views):
            raise InputError(f"{folder}: no view matches '{pattern}'; correct the name")
    scenes = [(scene, _clear_views(scene, max_cloud, exclude)) for scene in found]
    scenes = [(scene, views) for scene, views in scenes if not all(_matches(scene, v, exclude) for v in scene.views)]
    if not scenes:
        raise InputError(f"{folder}: every view is excluded; exclude fewer")
    with ExitStack() as stack:
        meta = open_model_file(stack, model).meta if model else {}
        scratch = stack.enter_context(streams.output(output, [model]))
        grids = [_grid(scene, views, res, crs) for scene, views in scenes]
        if res is None:  # One resolution for all the scenes, since one model maps them.
            metres = meta.get("imagery", {}).get("resolution") or min(map(cell_metres, grids))
            sizes = [float(f"{grid.transform.a * metres / cell_metres(grid):.2g}") for grid in grids]
            grids = [_grid(scene, views, size, crs) for (scene, views), size in zip(scenes, sizes, strict=True)]
        names = distinct_names(scene.name for scene, _ in scenes)
        variables = {"SCENES": " ".join(names), "MODEL_HISTOGRAMS": "yes" * bool(meta.get("histograms"))}
        for name, (scene, views), grid in zip(names, scenes, grids, strict=True):
            variables |= dict(_variables(name, scene, views, grid, ref))
        scratch.write_text("".join(f"{key} := {value}\n" for key, value in variables.items()), encoding="utf-8")


def _matches(scene: DeliveredScene, view: Delivery, patterns: Iterable[str]) -> bool:
    names = [view.name, view.path.name, plain_name(view.name)]
    names += [f"{owner}/{name}" for name in names for owner in (scene.name, plain_name(scene.name))]
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


def _clear_views(scene: DeliveredScene, max_cloud: float, exclude: Sequence[str]) -> list[Delivery]:
    wanted = [view for view in scene.views if not _matches(scene, view, exclude)]
    if cloudy := [view.name for view in wanted if (view.cloud_cover or 0) > max_cloud]:
        if len(cloudy) == len(wanted):
            raise InputError(f"{scene.name}: every view has more than {max_cloud:.0%} cloud; raise the limit")
        log.info(f"{scene.name}: left out for more than {max_cloud:.0%} cloud: {listing(cloudy)}")
    return [view for view in wanted if (view.cloud_cover or 0) <= max_cloud]


def _grid(scene: DeliveredScene, views: Sequence[Delivery], res: float | None, crs: str | None) -> Grid:
    if scene.dsm is None:
        raise InputError(f"{scene.name}: has no dsm.tif; put its surface model beside views/")
    with ExitStack() as stack:
        dsm, *rasters = (stack.enter_context(open_raster(path)) for path in (scene.dsm, *(v.path for v in views)))
        return shared_grid(rasters, scene.aoi, dsm, res, crs, None, union=True)


def _variables(
    name: str, scene: DeliveredScene, views: Sequence[Delivery], grid: Grid, ref: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """A file is a quoted word. Its STATE changes whenever it does, so that it need not be a prerequisite."""
    named = dict(zip(distinct_names(view.name for view in views), views, strict=True))
    candidates = [key for key, view in named.items() if _matches(scene, view, ref)] or list(named)
    yield f"VIEWS.{name}", " ".join(named)
    yield (
        f"REF.{name}",
        min(candidates, key=lambda key: 90 if named[key].off_nadir is None else named[key].off_nadir or 0),
    )
    yield f"RES.{name}", f"{grid.transform.a:g}"
    yield f"GRID.{name}", digest([grid.shape, grid.transform, grid.crs])
    inputs = {f"VIEW.{name}.{key}": [view.path, *view.files] for key, view in named.items()}
    for key, path in (("DSM", scene.dsm), ("AOI", scene.aoi), ("LABELS", scene.labels)):
        inputs |= {f"{key}.{name}": [path]} if path else {}
    for key, files in inputs.items():
        if "\n" in str(files[0]) or "\\" in str(files[0]):
            raise InputError(f"{files[0]}: Make cannot take a name with a line break or a backslash; rename it")
        yield key, shlex.quote(str(files[0])).replace("$", "$$").replace("#", "\\#")
        yield f"STATE.{key}", digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
