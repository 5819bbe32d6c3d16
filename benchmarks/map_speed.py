"""Scene prediction against the same network run plainly, on the simulated town repeated to a larger size.

Usage: MATCLI_DATA=... map_speed.py TOWN, where TOWN is a finished `matcli example satellite`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from timing import PEERS, PYTHON, compare, cost, describe_machine

from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.rasters import Grid, open_raster
from matcli.stages.anghist import anghist
from matcli.stages.superpixel import superpixel
from matcli.tiles import Window, tiles

TOWN = Path(sys.argv[1]).resolve()
MODEL = TOWN / "out/model.safetensors"


def repeated(source: Path, target: Path, side: int) -> Path:
    with open_raster(source) as raster:
        pixels, grid = raster.read(Window(0, 0, *raster.grid.shape)), raster.grid
        layout = Layout(Grid((side, side), grid.transform, grid.crs), raster.dtype, raster.bands, np.nan, raster.meta)

    def part(tile: Window) -> np.ndarray:
        rows, columns = np.ogrid[tile.slices()]
        return pixels[:, rows % grid.shape[0], columns % grid.shape[1]]

    write_raster(target, layout, ((tile, part(tile)) for tile in tiles((side, side))))
    return target


def scene(folder: Path, side: int, count: int) -> tuple[list[Path], Path, Path]:
    sources = sorted(TOWN.glob("out/scenes/south/aligned/*.tif"))[:count]
    views = [repeated(source, folder / source.name, side) for source in sources]
    superpixel(views, folder / "segments.tif")
    anghist(views, folder / "segments.tif", folder / "hist.npz")
    return views, folder / "segments.tif", folder / "hist.npz"


def agreement(first: Path, second: Path) -> str:
    with rasterio.open(first) as a, rasterio.open(second) as b:
        ours, theirs = a.read(1), b.read(1)
    return f"{np.mean((ours == theirs)[ours > 0]):.3%}"


describe_machine()
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def predict(output: str, options: str = "") -> tuple[object, ...]:
        arguments = ("--superpixels", segments, "--anghist", histograms, *views)
        return "matcli predict -q -m", MODEL, *arguments, options, "-o", folder / output

    views, segments, histograms = scene(folder, 2048, 8)
    plain = cost(PYTHON, PEERS / "plain_map.py", MODEL, segments, histograms, folder / "plain.tif", *views)
    compare("2048 x 2048, 8 views", cost(*predict("auto.tif")), plain=plain)
    compare("the same in float32", cost(*predict("fp32.tif", "--precision fp32")), plain=plain)
    print("auto against float32:", agreement(folder / "auto.tif", folder / "fp32.tif"))
    views = views[:1]
    for tile in (512, 2048):
        cost(*predict(f"{tile}.tif", f"--tile {tile}"))
    print("one view, tiles of 512 against untiled:", agreement(folder / "512.tif", folder / "2048.tif"))
    views, segments, histograms = scene(folder, 8000, 1)
    print("8000 x 8000, one view:", cost(*predict("large.tif")))
