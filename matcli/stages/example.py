"""The `example` stage, which sets up a workflow on simulated data."""

import shlex
import shutil
import sys
from pathlib import Path
from pkgutil import resolve_name

from matcli.errors import InputError
from matcli.io.locations import Location
from matcli.io.scratch import scratch_folder
from matcli.progress import log
from matcli.stages import stage_function

PIPELINES = Path(__file__).parents[1] / "pipelines"

# For each workflow, the function that writes its data (imported only when used), and the Make variables that suit it.
_WORKFLOWS = {
    "gtos": ("matcli.simulate.surfaces:write_gtos", {"SIZE": "128"}),
    "s3c": (
        "matcli.simulate.surfaces:write_photos",
        {
            "ATOMS": "256",
            "CODING_FLAGS": "--patches 30000",
            "PATCH_SIZES": "12",
            "SPLITS": "0 1",
            "DICTIONARY": "shared",
        },
    ),
    "satellite": ("matcli.simulate.deliveries:write_deliveries", {"GEOID": "none", "TEST": "south"}),
}


@stage_function
def example(workflow: str, folder: Location, *, seed: int = 0) -> None:
    """Write a small simulated data set, and a Makefile that runs the workflow on it.

    Args:
        workflow: "gtos", "s3c" or "satellite".
        folder: A new or empty folder.
        seed: The seed of the simulation.
    """
    data_writer, settings = _WORKFLOWS[workflow]
    target = Path(folder)
    if target.exists() and not _is_empty_folder(target):
        raise InputError(f"{folder}: is not empty; name a new folder")
    with scratch_folder(target / "example") as scratch:
        resolve_name(data_writer)(scratch / "data", seed)
        shutil.copytree(PIPELINES, scratch / "pipelines", copy_function=shutil.copyfile)
        for copied in (scratch / "pipelines").glob("**"):
            copied.chmod(scratch.stat().st_mode)  # The installation may be read-only.
        (scratch / "Makefile").write_text(_makefile(workflow, settings), encoding="utf-8")
        for name in ("data", "pipelines", "Makefile"):
            (scratch / name).rename(target / name)
    log.info(f"simulated data is in {target / 'data'}; run: make -C {shlex.quote(str(target))}")


def _is_empty_folder(path: Path) -> bool:
    """Return whether `path` is a folder that holds nothing but what an interrupted run left."""
    return path.is_dir() and all(entry.name.endswith(".partial") for entry in path.iterdir())


def _makefile(workflow: str, settings: dict[str, str]) -> str:
    """Return the text of a Makefile that runs a workflow with this installation of matcli."""
    command = f"{shlex.quote(sys.executable)} -m matcli".replace("$", "$$").replace("#", "\\#")
    variables = {"MATCLI": command, "DATA": "data", "OUT": "out", **settings}
    assignments = "".join(f"{name} ?= {value}\n" for name, value in variables.items())
    return f"# The data is simulated.\n{assignments}include pipelines/{workflow}.mk\n"
