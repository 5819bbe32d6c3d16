"""Maps from a few polygons, against a random forest. The scores are computed here, and not by `evaluate`.

Usage: MATCLI_DATA=... sparse_maps.py WORK jacksonville|ablations|anglnet|chiapas|indian-pines|simulated|clouds...
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage
from skimage import measure
from timing import DATA, PEERS, PYTHON, cost, describe_machine, words

JACKSONVILLE = DATA / "jacksonville"
SQUARE = 16  # In pixels of 0.31 m.
SQUARES_PER_CLASS = 8
GAP = 8  # Pixels this close to a square are not scored.


def matcli(*parts: object) -> None:
    subprocess.run(["matcli", *words(*parts), "-q"], check=True)


def read(path: Path, band: int = 1) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(band)


def write_like(path: Path, pixels: np.ndarray, like: Path, **changes: object) -> Path:
    with rasterio.open(like) as file:
        profile = {key: file.profile[key] for key in ("driver", "width", "height", "crs", "transform", "nodata")}
    with rasterio.open(path, "w", **profile | changes, count=len(pixels), dtype=pixels.dtype) as file:
        file.write(pixels)
    return path


def ours(views: list[Path], labels: Path, dsm: Path | None, options: str = "") -> tuple[np.ndarray, float]:
    heights = ("--dsm", dsm) if dsm else ()
    training = cost("matcli train -q", *views, "--labels", labels, *heights, options, "-o model.safetensors")
    mapping = cost("matcli predict -q -m model.safetensors", *views, *heights, "-o map.tif")
    return read(Path("map.tif")), training.seconds + mapping.seconds


def forest(views: list[Path], labels: Path, dsm: Path | None) -> tuple[np.ndarray, float]:
    seconds = cost(PYTHON, PEERS / "forest.py", labels, dsm or "-", "forest.tif", *views).seconds
    return read(Path("forest.tif")), seconds


def report(title: str, runs: list[tuple[tuple[np.ndarray, float], np.ndarray]]) -> None:
    """Each run is a map with its seconds, and a truth that is 0 where it is not scored. Unmapped pixels are wrong."""
    figures, ratios = [], []
    for (mapped, seconds), truth in runs:
        mapped, truth = mapped[truth > 0], truth[truth > 0]
        masks = [(mapped == number, truth == number) for number in np.unique(truth)]
        iou = np.mean([(ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in masks])
        figures.append([100 * np.mean(mapped == truth), 100 * iou, seconds])
        ratios.append([ours.sum() / theirs.sum() for ours, theirs in masks])
    (accuracy, miou, seconds), spread = np.mean(figures, 0), np.std(figures, 0, ddof=len(runs) > 1)
    line = f"{title}: {accuracy:.1f}% ± {spread[0]:.1f}, mIoU {miou:.1f}% ± {spread[1]:.1f}, {seconds:.1f} s"
    if len(set(map(len, ratios))) == 1:
        line += f"; area ratios {np.mean(ratios, 0).round(2)}, in one run {np.min(ratios):.2f} to {np.max(ratios):.2f}"
    print(line, flush=True)


def jacksonville_draws() -> tuple[list[Path], list[tuple[Path, np.ndarray]]]:
    """The aligned views, nadir first, and labels.gpkg with four more draws like it, each beside its scored truth."""
    raw = sorted(JACKSONVILLE.glob("views/*.tif"), key=lambda path: "_011_" not in path.name)
    views = [Path("aligned", path.name) for path in raw]
    dsm, legend = JACKSONVILLE / "dsm.tif", ("--legend", JACKSONVILLE / "legend.csv")
    if not Path("draw0.tif").exists():
        matcli("grid", *raw, "--dsm", dsm, "--res 0.31 -o grid.tif")
        for source, view in zip(raw, views, strict=True):
            matcli("orthorectify", source, "--dsm", dsm, "--geoid none --like grid.tif -o", Path("ortho", view.name))
            matcli("align", Path("ortho", view.name), "--ref", Path("ortho", raw[0].name), "-o", view)
        matcli("labels", JACKSONVILLE / "truth.tif", *legend, "--like grid.tif -o truth.tif")
        matcli("labels", JACKSONVILLE / "labels.gpkg", *legend, "--like grid.tif -o draw0.tif")
    truth = read(Path("truth.tif"))
    for seed in range(1, 5):
        random, squares = np.random.default_rng(seed), np.zeros_like(truth)
        for number in np.unique(truth[truth > 0]):
            for _ in range(SQUARES_PER_CLASS):
                fits = ndimage.minimum_filter((truth == number) & (squares == 0), SQUARE, mode="constant")
                top, left = random.choice(np.argwhere(fits)) - SQUARE // 2
                squares[top : top + SQUARE, left : left + SQUARE] = number
        write_like(Path(f"draw{seed}.tif"), squares[None], Path("truth.tif"))
    draws = [Path(f"draw{seed}.tif") for seed in range(5)]
    return views, [(draw, truth * (ndimage.distance_transform_edt(read(draw) == 0) > GAP)) for draw in draws]


def jacksonville() -> None:
    views, draws = jacksonville_draws()
    for title, dsm in (("with the DSM", JACKSONVILLE / "dsm.tif"), ("without the DSM", None)):
        for name, method in (("default", ours), ("forest", forest)):
            report(f"{name}, {title}", [(method(views, labels, dsm), truth) for labels, truth in draws])


def ablations() -> None:
    views, draws = jacksonville_draws()
    stack = []
    for view in views:
        with rasterio.open(view) as file:
            stack.append(file.read(masked=True))
    mean = np.ma.stack(stack).mean(0).round().clip(1).filled(0).astype(np.uint8)
    rows = {
        "without histograms": (views, "--no-histograms"),
        "the mean view alone": ([write_like(Path("mean.tif"), mean, views[0], nodata=0)], ""),
        "the nadir view alone": (views[:1], ""),
    }
    for dsm in (JACKSONVILLE / "dsm.tif", None):
        for title, (chosen, options) in rows.items():
            runs = [(ours(chosen, labels, dsm, options), truth) for labels, truth in draws]
            report(f"{title}, {'with' if dsm else 'without'} the DSM", runs)


def anglnet() -> None:
    views, draws = jacksonville_draws()
    options = "--arch anglnet --precision fp32"
    report("anglnet", [(ours(views, labels, JACKSONVILLE / "dsm.tif", options), truth) for labels, truth in draws])


def held_out(title: str, view: Path, splits: Iterable[tuple[Path, np.ndarray]]) -> None:
    """Each split is the labels to train on, and a truth that is 0 where it is not scored."""
    runs = {"default": [], "forest": []}
    for labels, truth in splits:
        runs["default"].append((ours([view], labels, None), truth))
        runs["forest"].append((forest([view], labels, None), truth))
    for name, results in runs.items():
        report(f"{title}, {name}", results)


def chiapas() -> None:
    """Five draws that hold out a third of each class's polygons, on the first date without its last band, a mask."""
    source = DATA / "chiapas/LE70220491999322EDC01_stack.gtif"
    with rasterio.open(source) as file:
        view = write_like(Path("chiapas.tif"), file.read()[:7], source)
    matcli("labels", DATA / "chiapas/training_data.shp", "--field class --like", view, "-o polygons.tif")
    labels = read(Path("polygons.tif"))
    polygons = measure.label(labels)

    def split(seed: int) -> tuple[Path, np.ndarray]:
        random, tested = np.random.default_rng(seed), []
        for number in np.unique(labels[labels > 0]):
            members = random.permutation(np.unique(polygons[labels == number]))
            tested += list(members[: round(len(members) / 3)])
        is_tested = np.isin(polygons, tested)
        return write_like(Path("split.tif"), (labels * ~is_tested)[None], Path("polygons.tif")), labels * is_tested

    held_out("chiapas", view, map(split, range(5)))


