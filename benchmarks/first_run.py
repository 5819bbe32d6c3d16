"""How long each stage that has kernels waits for their compilation: its time with an empty cache and with a full one.

Usage: MATCLI_DATA=... python benchmarks/first_run.py WORK [STAGE...]
Each figure is a median, and the data is small and simulated.
With stages given, only those are timed, and WORK must be left from a whole run.
"""

import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import cost, describe_machine

from matcli.simulate.deliveries import write_deliveries
from matcli.simulate.surfaces import write_gtos

TRIALS = 3


def prepare() -> None:
    write_gtos(Path("gtos"), 1, surfaces=2)
    write_deliveries(Path("scenes"), 1, blocks=4, views=2)
    for name, view in zip("ab", sorted(Path("scenes/north/views").glob("*.TIF")), strict=False):
        cost("matcli radiance-calib -q", view, f"-o {name}-raw.tif")
    cost("matcli grid -q a-raw.tif --aoi scenes/north/aoi.geojson -o grid.tif")
    cost("matcli labels -q scenes/north/labels.geojson --like grid.tif -o labels.tif")
    cost("matcli index -q gtos --fold 1 -o views.csv")
    Path("scene.csv").write_text("path,mask\na.tif,labels.tif\naligned.tif,labels.tif\n")


JOBS = [
    ("orthorectify", "a-raw.tif --dsm scenes/north/dsm.tif --geoid none --like grid.tif -o a.tif"),
    ("orthorectify", "b-raw.tif --dsm scenes/north/dsm.tif --geoid none --like grid.tif --resampling cubic -o b.tif"),
    ("align", "b.tif --ref a.tif -o aligned.tif"),
    ("superpixel", "a.tif -o segments.tif"),
    ("superpixel", "a.tif aligned.tif -o segments.tif"),
    ("anghist", "a.tif aligned.tif --superpixels segments.tif -o hist.npz"),
    ("polygons", "labels.tif --min-area 5 -o polygons.gpkg"),
    ("diffimg", "views.csv --out-dir diffs -o pairs.csv"),
    ("train", "views.csv --arch s3c --atoms 32 --classifier exp-chi2 -o s3c.st"),
    ("train", "scene.csv --arch pixelnet --steps 2 -o pixelnet.st"),
    ("train", "scene.csv --arch anglnet --plain --steps 2 -o anglnet.st"),
    ("predict", "scene.csv -m anglnet.st -o map.tif"),
]


def seconds(stage: str, arguments: str) -> tuple[float, float]:
    """The time of a run on the clock, and on the CPU, which a busy machine disturbs less."""
    shutil.rmtree("diffs", ignore_errors=True)  # Or `diffimg` would have nothing to do.
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    elapsed = cost("matcli", stage, "-q", arguments).seconds
    return elapsed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def first_and_second_run(stage: str, arguments: str) -> list[float]:
    """The times of both runs, the wait on the clock and on the CPU, and the number of kernels compiled."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        (cold, cold_cpu), (warm, warm_cpu) = seconds(stage, arguments), seconds(stage, arguments)
        return [cold, warm, cold - warm, cold_cpu - warm_cpu, len(list(Path(cache).iterdir()))]


if __name__ == "__main__":
    describe_machine()
    work, chosen = Path(sys.argv[1]), sys.argv[2:]
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    if not chosen:
        prepare()
    print("job | first run | second run | wait | wait on the CPU | kernels")
    for stage, arguments in JOBS:
        if stage in chosen or not chosen:
            *times, kernels = np.median([first_and_second_run(stage, arguments) for _ in range(TRIALS)], axis=0)
            print(
                f"{stage} {arguments[:40]}", *(f"{time:.2f} s" for time in times), int(kernels), sep=" | ", flush=True
            )
