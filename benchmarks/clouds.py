"""What `mask` finds by comparing views, and what that does for a map. The scores are computed here.

Usage: MATCLI_DATA=... clouds.py WORK [clean] [chiapas] [painted] [speed] [maps] [retrained]

`maps` trains one model and `retrained` three, so they run only when they are named.

The thresholds of `mask` were chosen on the simulated town, on slovenia, and on other draws of painted clouds and a
painted glint over jacksonville and pleiades-triplet. Only chiapas has real clouds, and nothing was tuned on it.
Painted clouds and glints are simulated, and say nothing about the accuracy on real ones.
"""

import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage
from timing import DATA, compare, cost, describe_machine

from matcli.simulate.clouds import cloud_opacity
from matcli.stages.align import align
from matcli.stages.labels import labels
from matcli.stages.mask import mask
from matcli.stages.orthorectify import orthorectify
from matcli.stages.predict import predict
from matcli.stages.train import train

JACKSONVILLE = DATA / "jacksonville"
CLOUD_SIZE = 100  # In pixels of 0.31 m. The clouds are about 100 m wide.
CLOUD_COVER = 0.3
WHITE = 235
SEEDS = range(3)


def read(path: Path) -> np.ma.MaskedArray:
    with rasterio.open(path) as file:
        return file.read(masked=True)


def write_like(path: Path, pixels: np.ma.MaskedArray, like: Path, **changes: object) -> Path:
    path.parent.mkdir(exist_ok=True)
    count, height, width = pixels.shape
    with rasterio.open(like) as source:
        profile = source.profile | {"count": count, "height": height, "width": width} | changes
        with rasterio.open(path, "w", **profile) as file:
            file.write(pixels.astype(profile["dtype"]))
            file.update_tags(**source.tags())
            file.descriptions = source.descriptions[:count]
    return path


def aligned(scene: str) -> list[Path]:
    """The views of jacksonville, nadir first, or of pleiades-triplet, on one grid."""
    raw = sorted((DATA / scene).glob("**/[iJ]*.tif"), key=lambda path: ("_011_" not in path.name, path))
    views = [Path(scene, path.name) for path in raw]
    if not views[-1].exists():
        for source, view in zip(raw, views, strict=True):
            first = source == raw[0]
            target = view if first else "ortho.tif"
            orthorectify(source, target, dsm=DATA / scene / "dsm.tif", geoid="none", like=None if first else views[0])
            if not first:
                align(target, views[0], view)
    return views


def masked_pixels(views: list[Path]) -> list[np.ndarray]:
    """Run `mask`, and return the pixels that each view lost."""
    mask(views, out_dir="clear")
    return [
        np.ma.getmaskarray(read(Path("clear", view.name)))[0] & ~np.ma.getmaskarray(read(view))[0] for view in views
    ]


def with_painted(views: list[Path], index: int, opacity: np.ndarray) -> list[Path]:
    view = views[index]
    pixels = read(view)
    painted = write_like(Path("painted", view.name), pixels + (WHITE - pixels.astype(float)) * opacity, view)
    return [painted if other == view else other for other in views]


def clean() -> None:
    for scene in ("jacksonville", "pleiades-triplet"):
        views = aligned(scene)
        sets = [views] + [views[:index] + views[index + 1 :] for index in range(len(views)) if len(views) > 3]
        worst = max(max(mask(chosen, out_dir="clear")) for chosen in sets)
        print(f"{scene}, clean, {len(sets)} sets of views: at most {worst:.2%} of a view is masked")
    shares = mask(sorted(DATA.glob("slovenia/ndvi/*.tif")), out_dir="clear")
    print(f"slovenia (tuned on), {len(shares)} dates of NDVI: at most {max(shares):.2%} of a date is masked")


def chiapas() -> None:
    """There are only two dates, so the clear one, of the wet season, is given twice. The cloudy one is of the dry."""
    clear, cloudy = sorted(DATA.glob("chiapas/*.gtif"))
    dates = {"a.tif": cloudy, "b.tif": clear, "c.tif": clear}
    views = [write_like(Path("chiapas", name), read(date)[:7], date, nodata=-9999) for name, date in dates.items()]
    found, *others = masked_pixels(views)
    fmask = read(cloudy)[7].data
    # Fmask's clouds come with a wide margin of clear ground. Their thick parts are told by the blue band.
    is_thick = (fmask == 4) & (read(cloudy)[0].data > 2000)
    print(
        f"chiapas, real clouds: {found[is_thick].mean():.1%} of thick cloud (blue above 0.2) is masked, "
        f"{found[fmask == 4].mean():.1%} of Fmask's cloud, {found[fmask == 2].mean():.1%} of its shadow, "
        f"{found[fmask == 0].mean():.2%} of its clear ground, and {np.mean(others):.2%} of the clear date"
    )


