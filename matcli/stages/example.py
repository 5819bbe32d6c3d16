import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

from matcli.errors import InputError
from matcli.io.locations import Location
from matcli.io.scratch import scratch_folder
from matcli.progress import log
from matcli.stages import stage_function

PIPELINES = Path(__file__).parents[1] / "pipelines"

# The function that writes each workflow's data, and the settings that suit it.
_WORKFLOWS = {
    "gtos": ("surfaces", "write_gtos", {"SIZE": "128"}),
    "s3c": (
        "surfaces",
        "write_photos",
        {
            "ATOMS": "256",
            "CODING_FLAGS": "--patches 30000",
            "PATCH_SIZES": "12",
            "SPLITS": "0 1",
            "DICTIONARY": "shared",
        },
    ),
    "satellite": ("deliveries", "write_deliveries", {"GEOID": "none", "TEST": "south"}),
}


@stage_function
def example(workflow: str, folder: Location, *, seed: int = 0) -> None:
    """Write a small simulated data set, and a Makefile that runs the workflow on it, into a new or empty folder."""
    module, function, settings = _WORKFLOWS[workflow]
    target = Path(folder)
    if target.exists() and (
        not target.is_dir() or any(not entry.name.endswith(".partial") for entry in target.iterdir())
    ):
        raise InputError(f"{folder}: is not empty; name a new folder")
    with scratch_folder(target / "example") as scratch:
        getattr(import_module(f"matcli.simulate.{module}"), function)(scratch / "data", seed)
        shutil.copytree(PIPELINES, scratch / "pipelines", copy_function=shutil.copyfile)
        for copied in (scratch / "pipelines").glob("**"):
            copied.chmod(scratch.stat().st_mode)  # The installation may be read-only.
        command = f"{shlex.quote(sys.executable)} -m matcli".replace("$", "$$").replace("#", "\\#")
        variables = {"MATCLI": command, "DATA": "data", "OUT": "out", **settings}
        lines = ["# The data is simulated.", *(f"{name} ?= {value}" for name, value in variables.items())]
        (scratch / "Makefile").write_text("\n".join([*lines, f"include pipelines/{workflow}.mk\n"]), encoding="utf-8")
        for name in ("data", "pipelines", "Makefile"):
            (scratch / name).rename(target / name)
    log.info(f"simulated data is in {target / 'data'}; run: make -C {shlex.quote(str(target))}")
