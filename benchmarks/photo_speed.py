"""Time and memory of the photo stages, as whole processes.

Usage: MATCLI_DATA=... python benchmarks/photo_speed.py WORK_DIR [start-up] [dep] [default] [memory]
"""

import os
import sys
from pathlib import Path

from PIL import Image
from timing import DATA, PEERS, PYTHON, compare, cost, describe_machine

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


def dep() -> None:
    model, predictions = WORK / "dep.safetensors", WORK / "predictions.csv"
    ours = cost("matcli train -q", HALVES, f"--arch dep --size 224 --epochs {EPOCHS} -o", model)
    theirs = {stages: cost(PYTHON, PLAIN, "train", HALVES, WORK / stages, EPOCHS, stages) for stages in ("all", "last")}
    compare(f"train dep, {EPOCHS} epochs", ours, plain_all_stages=theirs["all"], plain_last_stage=theirs["last"])

    def scored(name: str, *command: object) -> object:
        result = cost(*command, predictions)
        print(f"  accuracy of {name}: {evaluate(predictions, os.devnull)['accuracy']:.1%}")
        return result

    plain = min(scored(f"plain, {stages}", PYTHON, PLAIN, "predict", HALVES, WORK / stages) for stages in theirs)
    for precision in ("auto", "fp32", "int8"):
        ours = scored(precision, "matcli predict -q", HALVES, f"--split test --precision {precision} -m", model, "-o")
        compare(f"predict 500, {precision}", ours, plain=plain)
    (WORK / "one.csv").write_text(f"path,label,split\n{PHOTO},wood,test\n" + "".join(f"x,{n},val\n" for n in range(9)))
    plain = cost(PYTHON, PLAIN, "predict", WORK / "one.csv", WORK / "all", predictions, runs=3)
    compare("predict one photo", cost("matcli predict", PHOTO, "-m", model, runs=5), plain=plain)


def default() -> None:
    model = WORK / "default.safetensors"
    print("train the default model on 500 photos:", cost("matcli train -q", HALVES, "-o", model))
    print("predict one photo with it:", cost("matcli predict", PHOTO, "-m", model, runs=5))


def memory() -> None:
    """A small network and small photos, so that any growth with their number stands out."""
    model, small = WORK / "small.safetensors", WORK / "small.jpg"
    cost("matcli train -q", HALVES, "--backbone mobilenetv2_100.ra_in1k --size 64 -o", model)
    Image.open(PHOTO).resize((96, 72)).save(small)
    for count in (5_000, 50_000):
        (WORK / "paths.txt").write_text(f"{small}\n" * count)
        print(f"predict {count:,} photos:", cost("matcli predict -q", WORK / "paths.txt", "-m", model))


if __name__ == "__main__":
    describe_machine()
    split(DATA / "fmd", HALVES, test=0.5)
    parts = {"start-up": start_up, "dep": dep, "default": default, "memory": memory}
    for name in sys.argv[2:] or parts:
        parts[name]()
