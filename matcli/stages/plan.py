"""The `plan` stage, which tells satellite.mk what a folder of scenes holds."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from matcli.errors import InputError, InputErrors, listing, noting_problem
from matcli.geo.legends import Legend, read_legend
from matcli.io import streams
from matcli.io.locations import Location, file_behind, is_virtual, real_path
from matcli.io.metadata import ModelMeta
from matcli.io.models import SCENE_KIND, open_model_file
from matcli.io.names import distinct_names, plain_name
from matcli.io.protection import note_read
from matcli.progress import log
from matcli.satellite.planning import choices
from matcli.satellite.planning.checks import check_dsm, check_labels, check_sharpening
from matcli.satellite.planning.survey import survey
from matcli.satellite.planning.variables import files_of, flag, other_inputs, scene_variables, words
from matcli.satellite.terrain import GeoidOption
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
    calibrate: str = "auto",
    pansharpen: bool = False,
    model: Location | None = None,
    legend: Location | None = None,
    geoid: GeoidOption = None,
    check_datum: bool = False,
    unchecked: Sequence[str] = (),
) -> None:
    """Check a folder of scenes, and describe it as the Make variables that satellite.mk builds its rules from.

    Args:
        folder: A scene's folder, which holds `views/`, or a folder of such scenes.
        output: The Makefile fragment to write. None is standard output.
        max_cloud: Leave out the views whose metadata gives a larger share of cloud, from 0 to 1.
        exclude: Shell patterns for the views to leave out, as VIEW or SCENE/VIEW.
        ref: Such patterns for the view on which the others of a scene are aligned. By default it is the nearest
            to nadir.
        res: The side of a cell, in the CRS's units. The default is the model's resolution, or else the finest view's.
        crs: The CRS of all the grids. By default each scene has its own, as for `grid`.
        calibrate: "yes", "no", or "auto", which follows the model or else calibrates if the views allow it.
        pansharpen: Sharpen each view with its panchromatic image.
        model: A scene model that will map the scenes.
        legend: The table of classes that the labels are read with.
        geoid: What the surface models' heights are measured from, as for `orthorectify`.
        check_datum: Check that this is known for every scene with raw views, even without `geoid`.
        unchecked: Any of "labels", "truth" and "calibration" that will be given options that `plan` does not know.

    Raises:
        InputErrors: The folder has problems. All that were found are listed.
    """
    root = real_path(folder)
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder; give the one that holds the scenes")
    problems: list[str] = []
    found = delivered_scenes(root, problems)
    problems += [
        f"{folder}: no view matches '{pattern}'; correct the name"
        for pattern in (*exclude, *ref)
        if not any(_matches(scene, view, [pattern]) for scene in found for view in scene.views)
    ]
    meta: ModelMeta = {}
    with noting_problem(problems):
        meta = _scene_model_header(model) if model else {}
    classes: Legend = {}
    with noting_problem(problems):
        classes = read_legend(legend)
    scenes = [survey(one, _chosen_views(one, max_cloud, exclude, problems), pansharpen, problems) for one in found]
    scenes = [scene for scene in scenes if scene.views]
    if not scenes and not problems:
        raise InputError(f"{folder}: every view is excluded; exclude fewer")

    images = [image for scene in scenes for image in scene.images]
    is_forced = "calibration" in unchecked and calibrate != "no"
    calibrates = is_forced or choices.will_calibrate(images, calibrate, meta, problems)
    bands = choices.shared_bands(images, meta, problems)
    grids = choices.scene_grids(scenes, res, crs, meta, problems)
    sources = [file for scene in found for view in scene.views for file in view.files]
    sources += [file for scene in found for path in other_inputs(scene).values() for file in files_of(path)]
    note_read(sources)
    names = distinct_names(scene.files.name for scene in scenes)
    variables = {
        "SCENES": " ".join(names),
        "MODEL_HISTOGRAMS": flag(bool(meta.get("histograms"))),
        "FIXED_BINS": flag(not is_forced and (calibrates or all(image.units == "8-bit" for image in images))),
        "OBJECT_HEIGHTS": flag(choices.has_object_heights(scenes, meta, problems)),
        # The Makefile watches the folder itself, and must be told of a mosaic's parts that lie elsewhere.
        "OUTSIDE_FILES": words(_files_outside(root, sources)),
    }
    for name, scene in zip(names, scenes, strict=True):
        if grid := grids.get(scene.files.name):
            check_dsm(scene, grid, geoid, check_datum or geoid is not None, problems)
            check_sharpening(scene, grid, problems)
            check_labels(scene, grid, classes, ("labels", "truth") if model else unchecked, problems)
            candidates = [view for view in scene.views if _matches(scene.files, view.delivery, ref)]
            reference = choices.reference_view(candidates or scene.views, grid)
            with noting_problem(problems):
                variables |= dict(scene_variables(name, scene, grid, reference, bands, calibrates))
    if problems:
        raise InputErrors(problems)
    with streams.output(output) as scratch:
        scratch.write_text("".join(f"{key} := {value}\n" for key, value in variables.items()), encoding="utf-8")


def _scene_model_header(model: Location) -> ModelMeta:
    """Return the description of a model that makes maps."""
    with ExitStack() as stack:
        meta = open_model_file(stack, model).meta
    if meta.get("kind") != SCENE_KIND:
        raise InputError(f"{model}: is not a model for maps; give one that was trained on a scene")
    return meta


def _matches(scene: DeliveredScene, view: Delivery, patterns: Iterable[str]) -> bool:
    """Return whether any pattern matches a view's name or file name, alone or after its scene's name and a slash."""
    names = [view.name, plain_name(view.name), *(Path(part).name for part in view.parts)]
    names += [f"{scene_name}/{name}" for name in names for scene_name in (scene.name, plain_name(scene.name))]
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


def _chosen_views(
    scene: DeliveredScene, max_cloud: float, exclude: Sequence[str], problems: list[str]
) -> list[Delivery]:
    """Return the views of a scene that are neither excluded nor too cloudy."""
    wanted = [view for view in scene.views if not _matches(scene, view, exclude)]
    cloudy = [view.name for view in wanted if (view.cloud_cover or 0) > max_cloud]
    if cloudy and len(cloudy) == len(wanted):
        problems.append(f"{scene.name}: every view has more than {max_cloud:.0%} cloud; raise MAX_CLOUD")
        return wanted  # So that their other problems are found too.
    if cloudy:
        log.info(f"{scene.name}: left out for more than {max_cloud:.0%} cloud: {listing(cloudy)}")
    return [view for view in wanted if (view.cloud_cover or 0) <= max_cloud]


def _files_outside(root: Path, sources: Iterable[Path]) -> list[Path]:
    """Return the files on disk that `sources` are read from and that do not lie below `root`."""
    on_disk = (file_behind(file) if is_virtual(file) else real_path(file.parent) / file.name for file in sources)
    return list(dict.fromkeys(file for file in on_disk if file and not file.is_relative_to(root)))
