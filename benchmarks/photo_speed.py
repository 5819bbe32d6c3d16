"""Time and memory of the photo stages, as whole processes.

Usage: MATCLI_DATA=... python benchmarks/photo_speed.py WORK_DIR [PART ...]

The parts are start-up, dep-training, dep-prediction, default, names, video, memory and devices.
The part `default` needs RELEASE, a checkout of version 0.2.0, and `devices` needs a GPU.
"""

import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image
from timing import DATA, PEERS, PYTHON, compare, cost, describe_machine

import matcli
from matcli.stages.evaluate import evaluate
from matcli.stages.split import split

EPOCHS = 5
WORK = Path(sys.argv[1]).resolve()
HALVES, PHOTO = WORK / "halves.csv", DATA / "fmd/wood/wood_object_001_new.jpg"
PLAIN = PEERS / "plain_torch.py"


def start_up() -> None:
    floor = cost(PYTHON, "-c 'import click'", runs=21)
    for command in ("matcli --help", "matcli train --help"):
        print(f"{command}: {cost(command, runs=21).seconds / floor.seconds:.2f} times `import click` ({floor})")


def dep_training() -> None:
    ours = cost("matcli train -q", HALVES, f"--arch dep --size 224 --epochs {EPOCHS} -o", WORK / "dep.safetensors")
    theirs = {stages: cost(PYTHON, PLAIN, "train", HALVES, WORK / stages, EPOCHS, stages) for stages in ("all", "last")}
    compare(f"train dep, {EPOCHS} epochs", ours, plain_all_stages=theirs["all"], plain_last_stage=theirs["last"])
    predictions = WORK / "predictions.csv"
    for name, command in {
        "matcli": ("matcli predict -q", HALVES, "--split test -m", WORK / "dep.safetensors", "-o"),
        **{f"plain, {stages}": (PYTHON, PLAIN, "predict", HALVES, WORK / stages) for stages in theirs},
    }.items():
        cost(*command, predictions)
        print(f"  accuracy of {name}: {evaluate(predictions, os.devnull)['accuracy']:.1%}")


def dep_prediction() -> None:
    """The time does not depend on the weights, so neither network is fine-tuned."""
    model, predictions = WORK / "dep.safetensors", WORK / "predictions.csv"
    cost("matcli train -q", HALVES, "--arch dep --size 224 --epochs 0 -o", model)
    cost(PYTHON, PLAIN, "train", HALVES, WORK / "all", 0, "all")
    plain = cost(PYTHON, PLAIN, "predict", HALVES, WORK / "all", predictions)
    for precision in ("auto", "fp32"):
        ours = cost("matcli predict -q", HALVES, f"--split test --precision {precision} -m", model, "-o", predictions)
        compare(f"predict 500, {precision}", ours, plain=plain)
        print(f"  accuracy: {evaluate(predictions, os.devnull)['accuracy']:.1%}")
    (WORK / "one.csv").write_text(f"path,label,split\n{PHOTO},wood,test\n" + "".join(f"x,{n},val\n" for n in range(9)))
    plain = cost(PYTHON, PLAIN, "predict", WORK / "one.csv", WORK / "all", predictions, runs=3)
    compare("predict one photo", cost("matcli predict", PHOTO, "-m", model, runs=5), plain=plain)


def default() -> None:
    """Both versions have their weights downloaded. The class names are new, but the encoder is prepared already."""
    model, earlier = WORK / "default.safetensors", WORK / "earlier.safetensors"
    release = ("env", f"PYTHONPATH={os.environ['RELEASE']}", PYTHON, "-P -m matcli")
    cache = WORK / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    ours = ("env", f"MATCLI_CACHE={cache}", "matcli")
    print("prepare the encoder:", cost(*ours, "train -q", HALVES, "--classifier none -o", model))
    train = ("train -q", HALVES, "-o")
    before = cost(*release, *train, earlier, "--precision fp32")
    compare("train on 500", cost(*ours, *train, model), release=before)
    predict = ("predict -q", HALVES, "--split test -m")
    compare("predict 500", cost(*ours, *predict, model), release=cost(*release, *predict, earlier, "--precision fp32"))
    one = ("predict", PHOTO, "-m")
    compare("predict one", cost(*ours, *one, model, runs=7), release=cost(*release, *one, earlier, runs=7))


def names() -> None:
    cost("matcli predict -q", PHOTO)
    print("one photo, the built-in list:", cost("matcli predict", PHOTO, runs=7))
    print("its map:", cost("matcli predict", PHOTO, "--dense -o", WORK / "map.tif", runs=3))


def video() -> None:
    """The first 150 frames of road-surfaces, at 640 x 480."""
    paths = sorted((DATA / "road-surfaces/images").iterdir())[:150]
    frames = [np.asarray(Image.open(path).resize((640, 480))) for path in paths]
    iio.imwrite(WORK / "drive.mp4", frames, plugin="pyav", codec="libx264")
    split(DATA / "fmd", WORK / "few.csv", test=0.9)
    for title, options in (("default", ""), ("small", "--backbone convnext_tiny.fb_in22k")):
        model = WORK / f"video-{title}.safetensors"
        cost("matcli train -q", WORK / "few.csv", options, "-o", model)
        for mode in ("", "--dense", f"--dense --overlay {WORK / 'overlay.mp4'}"):
            taken = cost("matcli predict -q", WORK / "drive.mp4", "-m", model, mode)
            print(f"{title} {mode}: {len(frames) / taken.seconds:.1f} frames a second, {taken.megabytes:.0f} MB")
        loaded = matcli.load(model)
        for call, answer in {
            "predict": lambda frame, loaded=loaded: loaded.predict([frame]),
            "segment, quick": partial(loaded.segment, quick=True),
        }.items():
            started = time.perf_counter()
            for frame in frames[::5]:
                answer(frame)
            print(f"{title}, {call}, frame by frame: {len(frames[::5]) / (time.perf_counter() - started):.1f} a second")


def memory() -> None:
    """A small network and small photos, so that any growth with their number stands out."""
    model, small = WORK / "small.safetensors", WORK / "small.jpg"
    cost("matcli train -q", HALVES, "--backbone mobilenetv2_100.ra_in1k --size 64 -o", model)
    Image.open(PHOTO).resize((96, 72)).save(small)
    for count in (5_000, 50_000):
        (WORK / "paths.txt").write_text(f"{small}\n" * count)
        print(f"predict {count:,} photos:", cost("matcli predict -q", WORK / "paths.txt", "-m", model))


def devices() -> None:
    """The same jobs on the GPU and on all the cores of its machine."""
    model = WORK / "devices.safetensors"
    for options in ("--arch dep", "--arch dep --recipe paper --epochs 2", "--arch s3c"):
        for job in (("train -q", HALVES, options, "-o", model), ("predict -q", HALVES, "--split test -m", model)):
            on_gpu, on_cpu = (cost("matcli", *job, "--device", device) for device in ("cuda", "cpu"))
            compare(f"{job[0]} {options}", on_gpu, cpu=on_cpu)


if __name__ == "__main__":
    describe_machine()
    split(DATA / "fmd", HALVES, test=0.5)
    parts = {
        "start-up": start_up,
        "dep-training": dep_training,
        "dep-prediction": dep_prediction,
        "default": default,
        "names": names,
        "video": video,
        "memory": memory,
        "devices": devices,
    }
    for name in sys.argv[2:] or parts:
        parts[name]()
