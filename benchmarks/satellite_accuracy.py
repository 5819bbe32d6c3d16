"""Accuracy of the raster stages on real imagery. Pictures go to WORK_DIR.

Usage: MATCLI_DATA=... python benchmarks/satellite_accuracy.py WORK_DIR [PART...]
The parts are geometry, gcps, align, superpixel and delivery.
`delivery` needs DGSAMPLES, the folder of DigitalGlobe's unpacked dgsamples package.
"""

import json
import os
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import rasterio
from matplotlib.figure import Figure
from PIL import Image, ImageColor
from rasterio import warp
from rasterio.transform import RPCTransformer
from skimage import segmentation
from timing import DATA

from matcli.errors import InputError
from matcli.geo.legends import read_legend
from matcli.imaging.slic.superpixels import slic
from matcli.stages.align import align
from matcli.stages.orthorectify import orthorectify
from matcli.stages.radiance_calib import radiance_calib
from matcli.stages.show import show

WORK = Path(sys.argv[1])
OUT = WORK / "out.tif"
PLEIADES = DATA / "pleiades-triplet"
QUICKBIRD = DATA / "quickbird"
EGM96 = DATA / "geoid/egm96_15.gtx"


def read(path: Path) -> np.ndarray:
    """Return a raster's pixels, without the band axis if it has one band."""
    with rasterio.open(path) as file:
        return file.read().squeeze()


def pleiades_orthos() -> list[Path]:
    """Orthorectify the three Pléiades views onto their surface model's grid, and return the paths."""
    paths = [WORK / f"pleiades{number}.tif" for number in (1, 2, 3)]
    dsm = PLEIADES / "dsm.tif"
    for number, path in enumerate(paths, 1):
        orthorectify(PLEIADES / f"img_0{number}.tif", path, dsm=dsm, geoid="none", like=dsm, as_float=True)
    return paths


def source_positions(image: Path, margin: int = 0, **options: object) -> np.ndarray:
    """Return the row and column that each cell of an ortho is taken from, found by rectifying an image of them."""
    with rasterio.open(image) as source:
        rpcs = source.rpcs
        height, width = np.add(source.shape, 2 * margin)
    rpcs.line_off, rpcs.samp_off = rpcs.line_off + margin, rpcs.samp_off + margin
    with rasterio.open(WORK / "ramp.tif", "w", "GTiff", width, height, 2, dtype="float32", rpcs=rpcs) as file:
        file.write(np.indices((height, width), np.float32) - margin)
    orthorectify(WORK / "ramp.tif", OUT, **options)
    return read(OUT)


def geometry() -> None:
    """Print how well orthos agree with each other, and with GDAL's exact RPC."""
    views = np.array([read(path) for path in pleiades_orthos()])
    print(
        "Pléiades views 2 and 3 correlate with 1 at", np.corrcoef(views[:, np.isfinite(views).all(0)])[0, 1:].round(3)
    )
    image = PLEIADES / "img_03.tif"
    dsm = PLEIADES / "dsm.tif"
    found = source_positions(image, margin=8, dsm=dsm, like=dsm, geoid="none")
    rows, columns = np.nonzero(np.isfinite(found[0]) & (found > 0).all(0) & (found < 1023).all(0))
    with rasterio.open(dsm) as file, rasterio.open(image) as source, RPCTransformer(source.rpcs) as camera:
        ground = warp.transform(file.crs, "EPSG:4326", *file.xy(rows, columns))
        exact = np.array(camera.rowcol(*ground, file.read(1)[rows, columns].astype(float), op=float)) - 0.5
    distance = np.hypot(*(found[:, rows, columns] - exact)).max()
    print(f"largest distance from GDAL's exact RPC, {len(rows):,} cells: {distance:.4f} px")


def control_points() -> None:
    """Print the error of a QuickBird ortho at each surveyed point, as it is and with the other points as control."""
    content = json.loads((QUICKBIRD / "gcps.geojson").read_text())
    margin = 400  # Two points lie outside the image.
    for point in content["features"]:
        point["properties"] = {"ji": [value + margin for value in point["properties"]["ji"]]}
    others = WORK / "others.geojson"
    errors: dict[str, list[float]] = {"RPCs alone": [], "other points": [], "other points, --geoid none": []}
    for point in content["features"]:
        others.write_text(json.dumps(content | {"features": [one for one in content["features"] if one is not point]}))
        x, y, _ = point["geometry"]["coordinates"]
        cell = {"crs": "EPSG:4326", "res": 2e-5, "bounds": (x - 1e-5, y - 1e-5, x + 1e-5, y + 1e-5)}
        for found, (gcps, geoid) in zip(
            errors.values(), [(None, EGM96), (others, EGM96), (others, "none")], strict=True
        ):
            with suppress(InputError):  # The elevation model does not cover every point.
                terrain = {"dsm": QUICKBIRD / "dem.tif", "geoid": geoid}
                position = source_positions(QUICKBIRD / "qb2_basic1b.tif", margin, gcps=gcps, **terrain, **cell)
                found.append(np.hypot(*position[::-1] + margin - point["properties"]["ji"]))
    for name, found in errors.items():
        print(f"QuickBird, {name}: errors {np.round(found, 2)} px, RMS {np.sqrt(np.mean(np.square(found))):.2f}")