def painted() -> None:
    views = aligned("jacksonville")[:3]
    is_valid = ~read(views[1]).mask[0]
    for cover in (0.1, 0.3, 0.6, 0.9):
        scores = []
        for seed in range(10):
            opacity = cloud_opacity(np.random.default_rng(seed), is_valid.shape, CLOUD_SIZE, cover)
            first, found, last = masked_pixels(with_painted(views, 1, opacity))
            is_cloud, is_clear = is_valid & (opacity > 0.5), is_valid & (opacity == 0)
            scores.append([found[is_cloud].mean(), found[is_clear].mean(), (first | last).mean()])
        cloud, clear, others = np.mean(scores, 0)
        print(
            f"simulated clouds over {cover:.0%} of a jacksonville view, 10 draws: {cloud:.1%} of the cloud is masked "
            f"(at least {np.min(scores, 0)[0]:.1%}), {clear:.1%} of the clear ground, {others:.2%} of the other views"
        )
    labels(JACKSONVILLE / "truth.tif", "truth.tif", like=views[0], legend=JACKSONVILLE / "legend.csv")
    truth = read(Path("truth.tif"))[0].filled(0)
    water = truth == np.bincount(truth[:100].ravel()).argmax()
    ramp = np.linspace(0.2, 1, water.shape[1])
    for name, strength in {"strong": 1, "weak": 0.4, "fading westwards": ramp, "fading eastwards": ramp[::-1]}.items():
        shares = [max(mask(with_painted(views, index, water * strength), out_dir="clear")) for index in range(3)]
        print(f"simulated glint on jacksonville's river, {name}, in each view: {np.round(shares, 3) * 100}% is masked")


def maps(retrains: bool = False) -> None:
    """Three views with the DSM, and labels.gpkg. Pixels within 8 of a label are not scored; unmapped ones are wrong."""
    views = aligned("jacksonville")[:3]
    dsm, legend = JACKSONVILLE / "dsm.tif", JACKSONVILLE / "legend.csv"
    labels(JACKSONVILLE / "truth.tif", "truth.tif", like=views[0], legend=legend)
    labels(JACKSONVILLE / "labels.gpkg", "labels.tif", like=views[0], legend=legend)
    truth, drawn = (read(Path(name))[0].filled(0) for name in ("truth.tif", "labels.tif"))
    is_scored = (truth > 0) & (ndimage.distance_transform_edt(drawn == 0) > 8)

    def accuracy(chosen: list[Path], model: str, trains: bool = False) -> float:
        if trains:
            train(chosen, model, labels="labels.tif", dsm=dsm)
        predict(chosen, model, "map.tif", dsm=dsm)
        return round(100 * float(np.mean((read(Path("map.tif"))[0].filled(0) == truth)[is_scored])), 1)

    print(f"jacksonville, three clean views: {accuracy(views, 'clean.safetensors', trains=True)}%", flush=True)
    for seed in SEEDS:
        opacity = cloud_opacity(np.random.default_rng(seed), truth.shape, CLOUD_SIZE, CLOUD_COVER)
        cloudy = with_painted(views, seed, opacity)
        mask(cloudy, out_dir="clear")
        sets = cloudy, [Path("clear", view.name) for view in views]
        before, after = (accuracy(chosen, "clean.safetensors") for chosen in sets)
        line = f"simulated cloud over {CLOUD_COVER:.0%} of view {seed + 1}: {before}%, after mask {after}%"
        if retrains and seed == 0:
            before, after = (accuracy(chosen, "again.safetensors", trains=True) for chosen in sets)
            line += f"; trained on those views {before}%, after mask {after}%"
        print(line, flush=True)


def retrained() -> None:
    maps(retrains=True)


def speed() -> None:
    """Three views of jacksonville repeated, against copying them."""
    views = []
    for view in aligned("jacksonville")[:3]:
        pixels = np.ma.array(np.tile(read(view).filled(0), (1, 10, 10)))
        views.append(write_like(Path("large", view.name), pixels, view))
    ours = cost("matcli mask -q", *views, "--out-dir large-clear", runs=3)
    copying = cost("sh -c 'cp large/* large-clear && sync large-clear/*'", runs=3)
    compare(f"three clean views of {pixels.shape[1]:,} x {pixels.shape[2]:,}", ours, cp=copying)
    for folder in ("large", "large-clear"):
        shutil.rmtree(folder)


warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
describe_machine()
for part in sys.argv[2:] or ["clean", "chiapas", "painted", "speed"]:
    globals()[part]()
