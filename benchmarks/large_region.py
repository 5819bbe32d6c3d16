"""Time and memory of each raster stage on a simulated region of 8 bands and 14 views, at 6.4 and 64 megapixels.

Usage: MATCLI_DATA=... python benchmarks/large_region.py WORK_DIR   (needs 40 GB there, and 3 GB of temporary space)
"""

import os
import shutil
import sys
from pathlib import Path

import city
import rasterio
from timing import cost, describe_machine

VIEWS = 14


def run(work: Path, side: int) -> None:
    work.mkdir(parents=True)
    image = city.delivery(work / "image.tif", side * 5 // 4, side * 5 // 4, 8)
    dsm = city.surface(work / "dsm.tif", image)
    with rasterio.open(dsm) as file:
        (x, y), res = file.xy(file.height // 2, file.width // 2), file.res[0]
    bounds = [centre + sign * side * res / 2 for sign in (-1, 1) for centre in (x, y)]
    numbers, first, second, segments = (work / f"{name}.tif" for name in ("numbers", "first", "second", "segments"))

    def stage(name: str, *arguments: object) -> None:
        os.sync()  # Otherwise a stage pays for writing out the one before.
        result = cost("matcli", name, "-q", *arguments)
        print(f"{side} x {side}  {name:22}{result}  ({result.seconds / side**2 * 1e6:.3f} s a megapixel)", flush=True)

    ortho = [image, "--dsm", dsm, "--res", res, "--bounds", *bounds, "-o", numbers]
    stage("orthorectify", *ortho, "--geoid none")
    stage("radiance-calib", numbers, "--metadata", city.METADATA, "-o", first)
    cost("matcli orthorectify -q", *ortho, "--geoid 3")  # A wrong height shifts it, as a biased RPC would.
    cost("matcli radiance-calib -q", numbers, "--metadata", city.METADATA, "-o", second)
    views = [first, *(work / f"view{number}.tif" for number in range(1, VIEWS))]
    stage("align --motion flow", second, "--ref", first, "-o", views[1])
    stage("align", second, "--ref", first, "-o", views[2])
    for view in views[3:]:
        shutil.copyfile(views[2], view)
    stage("superpixel", *views, "-o", segments)
    stage("anghist", *views, "--superpixels", segments, "-o", work / "hist.npz")
    shutil.rmtree(work)


if __name__ == "__main__":
    describe_machine()
    for length in map(int, sys.argv[2:] or (2530, 8000)):
        run(Path(sys.argv[1], str(length)), length)
