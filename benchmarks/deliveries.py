"""radiance-calib against gdal_calc.py, on simulated deliveries that are built around real metadata.

Usage: MATCLI_DATA=... python benchmarks/deliveries.py WORK_DIR [PART...]
The parts are landsat and sentinel2. gdal_calc.py and gdalbuildvrt are on the PATH, with the JP2OpenJPEG driver.
The deliveries stay in WORK_DIR, and are made only once. Both programs mask the clouds, get the same threads and cache,
and write the same uncompressed tiled GeoTIFF.
"""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from timing import DATA, compare, cost, describe_machine, peer_costs, words

WORK = Path(sys.argv[1]).resolve()
OURS, THEIRS = WORK / "ours.tif", WORK / "theirs.tif"
LANDSAT = DATA / "landsat/LC08_L1TP_090084_20160121_20200907_02_T1"
SENTINEL = DATA / "vendor-metadata/sentinel-2/S2A_MSIL2A_20220214T070051_N0400_R120_T38KQA_20220214T085403.SAFE"
# As the USGS and ESA store their bands.
DEFLATE = {
    "driver": "GTiff",
    "tiled": True,
    "blockxsize": 256,
    "blockysize": 256,
    "compress": "deflate",
    "predictor": 2,
}
JPEG2000 = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "YES", "blockxsize": 1024, "blockysize": 1024}
CREATION = "--co TILED=YES --co BLOCKXSIZE=512 --co BLOCKYSIZE=512 --co INTERLEAVE=BAND --co BIGTIFF=IF_SAFER"
VRT_BLOCKS = 'blockXSize="512" blockYSize="512"'
RANDOM = np.random.default_rng(0)


