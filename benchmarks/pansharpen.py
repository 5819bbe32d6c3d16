"""`pansharpen` against gdal_pansharpen, which must be on the PATH. The errors are computed here.

Usage: MATCLI_DATA=... pansharpen.py WORK [accuracy] [speed]
"""

import os
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.transform import RPCTransformer
from timing import DATA, compare, cost, describe_machine, peer_costs

from matcli.threads import thread_count

RATIO = 4
BORDER = 8  # Fine pixels that are not scored, since the methods treat the edges differently.
MATCLI = "matcli pansharpen ms.tif --pan pan.tif -o ours.tif -q"
GDAL = f"gdal_pansharpen pan.tif ms.tif gdal.tif -q -threads {thread_count()} -co TILED=YES"


def read(path: Path | str) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read().astype(np.float32)


def write_pair(bands: np.ndarray, pan: np.ndarray) -> None:
    for name, pixels, size in (("ms.tif", bands, RATIO), ("pan.tif", pan, 1)):
        count, height, width = pixels.shape
        place = {"crs": "EPSG:32631", "transform": Affine(size, 0, 675_000, 0, -size, 4_897_000)}
        with rasterio.open(name, "w", "GTiff", width, height, count, dtype=pixels.dtype, tiled=True, **place) as file:
            file.write(pixels)


def reduce(pixels: np.ndarray, blur: float = 0) -> np.ndarray:
    """Block means, after a Gaussian blur of so many fine pixels."""
    if blur:
        pixels = np.array([cv2.GaussianBlur(band, (0, 0), blur) for band in pixels])
    count, height, width = pixels.shape
    return pixels.reshape(count, height // RATIO, RATIO, width // RATIO, RATIO).mean((2, 4))


def ventoux() -> tuple[np.ndarray, np.ndarray]:
    """The parts of the two crops that show the same ground, by GDAL's reading of their RPCs."""
    paths = DATA / "ventoux/ms_1.tif", DATA / "ventoux/pan_1.tif"
    with rasterio.open(paths[0]) as bands, rasterio.open(paths[1]) as pan:
        height = pan.rpcs.height_off
        with RPCTransformer(pan.rpcs) as fine, RPCTransformer(bands.rpcs) as coarse:
            corner = np.array(coarse.rowcol(*fine.xy(0, 0, height, offset="ul"), height, op=lambda value: value))
    top, left = np.ceil(corner).astype(int)
    row, column = np.rint((np.ceil(corner) - corner) * RATIO).astype(int)
    side = 124
    bands = read(paths[0])[:, top : top + side, left : left + side]
    return bands, read(paths[1])[:, row : row + side * RATIO, column : column + side * RATIO]


def results(bands: np.ndarray, pan: np.ndarray) -> dict[str, np.ndarray]:
    """GDAL's Brovey method is also given the weights that fit the pan best, which a careful user would do."""
    write_pair(bands, pan)
    weights = np.linalg.lstsq(bands.reshape(len(bands), -1).T, reduce(pan).ravel())[0]
    made = {}
    for name, command, output in (
        ("matcli", MATCLI, "ours.tif"),
        ("gdal_pansharpen", GDAL, "gdal.tif"),
        ("gdal_pansharpen, fitted weights", GDAL + "".join(f" -w {weight:f}" for weight in weights), "gdal.tif"),
    ):
        cost(command)
        made[name] = read(output)
    made["cubic enlargement"] = np.array(
        [cv2.resize(band, pan.shape[:0:-1], interpolation=cv2.INTER_CUBIC) for band in bands]
    )
    return made


def score(name: str, result: np.ndarray, truth: np.ndarray, border: int) -> None:
    result, truth = (pixels[:, border:-border, border:-border].astype(float) for pixels in (result, truth))
    errors = 100 * np.sqrt(((result - truth) ** 2).mean((1, 2))) / truth.mean((1, 2))
    cosines = (result * truth).sum(0) / np.linalg.norm(result, axis=0) / np.linalg.norm(truth, axis=0)
    angle = np.degrees(np.arccos(cosines.clip(-1, 1))).mean()
    ergas = np.sqrt((errors**2).mean()) / RATIO
    print(f"  {name}: ERGAS {ergas:.3f}, spectral angle {angle:.2f}°, RMS error of each band {errors.round(2)}%")


def accuracy() -> None:
    bands, pan = ventoux()
    print("ventoux, reduced again, against the multispectral image")
    for name, result in results(bands, pan).items():
        score(name, reduce(result), bands, BORDER // RATIO)
    # A block mean is sharper than a sensor. After a blur of 1.6 pixels it leaves 0.3 of the contrast at the Nyquist
    # frequency, as sensors do, and the reduced pan is then about as sharp as the image that it is judged against.
    for title, blur in (("block means", 0), ("a sensor's blur", 1.6)):
        print(f"ventoux, Wald's test with {title}: both reduced {RATIO} times, against the multispectral image")
        for name, result in results(reduce(bands, blur), reduce(pan, blur)).items():
            score(name, result, bands, BORDER)


def speed() -> None:
    """The large input is ventoux repeated."""
    outputs = [Path("ours.tif"), Path("gdal.tif")]
    for repeats, dtype in ((1, np.uint16), (24, np.uint16), (16, np.float32)):
        bands, pan = (np.tile(pixels.astype(dtype), (1, repeats, repeats)) for pixels in ventoux())
        write_pair(bands, pan)
        os.sync()
        ours = cost(MATCLI, runs=3, outputs=outputs)
        peers = peer_costs("gdal_pansharpen", GDAL, runs=3, output=outputs[1])
        compare(f"{pan.shape[1]:,} x {pan.shape[2]:,} pixels, 4 bands of {pan.dtype}", ours, **peers)
    for path in outputs:
        path.unlink(missing_ok=True)


warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
describe_machine()
for part in sys.argv[2:] or ["accuracy", "speed"]:
    globals()[part]()
