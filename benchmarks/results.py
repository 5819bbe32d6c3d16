"""The speed of `areas` and `polygons` beside their peers, and what it costs to write Cloud Optimized GeoTIFFs.

Usage: MATCLI_DATA=... results.py PEER_PYTHON GDAL_BIN

PEER_PYTHON is a Python that has rasterstats, exactextract and pyogrio. GDAL_BIN is the `bin` folder of a conda
environment with GDAL. The map is that of a real view of Jacksonville, mirrored to a larger size. The zones
are simulated.
"""

import csv
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from timing import DATA, PEERS, PYTHON, compare, cost, describe_machine, words

from matcli.geo.class_rasters import write_classes
from matcli.geo.cloud_optimized import cloud_optimized_writer
from matcli.geo.geotiffs import Layout, raster_writer
from matcli.geo.legends import UNLABELLED, legend_from_json
from matcli.geo.rasters import Grid, open_raster
from matcli.geo.vector_writing import write_outlines
from matcli.tiles import Window, tiles

PEER_PYTHON, GDAL = Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute()
MATCLI = (PYTHON, "-m matcli")
GDAL_PYTHON = ("env", f"PROJ_DATA={GDAL.parent}/share/proj", GDAL / "python")
SCENE = DATA / "jacksonville"
SIDE = 8192
HUGE_SIDE = 16_384
ZONES = 10_000


def run(*parts: object) -> None:
    subprocess.run(words(*parts), check=True, stdout=subprocess.DEVNULL)


def mirrored(pixels: np.ndarray, tile: Window) -> np.ndarray:
    """A tile of the endless image that mirroring a square one gives."""
    there_and_back = np.r_[: len(pixels), len(pixels) - 1 : -1 : -1]
    rows, columns = (there_and_back.take(np.r_[span], mode="wrap") for span in tile.slices())
    return pixels[rows][None, :, columns]


def enlarged(source: Path, target: Path, side: int) -> Path:
    with open_raster(source) as small:
        ids = small.read(Window(0, 0, *small.grid.shape))[0].astype(np.uint16)
        ids[ids == small.nodata] = UNLABELLED
        small.grid = Grid((side, side), small.grid.transform, small.grid.crs)
        parts = ((tile, mirrored(ids, tile)) for tile in tiles((side, side)))
        write_classes(target, small, legend_from_json(small.meta["classes"]), {"kind": "map"}, parts, None)
    return target


def simulated_zones(source: Path, target: Path) -> Path:
    """Twelve-sided outlines, 10 to 60 m across, of which many overlap."""
    random = np.random.default_rng(0)
    with rasterio.open(source) as raster:
        centres = random.uniform(raster.bounds[:2], raster.bounds[2:], (ZONES, 1, 2))
        crs = raster.crs
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = random.uniform(5, 30, (ZONES, 1, 1)) * random.uniform(0.7, 1, (ZONES, 12, 1))
    shapes = shapely.polygons(centres + radii * np.c_[np.cos(angles), np.sin(angles)])
    write_outlines(target, "GPKG", shapes, {"number": list(range(ZONES))}, crs)
    return target


def time_areas(mapped: Path, folder: Path) -> None:
    zones = simulated_zones(mapped, folder / "zones.gpkg")
    ours = cost(*MATCLI, "areas -q", mapped, "--zones", zones, "-o", folder / "ours.csv", runs=3)
    peers = {
        name: cost(PEER_PYTHON, PEERS / "zonal_counts.py", name, mapped, zones, folder / f"{name}.csv")
        for name in ("rasterstats", "exactextract")
    }
    compare(f"areas of {ZONES:,} zones on {SIDE} x {SIDE} pixels", ours, **peers)
    with (folder / "ours.csv").open() as stream:
        counts = [
            [round(float(row[name] or 0) * int(row["mapped_pixels"])) for name in row if name.startswith("share_")]
            for row in csv.DictReader(stream)
        ]
    expected = np.loadtxt(folder / "rasterstats.csv", delimiter=",", skiprows=1)
    print(f"  zones whose counts differ from those of rasterstats: {(counts != expected).any(1).sum()}")


