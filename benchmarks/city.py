"""A simulated city for timing: real overhead photos as texture, a real camera model, and made-up buildings."""

from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from timing import DATA

from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.rasters import Grid
from matcli.satellite.vendors.lookup import read_product
from matcli.stages.grid import grid
from matcli.tiles import Window, tiles

METADATA = DATA / "maxar-metadata/18OCT02025047-M1BS-502541534010_01_P003.IMD"
TILED = {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512, "interleave": "band"}


def mosaic(height: int, width: int) -> np.ndarray:
    """Return overhead photos laid side by side, as uint8 height x width x RGB."""
    photos = [np.asarray(Image.open(path).convert("RGB"))[:500, :500] for path in sorted(DATA.glob("dubai/*/images/*"))]
    result = np.empty((height, width, 3), np.uint8)
    for number, tile in enumerate(tiles((height, width), (500, 500))):
        result[tile.slices()] = photos[number * 7 % len(photos)][: tile.height, : tile.width]
    return result


def delivery(path: Path, height: int, width: int, bands: int) -> Path:
    """Write a 16-bit image with the RPC of the middle of a WorldView-3 scene, and return its path."""
    with rasterio.open(DATA / "wv3-nitf/wv3_20.NTF") as source:
        rpcs = source.rpcs
    rpcs.line_off, rpcs.samp_off = height / 2, width / 2
    colours = mosaic(height, width)
    with rasterio.open(path, "w", width=width, height=height, count=bands, dtype="uint16", rpcs=rpcs, **TILED) as file:
        for band in range(bands):
            file.write(colours[..., band % 3] * np.uint16(2) + np.uint16(100 + 10 * band), band + 1)
    return path


def surface(path: Path, image: Path) -> Path:
    """Write a surface model at the image's resolution: rolling ground, a quarter under buildings of up to 40 m."""
    grid(image, path.with_name("grid.tif"), height=31)
    with rasterio.open(path.with_name("grid.tif")) as file:
        place = Grid(
            (file.height + 600, file.width + 600), file.transform @ rasterio.Affine.translation(-300, -300), file.crs
        )
    roofs = np.random.default_rng(0).uniform(3, 40, (1000, 1000))

    def heights(tile: Window) -> np.ndarray:
        rows, columns = np.ogrid[tile.slices()]
        is_built = (rows % 120 < 60) & (columns % 120 < 60)
        return np.float32(
            25 + 10 * np.sin(rows / 700) * np.cos(columns / 900) + is_built * roofs[rows // 120, columns // 120]
        )[None]

    write_raster(
        path,
        Layout(place, np.dtype(np.float32), [""], None, {}),
        ((tile, heights(tile)) for tile in tiles(place.shape)),
    )
    return path


def gdal_calc_sums() -> list[str]:
    """Return equations 4.3 and 4.4 for the eight bands, as gdal_calc.py expressions."""
    product = read_product(METADATA, METADATA.name)
    calibration = product.calibration(product.band_names, "reflectance")
    terms = zip("ABCDEFGH", calibration.scale, calibration.offset, strict=True)
    return [f"where({name}==0,float32(nan),{name}*float32({scale})+float32({offset}))" for name, scale, offset in terms]
