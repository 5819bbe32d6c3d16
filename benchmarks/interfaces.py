"""One job through commands, a pipe, Make and Python, small and large. Usage: MATCLI_DATA=... interfaces.py"""

import os
import tempfile
from pathlib import Path

from timing import PYTHON, cost, describe_machine

from matcli.simulate.surfaces import write_photos
from matcli.stages.example import PIPELINES

COMMANDS = """matcli split data --test 0.5 -o s.csv; matcli train -q s.csv --arch mlbp --classifier linear -o m.st
matcli predict -m m.st s.csv --split test -o p.csv; matcli evaluate -q p.csv"""
PIPE = """matcli split data --test 0.5 | matcli train -q - --arch mlbp --classifier linear |
matcli predict -m - <(matcli split data --test 0.5) --split test | matcli evaluate -q -"""
CALLS = """from matcli.stages import evaluate, predict, split, train
split.split("data", "s.csv", test=0.5); train.train("s.csv", "m.st", arch="mlbp", classifier="linear")
predict.predict("s.csv", "m.st", "p.csv", split="test"); evaluate.evaluate("p.csv")"""
MAKE = ("make -s -f", PIPELINES / "s3c.mk", "DATA=data METHODS=mlbp SPLITS=0 CLASSIFIERS=linear")

describe_machine()
for surfaces in (20, 300):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_photos(Path("data"), 2, surfaces)
        for name, script in {"commands": COMMANDS, "pipe": PIPE, "python": CALLS}.items():
            Path(name).write_text(script)
            print(6 * surfaces, "photos,", name, cost(PYTHON if name == "python" else "bash -e", Path(name)))
        print(6 * surfaces, "photos, Make", cost(*MAKE), "; with nothing to do", cost(*MAKE), flush=True)
