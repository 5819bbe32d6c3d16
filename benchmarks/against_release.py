"""Start-up and the reading of ordinary files, against an earlier release in the same run.

Usage: MATCLI_DATA=... python benchmarks/against_release.py WORK CHECKOUT_OF_THE_RELEASE
"""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from timing import DATA, PYTHON, describe_machine, words

WORK, RELEASE = (Path(argument).resolve() for argument in sys.argv[1:])
VERSIONS = [RELEASE, Path(__file__).resolve().parents[1]]

READ_PHOTOS = """
import sys, time
from matcli.io.photos import read_photo
paths = open(sys.argv[1]).read().splitlines()
read_photo(paths[0])
start = time.perf_counter()
for path in paths:
    read_photo(path, 314)
print(time.perf_counter() - start)
"""
READ_RASTER = """
import sys, time
try:
    from matcli.geo.rasters import open_raster
    from matcli.geo.view_sets import reading_size, single_pass_settings
except ImportError:  # Version 0.2.0.
    from matcli.io.rasters import open_raster, reading_size, single_pass as single_pass_settings
from matcli.tiles import map_tiles
start = time.perf_counter()
with open_raster(sys.argv[1]) as raster, single_pass_settings([raster]):
    for _ in map_tiles(lambda tile: raster.read_float(tile).size, raster.grid.shape, "", reading_size([raster])):
        pass
print(time.perf_counter() - start)
"""


def seconds(version, command):
    """The time that a script prints, or else that of the whole process."""
    start = time.perf_counter()
    environment = os.environ | {"PYTHONPATH": str(version)}
    result = subprocess.run([PYTHON, "-P", *command], env=environment, cwd=WORK, check=True, stdout=subprocess.PIPE)
    return float(result.stdout) if command[0] == "-c" else time.perf_counter() - start


def compare(title, command, runs=15):
    """The two versions take turns, after one run each to fill the caches."""
    times = [[seconds(version, command) for version in VERSIONS] for _ in range(runs + 1)][1:]
    before, now = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"{title}: {before:.3f} s before, {now:.3f} s now ({now / before - 1:+.0%})", flush=True)


def matcli(*parts):
    return ["-m", "matcli", *words(*parts)]


def write_geotiff(name, bands, dtype, lowest=1, **options):
    values = np.random.default_rng(0).integers(lowest, 200, (bands, 4096, 4096)).astype(dtype)
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 5_000_000)}
    with rasterio.open(WORK / name, "w", "GTiff", 4096, 4096, bands, dtype=dtype, **place, **options) as file:
        file.write(values)
    return name


describe_machine()
WORK.mkdir(parents=True, exist_ok=True)
for version in VERSIONS:  # As an installation does.
    compileall.compile_dir(version / "matcli", quiet=1)
compare("--help", matcli("--help"), 40)
for stage in ("predict", "train"):
    compare(f"{stage} --help", matcli(stage, "--help"), 40)

photos = sorted(DATA.glob("fmd/**/*.jpg"))
Image.open(photos[0]).resize((4032, 3024)).save(WORK / "phone.jpg", quality=92)
lists = {"FMD's JPEGs": photos, "kth6's JPEGs": sorted(DATA.glob("kth6/**/*.jpg")), "12 MP JPEGs": ["phone.jpg"] * 30}
for title, paths in lists.items():
    (WORK / "paths.txt").write_text("".join(f"{path}\n" for path in paths))
    compare(f"read {title}", ["-c", READ_PHOTOS, "paths.txt"], 9)

for title, name in {
    "8 bands of uint16": write_geotiff("a.tif", 8, "uint16", tiled=True),
    "8 bands of float32": write_geotiff("b.tif", 8, "float32", tiled=True),
    "8 bands of float32, some negative": write_geotiff("e.tif", 8, "float32", lowest=-5, tiled=True),
    "compressed float32 heights": write_geotiff("f.tif", 1, "float32", lowest=-5, nodata=-9999, compress="lzw"),
    "4 bands of int16 in strips": write_geotiff("c.tif", 4, "int16", nodata=-9999),
    "compressed RGB with nodata": write_geotiff("d.tif", 3, "uint8", tiled=True, nodata=0, compress="deflate"),
}.items():
    compare(f"read a GeoTIFF, {title}", ["-c", READ_RASTER, name], 41)

seconds(RELEASE, matcli("split", DATA / "fmd", "--test 0.9 -o split.csv"))
for title, options in {"the default model": "", "dep": "--arch dep --epochs 0"}.items():
    seconds(RELEASE, matcli("train -q split.csv", options, "-o model.safetensors"))
    compare(f"one cold prediction with {title}", matcli("predict -m model.safetensors", photos[0]), 25)
