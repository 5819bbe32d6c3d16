"""The speed of mapping, on the simulated town repeated to a larger size.

Usage: MATCLI_DATA=... map_speed.py TOWN anglnet|large..., where TOWN is a finished `matcli example satellite`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from timing import PEERS, PYTHON, Cost, compare, cost, describe_machine

from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.rasters import Grid, open_raster
from matcli.stages.anghist import anghist
from matcli.stages.superpixel import superpixel
from matcli.tiles import Window, tiles
from matcli.training.hardware import cpu_has_bf16

TOWN = Path(sys.argv[1]).resolve()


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


def anglnet(folder: Path) -> None:
    """A plain AngLNet, briefly trained, against the same network in plain PyTorch."""
    model = folder / "anglnet.safetensors"
    north = TOWN / "out/scenes/north"
    options = "--arch anglnet --plain --steps 30 -o"
    cost("matcli train -q", *north.glob("aligned/*.tif"), "--labels", north / "labels.tif", options, model)
    views, segments, histograms = scene(folder, 2048, 8)

    def predict(output: str, options: str, views: list[Path]) -> Cost:
        companions = ("--superpixels", segments, "--anghist", histograms)
        return cost("matcli predict -q -m", model, *companions, *views, options, "-o", folder / output)

    plain = cost(PYTHON, PEERS / "plain_map.py", model, segments, histograms, folder / "plain.tif", *views)
    compare("2048 x 2048, 8 views, float32", predict("fp32.tif", "--precision fp32", views), plain=plain)
    if cpu_has_bf16():
        compare("the same in bf16", predict("bf16.tif", "--precision bf16", views), plain=plain)
        print("bf16 against float32:", agreement(folder / "bf16.tif", folder / "fp32.tif"))
    for tile in (512, 2048):
        predict(f"{tile}.tif", f"--tile {tile}", views[:1])
    print("one view, tiles of 512 against untiled:", agreement(folder / "512.tif", folder / "2048.tif"))


def large(folder: Path) -> None:
    """The example's own model on one view of 8 bands with its DSM, at a tenth of the pixels and at all of them."""
    for side in (2530, 8000):
        view = repeated(min(TOWN.glob("out/scenes/south/aligned/*.tif")), folder / "view.tif", side)
        dsm = repeated(TOWN / "data/south/dsm.tif", folder / "dsm.tif", side + 32)
        spent = cost(
            "matcli predict -q -m", TOWN / "out/model.safetensors", view, "--dsm", dsm, "-o", folder / "map.tif"
        )
        print(f"{side} x {side}: {spent}; {spent.seconds / side**2 * 1e6:.1f} s a megapixel", flush=True)


describe_machine()
for part in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as name:
        globals()[part](Path(name))