def alignment() -> None:
    """Print how well `align` recovers known shifts between orthos, and how well it registers drone photos.

    A shift is made by rectifying onto a displaced grid, so that nothing is resampled twice.
    """
    random = np.random.default_rng(0)
    paths = pleiades_orthos()
    dsm = PLEIADES / "dsm.tif"
    with rasterio.open(paths[0]) as file:
        profile = file.profile
        bounds = np.array(file.bounds)
    for number, path in enumerate(paths, 1):
        offset = np.array(align(path, paths[0], OUT)["matrix"])[:2, 2] if number > 1 else 0
        errors = []
        for shift in random.uniform(-30, 30, (10, 2)):
            displaced = tuple(bounds + np.tile(shift * (-0.5, 0.5), 2))
            orthorectify(
                PLEIADES / f"img_0{number}.tif", OUT, dsm=dsm, geoid="none", res=0.5, bounds=displaced, as_float=True
            )
            with rasterio.open(WORK / "shifted.tif", "w", **profile) as file:
                file.write(read(OUT), 1)
            found = np.array(align(WORK / "shifted.tif", paths[0], OUT)["matrix"])[:2, 2]
            errors.append(np.hypot(*found - offset - shift))
        print(f"view {number} on view 1, whose own offset is {np.round(offset, 2)}: largest error {max(errors):.3f} px")
    for base, other in pairwise(sorted(DATA.glob("drone/*.JPG"))):
        figures = []
        for motion in ("homography", "flow"):
            fit = align(other, base, OUT, motion=motion)
            grey = np.array([np.asarray(Image.open(base)).mean(2), read(OUT).mean(0)])
            figures.append(f"{motion} {np.corrcoef(grey[:, grey[1] > 0])[0, 1]:.2f}")
        show([base, OUT], WORK / f"{other.stem}.png", checker=True, size=1600)
        print(
            f"{other.stem} on {base.stem}: overlap {fit['overlap']:.0%}; grey levels correlate at", ", ".join(figures)
        )


def superpixel() -> None:
    """Print and plot the achievable accuracy, at which each segment takes its commonest class.

    matcli never gets more segments than scikit-image.
    """
    colours = np.array([ImageColor.getrgb(entry.colour) for entry in read_legend(DATA / "dubai/legend.csv").values()])
    sizes = (2000, 500, 125, 60)
    results = []
    for path in sorted(DATA.glob("dubai/*/images/*00[2-9].jpg")):  # The defaults were chosen on each region's first.
        image = np.asarray(Image.open(path).convert("RGB"))[:500, :500]
        mask = np.asarray(Image.open(next(path.parents[1].glob(f"masks/{path.stem}.*"))).convert("RGB"))[:500, :500]
        classes = np.abs(mask[:, :, None] - colours).sum(3).argmin(2)
        for size in sizes:
            theirs = segmentation.slic(image, classes.size // size)
            area = classes.size / theirs.max()
            while (ours := slic(image, area)).max() > theirs.max():
                area *= max(ours.max() / theirs.max(), 1.02)
            for ids in (ours, theirs):
                table = np.bincount((ids * 6 + classes).ravel(), minlength=6 * (ids.max() + 1)).reshape(-1, 6)
                results.append((ids.max(), 100 * table.max(1).sum() / ids.size))
    means = np.reshape(results, (-1, len(sizes), 2, 2)).mean(0)
    figure = Figure(figsize=(6, 3.6), dpi=110, layout="constrained")
    axis = figure.subplots()
    for name, curve in zip(("matcli", "scikit-image"), means.transpose(1, 2, 0), strict=True):
        print(name, ", ".join(f"{count:.0f} segments {accuracy:.2f}%" for count, accuracy in curve.T))
        axis.semilogx(*curve, marker="o", label=name)
    axis.set(xlabel="superpixels in 500 x 500 pixels", ylabel="achievable segmentation accuracy (%)")
    axis.legend()
    figure.savefig(WORK / "achievable-accuracy.png")


def delivery() -> None:
    """Print the median reflectance of DigitalGlobe's sample deliveries."""
    for image in sorted(Path(os.environ["DGSAMPLES"]).glob("**/*2AS-*.TIF")):
        radiance_calib(image, OUT, table="2016v0")
        values = read(OUT).reshape(-1, *read(OUT).shape[-2:])
        medians = np.median(np.nan_to_num(values, nan=-1), (1, 2))  # As of the digital numbers, fill included.
        print(image.name[:18], "median reflectance", medians.round(4))
        if "-M2AS" in image.name:
            luminance = values[:5].mean(0)[np.isfinite(values[0])]
            print(
                f"  {np.mean((luminance >= 0.03) & (luminance <= 0.27)):.1%} of the luminance is within the fine bins"
            )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {
        "geometry": geometry,
        "gcps": control_points,
        "align": alignment,
        "superpixel": superpixel,
        "delivery": delivery,
    }
    for name in sys.argv[2:] or parts:
        parts[name]()
