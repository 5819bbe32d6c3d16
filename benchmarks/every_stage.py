"""Time and memory of each stage at a usual size and at ten times that, and its CPU share under one allotted CPU.

Usage: MATCLI_DATA=... every_stage.py WORK. The stages that build a stack are timed by large_region.py.
"""

import os
import resource
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from timing import DATA, Cost, cost, describe_machine

from matcli.simulate.deliveries import write_deliveries
from matcli.simulate.surfaces import write_gtos

Job = tuple[str, str]
BACKBONE = "--backbone mobilenetv2_100.ra_in1k --size 128"


def prepare(scale: int) -> None:
    """Simulated: 216 pairs of surfaces, a video of 5 s, and a town of 0.17 megapixels; or ten times as much."""
    write_gtos(Path("gtos"), 1, surfaces=4 * scale)
    write_deliveries(Path("scenes"), 1, blocks=7 if scale == 1 else 22, views=2)
    video = cv2.VideoWriter("walk.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    picture = cv2.imread(str(DATA / "drone/DJI_0018.JPG"))[:720, :1280]
    for step in range(150 * scale):
        video.write(np.roll(picture, step, axis=1))
    video.release()
    Path("scene.csv").write_text(
        "path,mask,superpixels,anghist\n" + "".join(f"{n}.tif,labels.tif,seg.tif,hist.npz\n" for n in "ac")
    )


def jobs() -> list[Job]:
    first, second = sorted(Path("scenes/north/views").glob("*.TIF"))[:2]
    ortho = "--dsm scenes/north/dsm.tif --geoid none --like grid.tif"
    return [
        ("index", "gtos --fold 1 -o views.csv"),
        ("split", "views.csv --resplit -o split.csv"),
        ("frames", "walk.mp4 --out-dir frames -o frames.csv"),
        ("diffimg", "split.csv --out-dir diffs -o pairs.csv"),
        ("train", f"pairs.csv --arch tean {BACKBONE} -o tean.st"),
        ("predict", "pairs.csv -m tean.st -o predictions.csv"),
        ("features", "pairs.csv -m tean.st -o features.npz"),
        ("train", "pairs.csv --arch s3c -o s3c.st"),
        ("evaluate", "predictions.csv --report report.html -o tean.json"),
        ("embed-manifold", "features.npz --save manifold.st --plot manifold.html -o points.csv"),
        ("embed-manifold", "features.npz -m manifold.st -o placed.csv"),
        ("info", "pairs.csv"),
        ("table", "tean.json"),
        ("export", "tean.st -o tean.onnx"),
        ("plan", "scenes"),
        ("grid", f"{first} --aoi scenes/north/aoi.geojson -o grid.tif"),
        ("orthorectify", f"{first} {ortho} -o dn.tif"),
        ("radiance-calib", "dn.tif -o a.tif"),
        ("orthorectify", f"{second} {ortho} -o dn.tif"),
        ("radiance-calib", "dn.tif -o b.tif"),
        ("align", "b.tif --ref a.tif -o c.tif"),
        ("match", "c.tif --ref a.tif -o matched.tif"),
        ("superpixel", "a.tif c.tif -o seg.tif"),
        ("anghist", "a.tif c.tif --superpixels seg.tif -o hist.npz"),
        ("labels", "scenes/north/labels.geojson --like grid.tif --test 0.3 -o labels.tif"),
        ("train", "scene.csv --arch anglnet --plain --steps 10 -o anglnet.st"),
        ("predict", "scene.csv -m anglnet.st -o map.tif"),
        ("evaluate", "map.tif --truth labels.tif --report map.html -o map.json"),
        ("show", "a.tif seg.tif -o a.png"),
    ]


def measure(folder: Path, scale: int) -> list[tuple[Cost, float]]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    prepare(scale)
    results = []
    for stage, arguments in jobs():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        result = cost("matcli", stage, "-q", arguments)
        results.append((result, (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / result.seconds))
    return results


describe_machine()
work = Path(sys.argv[1]).resolve()
os.environ["SLURM_CPUS_PER_TASK"] = "1"
alone = measure(work / "one-cpu", 1)  # This also compiles the kernels.
del os.environ["SLURM_CPUS_PER_TASK"]
for job, (_, share), (usual, _), (large, _) in zip(
    jobs(), alone, measure(work / "usual", 1), measure(work / "large", 10), strict=True
):
    print(f"{job[0]} {job[1][:40]} | {usual} | {large} | {share:.0%}")