def indian_pines() -> None:
    """Five draws of `labels --test 0.3`, which holds out whole fields where a class has several."""

    def split(seed: int) -> tuple[Path, np.ndarray]:
        labels = Path("split.tif")
        matcli("labels", DATA / "indian-pines/truth.tif", "--test 0.3 --seed", seed, "-o", labels)
        return labels, read(labels) * (read(labels, 2) == 2)

    held_out("indian-pines", DATA / "indian-pines/cube.tif", map(split, range(5)))


def simulated() -> None:
    """The example from nothing to its report, and the forest on the same stack, trained and scored on `south`."""
    subprocess.run(["rm", "-rf", "town"], check=True)
    print("simulated example:", cost("sh -c 'matcli example satellite town && make -s -C town'"), flush=True)
    scene, dsm = Path("town/out/scenes/south"), Path("town/data/south/dsm.tif")
    views, labels = sorted(scene.glob("aligned/*.tif")), Path("south-labels.tif")
    matcli("labels town/data/south/labels.geojson --like", views[0], "-o", labels)
    truth = read(scene / "truth.tif") * (read(labels) == 0)
    report("simulated, between the polygons, default", [(ours(views, labels, dsm), truth)])
    report("simulated, between the polygons, forest", [(forest(views, labels, dsm), truth)])


def clouds() -> None:
    """After `simulated`: the confidence where one view of three has cloud, and where it has none."""
    scene, dsm = Path("town/out/scenes/south"), Path("town/data/south/dsm.tif")
    [cloudy] = (path for path in Path("town/data/south/views").glob("20150911*") if path.suffix.lower() == ".tif")
    matcli("orthorectify", cloudy, "--dsm", dsm, "--geoid none --like", scene / "grid.tif", "-o raw.tif")
    matcli("radiance-calib raw.tif -o cloudy.tif")
    views = [*sorted(scene.glob("aligned/*.tif"))[:2], Path("cloudy.tif")]
    matcli("predict -m town/out/model.safetensors", *views, "--dsm", dsm, "--confidence confidence.tif -o map.tif")
    confidence, darkest = read(Path("confidence.tif")), ndimage.minimum_filter(read(Path("cloudy.tif")), 9)
    under_cloud, clear = np.nanmean(confidence[darkest > 0.5]), np.nanmean(confidence[darkest < 0.15])
    print(f"simulated confidence: {under_cloud:.2f} under cloud, {clear:.2f} on clear ground")


warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
describe_machine()
for part in sys.argv[2:]:
    globals()[part.replace("-", "_")]()