def time_polygons(mapped: Path, folder: Path) -> None:
    ours, theirs = folder / "ours.gpkg", folder / "theirs.gpkg"
    own_cost = cost(*MATCLI, "polygons -q", mapped, "-o", ours, runs=3, outputs=[ours])
    peer_cost = cost(*GDAL_PYTHON, "-m osgeo_utils.gdal_polygonize -q", mapped, theirs)
    compare(f"polygons of {SIDE} x {SIDE} pixels", own_cost, gdal_polygonize=peer_cost)
    print("  polygons:", *(f"{pyogrio.read_info(path)['features']:,}" for path in (ours, theirs)))
    print("  with --min-area 10:", cost(*MATCLI, "polygons -q", mapped, "--min-area 10 -o", ours))


def time_writing(source: Path, plain_options: dict[str, str], folder: Path) -> None:
    """`plain_options` are those of a GeoTIFF without overviews, as version 0.3.0 wrote it."""
    with rasterio.open(source) as small:
        pixels = small.read(1)
        palette = small.colormap(1) if pixels.dtype == np.uint8 else None
        grid = Grid((SIDE, SIDE), small.transform, small.crs)
        layout = Layout(grid, pixels.dtype, ["band"], small.nodata, {}, palette=palette)
    parts = [(tile, mirrored(pixels, tile)) for tile in tiles(grid.shape)]
    writers = {
        "plain": partial(raster_writer, creation=plain_options),
        "cloud-optimized": partial(cloud_optimized_writer, creation=None),
    }
    for name, writer in writers.items():
        path = folder / f"{name}.tif"
        started = time.perf_counter()
        with writer(path, layout) as write:
            for part in parts:
                write(*part)
        seconds = time.perf_counter() - started
        print(f"writing the {source.stem}, {name}: {seconds:.2f} s, {path.stat().st_size / 1e6:.2f} MB")
    validate(source, folder / "cloud-optimized.tif")


def validate(*paths: Path) -> None:
    for path in paths:
        run(*GDAL_PYTHON, "-m osgeo_utils.samples.validate_cloud_optimized_geotiff --full-check=yes", path)
    print(f"  GDAL's validator accepts {' and '.join(path.name for path in paths)}")


def main(folder: Path) -> None:
    describe_machine()
    ortho, model, small, confidence = (folder / name for name in ("ortho.tif", "model", "map.tif", "confidence.tif"))
    surface = ("--dsm", SCENE / "dsm.tif")
    view = SCENE / "views/JAX_269_011_RGB.tif"
    run(*MATCLI, "orthorectify -q", view, *surface, "--geoid none --like", SCENE / "truth.tif", "-o", ortho)
    run(*MATCLI, "train -q", ortho, *surface, "--labels", SCENE / "labels.gpkg", "-o", model)
    run(*MATCLI, "predict -q -m", model, ortho, *surface, "--confidence", confidence, "-o", small)
    time_writing(small, {"COMPRESS": "DEFLATE", "ZLEVEL": "1"}, folder)
    time_writing(confidence, {}, folder)
    large = enlarged(small, folder / "large.tif", SIDE)
    time_areas(large, folder)
    time_polygons(large, folder)
    huge = enlarged(small, folder / "huge.tif", HUGE_SIDE)
    zones = simulated_zones(huge, folder / "zones.gpkg")
    print(f"areas of {HUGE_SIDE} x {HUGE_SIDE} pixels:", cost(*MATCLI, "areas -q", huge))
    print(f"  with {ZONES:,} zones:", cost(*MATCLI, "areas -q", huge, "--zones", zones))
    print("  its polygons:", cost(*MATCLI, "polygons -q", huge, "-o", folder / "huge.gpkg"))


with tempfile.TemporaryDirectory() as name:
    main(Path(name))