def smooth(side: int, cell: int) -> np.ndarray:
    """Noise with a deviation near 1, which changes over `cell` pixels."""
    return cv2.resize(RANDOM.standard_normal((side // cell,) * 2, np.float32), (side, side))


def ground(side: int, mean: float, noise: float) -> np.ndarray:
    """Fields and noise, with the empty corner that a swath leaves."""
    numbers = (mean + 300 * smooth(side, 40) + noise * smooth(side, 1)).astype(np.uint16)
    numbers[np.tri(side, k=-side // 2, dtype=bool)] = 0
    return numbers


def write(path: Path, pixels: np.ndarray, metres: int, profile: dict[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": "EPSG:32631", "transform": Affine(metres, 0, 400_000, 0, -metres, 5_000_000)}
    height, width = pixels.shape
    with rasterio.open(path, "w", width=width, height=height, count=1, dtype=pixels.dtype, **place, **profile) as file:
        file.write(pixels, 1)


def make_bands(paths: list[Path], pixels: np.ndarray, metres: int, profile: dict[str, object]) -> None:
    """Encoding is slow, so the bands of one resolution are copies. Each is still decoded by itself."""
    write(paths[0], pixels, metres, profile)
    for path in paths[1:]:
        shutil.copyfile(paths[0], path)


def race(title: str, delivery: Path, files: list[Path], line: str, is_cloud: str, runs: int, by_band: bool) -> None:
    """Time both programs. The last file is the mask M, and `line` calibrates a band A.

    gdal_calc.py is fastest on one stack, which needs the same constants in all bands. With `by_band`, it is also
    timed with a --calc for each band, as other constants would need. It then decodes every input for every band.
    """
    stack, mask = WORK / "stack.vrt", WORK / "mask.vrt"
    with rasterio.open(files[0]) as first:
        for vrt, sources in ((stack, files[:-1]), (mask, files[-1:])):
            subprocess.run(words("gdalbuildvrt -q -overwrite -separate -tr", *first.res, vrt, *sources), check=True)
            # It works in the blocks of its inputs, and a VRT's own are small.
            vrt.write_text(re.sub(r'(<VRTRasterBand .*?band="\d+").*?>', rf"\1 {VRT_BLOCKS}>", vrt.read_text()))
    os.sync()
    ours = cost("matcli radiance-calib -q", delivery, "-o", OURS, runs=runs, outputs=[OURS])
    with rasterio.open(OURS) as file:
        samples = {band: file.read(band, window=((3000, 4000), (0, 4000))) for band in (1, file.count)}
    OURS.unlink()
    options = f"gdal_calc.py --quiet --overwrite --type Float32 --hideNoData --NoDataValue nan {CREATION}"
    inputs = ["-A", stack, "--allBands A -M", mask]
    formula = f"'--calc=where((A==0)|{is_cloud},float32(nan),{line})'"
    peers = peer_costs("gdal_calc on a stack", options, *inputs, formula, "--outfile", THEIRS, runs=runs, output=THEIRS)
    with rasterio.open(THEIRS) as file:
        for band, sample in samples.items():
            np.testing.assert_allclose(sample, file.read(band, window=((3000, 4000), (0, 4000))), atol=1e-6)
    if by_band:
        letters = "ABCDEFGHIJ"[: len(files) - 1]
        inputs = [part for letter, file in zip(letters + "M", files, strict=True) for part in (f"-{letter}", file)]
        formulas = [formula.replace("A", letter) for letter in letters]
        peers["with a --calc for each band"] = cost(options, *inputs, *formulas, "--outfile", THEIRS, outputs=[THEIRS])
    THEIRS.unlink()
    compare(title, ours, **peers)


def landsat() -> None:
    side = 7900
    folder = WORK / LANDSAT.name
    *bands, mask = (folder / f"{folder.name}_{part}.TIF" for part in ("B2", "B3", "B4", "B5", "B6", "B7", "QA_PIXEL"))
    mtl = folder / f"{folder.name}_MTL.txt"
    if not mtl.exists():
        make_bands(bands, ground(side, 10_000, 60), 30, DEFLATE)
        write(mask, np.where(smooth(side, 100) > 0.8, 22280, 21824).astype(np.uint16), 30, DEFLATE)
        shutil.copyfile(LANDSAT / mtl.name, mtl)
    sine = math.sin(math.radians(float(re.findall(r"SUN_ELEVATION = (\S+)", mtl.read_text())[0])))
    line = f"A*float32({2e-5 / sine})-float32({0.1 / sine})"
    race(f"Landsat 8, {side} x {side}, 6 bands", folder, [*bands, mask], line, "(M&31>0)", runs=3, by_band=True)


def sentinel2() -> None:
    side = 10980
    safe = WORK / SENTINEL.name
    metadata = safe / "MTD_MSIL2A.xml"
    listed = re.findall(r"<IMAGE_FILE>(.*?)<", (SENTINEL / metadata.name).read_text())
    ends = "B02_10m B03_10m B04_10m B05_20m B06_20m B07_20m B08_10m B8A_20m B11_20m B12_20m SCL_20m"
    files = [safe / f"{path}.jp2" for end in ends.split() for path in listed if path.endswith(end)]
    if not metadata.exists():
        for metres in (10, 20):
            paths = [file for file in files[:-1] if file.stem.endswith(f"{metres}m")]
            make_bands(paths, ground(side * 10 // metres, 3000, 8), metres, JPEG2000)
        write(files[-1], np.where(smooth(side // 2, 100) > 0.8, 9, 4).astype(np.uint8), 20, JPEG2000)
        shutil.copyfile(SENTINEL / metadata.name, metadata)
    line = "A*float32(0.0001)-float32(0.1)"
    race(f"Sentinel-2, {side} x {side}, 10 bands", safe, files, line, "isin(M,[0,1,3,8,9,10])", runs=1, by_band=False)


if __name__ == "__main__":
    os.environ |= {"PYTHONWARNINGS": "ignore", "GDAL_CACHEMAX": "256"}
    describe_machine()
    parts = {part.__name__: part for part in (landsat, sentinel2)}
    for name in sys.argv[2:] or parts:
        parts[name]()
