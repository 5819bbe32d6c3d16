"""A scene's plan as the Make variables that satellite.mk builds its rules from.

An input is a quoted word, and has a STATE that changes with its files, so that it need not be a prerequisite.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from matcli.errors import InputError
from matcli.geo.gdal_datasets import files_of_raster
from matcli.geo.rasters import Grid
from matcli.hashing import digest
from matcli.io.kinds import vector_files
from matcli.io.locations import Location, file_states
from matcli.io.names import distinct_names
from matcli.satellite.planning.choices import needs_calibration
from matcli.satellite.planning.survey import Image, Scene, View
from matcli.satellite.vendors.deliveries import DeliveredScene

Variables = Iterator[tuple[str, str]]


def scene_variables(
    name: str, scene: Scene, grid: Grid, reference: View, bands: Sequence[str], calibrates: bool
) -> Variables:
    """Yield the name and value of each of a scene's variables.

    Args:
        name: The scene's name in Make.
        scene: The scene.
        grid: Its grid.
        reference: The view that the others are aligned on.
        bands: The bands to keep, or nothing for all.
        calibrates: Whether views are calibrated if they are not yet.
    """
    views = dict(zip(distinct_names(view.delivery.name for view in scene.views), scene.views, strict=True))
    states = {key: _state(view.delivery.files) for key, view in views.items()}
    finds_height = scene.has_raw_views and not scene.dsm
    yield f"VIEWS.{name}", " ".join(views)
    yield f"ON_MAP.{name}", " ".join(key for key, view in views.items() if not view.parts[0].is_raw)
    yield f"REF.{name}", next(key for key, view in views.items() if view is reference)
    yield f"RES.{name}", f"{grid.transform.a:g}"
    yield f"FIND_HEIGHT.{name}", flag(finds_height)
    # The height that is found depends on the views' pixels, and not only on their extents.
    yield f"GRID.{name}", digest([grid.shape, grid.transform, grid.crs, states if finds_height else None])
    for key, view in views.items():
        parts = [
            *_part_variables(f"MS.{name}", key, view.parts, ["--bands", ",".join(bands)] if bands else [], calibrates),
            *_part_variables(f"PAN.{name}", key, view.pan_parts, ["--pan"], calibrates=False),
        ]
        yield from parts
        yield f"STATE.VIEW.{name}.{key}", digest([states[key], parts])
    if scene.files.dsm:
        yield (
            f"DSM_CELL.{name}",
            words(['"' + str(scene.files.dsm).replace('"', '""') + '"']),
        )  # As a manifest holds it.
    for kind, path in other_inputs(scene.files).items():
        yield f"{kind}.{name}", words([path])
        yield f"STATE.{kind}.{name}", _state(files_of(path))


def _part_variables(scope: str, view: str, parts: Sequence[Image], options: list[str], calibrates: bool) -> Variables:
    """Yield the names and the files of a view's parts, and for each its arguments to `orthorectify` and its needs."""
    keys = [view] if len(parts) == 1 else [f"parts/{view}.{number}" for number in range(1, len(parts) + 1)]
    if parts:
        yield f"PARTS.{scope}.{view}", " ".join(keys)
        yield f"SOURCES.{scope}.{view}", words(part.source for part in parts)
    for key, part in zip(keys, parts, strict=True):
        masks = [word for mask in part.masks for word in ("--mask", mask)]
        yield f"IMAGE.{scope}.{key}", words([part.source, *masks, *options])
        yield f"RAW.{scope}.{key}", flag(part.is_raw)
        yield f"CALIBRATE.{scope}.{key}", flag(calibrates and needs_calibration(part))


def other_inputs(scene: DeliveredScene) -> dict[str, Path]:
    """Return the files that a scene has besides its views, by the names of their variables."""
    files = {"DSM": scene.dsm, "AOI": scene.aoi, "LABELS": scene.labels, "TRUTH": scene.truth}
    return {kind: path for kind, path in files.items() if path}


def files_of(path: Path) -> list[Path]:
    """Return every file that a raster or a vector file is read from."""
    return [Path(file) for file in files_of_raster(path)] or vector_files(path)


def flag(is_set: bool) -> str:
    """Return a truth value as Make tests it."""
    return "yes" if is_set else ""


def words(texts: Iterable[Location]) -> str:
    """Return paths or other texts as words for the shell, inside a Make variable."""
    quoted = []
    for text in map(str, texts):
        if "\n" in text or "\\" in text:
            raise InputError(f"{text}: Make cannot take a name with a line break or a backslash; rename it")
        quoted.append(shlex.quote(text).replace("$", "$$").replace("#", "\\#"))
    return " ".join(quoted)


def _state(files: Sequence[Path]) -> str:
    return digest([[file.name for file in files], file_states(files)])
