"""The thesis's Tables 3.4 and 2.2, over many splits. Usage: MATCLI_DATA=... angular_accuracy.py WORK PART ...

The parts are kth6, kth6-paper, kth6-probe and simulated. Each runs the `gtos` workflow, which keeps its files in WORK
and takes further settings from MAKEFLAGS.
"""

import subprocess
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from timing import DATA, describe_machine

from matcli.imaging.difference_files import read_difference
from matcli.simulate.surfaces import write_gtos
from matcli.stages.diffimg import diffimg
from matcli.stages.index import index
from matcli.tables.csv_tables import read_small_table

WORK = Path(sys.argv[1]).resolve()
RULES = Path(__file__).resolve().parents[1] / "pipelines/gtos.mk"
KTH_FOLDS = ["".join(pair) for pair in combinations("abcd", 2)]  # The two samples of each class that are tested on.
SIMULATED_SURFACES = 24
WIDE_OVERLAP = 0.3


def registered_pairs(photos: Path) -> Path:
    """Return the manifest of a data set's pairs with their differences, which all folds share."""
    pairs = WORK / f"{photos.name}-pairs.csv"
    if not pairs.exists():
        index(photos, WORK / "views.csv")
        diffimg(WORK / "views.csv", None, pairs, out_dir=WORK / f"{photos.name}-diffs")
    return pairs


def run_workflow(out: str, pairs: Path, models: str, ways: str, **settings: object) -> None:
    settings |= {"DATA": pairs, "OUT": WORK / out, "MODELS": models, "MULTIVIEW": ways, "MANIFOLD": ""}
    assignments = [f"{name}={value}" for name, value in settings.items()]
    command = ["make", "-s", "-f", RULES, "INDEX_FLAGS=--stored-diffs", *assignments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def run_on_kth6(out: str, models: str, ways: str, **settings: object) -> None:
    splits = {f"SPLIT_FLAGS.{fold}": f"--test-samples '*/sample_[{fold}]'" for fold in KTH_FOLDS}
    run_workflow(out, registered_pairs(DATA / "kth6"), models, ways, FOLDS=" ".join(KTH_FOLDS), **splits, **settings)


def accuracy_by_sample(out: str, run: str, photos: set[str] | None = None) -> np.ndarray:
    """Return the accuracy on each physical sample over all folds, in percent. `photos` limits it to those files."""
    outcomes = defaultdict(list)
    for table in (WORK / out).glob(f"fold*/{run}.csv"):
        for row in read_small_table(table, [], []):
            if photos is None or Path(row["path"]).name in photos:
                outcomes[row["sample"]].append(row["pred"] == row["label"])
    return 100 * np.array([np.mean(outcomes[sample]) for sample in sorted(outcomes)])


def gain(out: str, run: str, baseline: str, photos: set[str] | None = None) -> str:
    """Describe a paired difference. The folds share their photos, so its standard error is that over the samples."""
    gains = accuracy_by_sample(out, run, photos) - accuracy_by_sample(out, baseline, photos)
    return f"{gains.mean():+.1f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.1f} over {baseline}"


def report(out: str, baselines: dict[str, str | None], ways: str = "single") -> None:
    """Print each model's accuracy, with its gain over its baseline and over its own single views."""
    for model, baseline in baselines.items():
        for way in ways.split():
            run = f"{model}.{way}"
            gains = [gain(out, run, f"{baseline}.{way}")] if baseline else []
            gains += [gain(out, run, f"{model}.single")] if way != "single" else []
            print(f"{out}, {run}: {accuracy_by_sample(out, run).mean():.1f}", *gains, sep="; ", flush=True)


def report_by_overlap(out: str, model: str, baseline: str) -> None:
    """Print the second stream's gain on kth6's pairs that share much ground, little ground and none."""
    photos = defaultdict(set)
    for row in read_small_table(registered_pairs(DATA / "kth6"), [], []):
        kind = "no pair"
        if row["diff"]:
            picture, _ = read_difference(WORK / row["diff"])
            overlap = np.mean((picture != 0.5).any(axis=2))  # It is mid-grey where the views share no ground.
            kind = "wide overlap" if overlap >= WIDE_OVERLAP else "narrow overlap"
        photos[kind].add(Path(row["path"]).name)
    for kind, names in sorted(photos.items()):
        print(
            f"{out}, {model}, {kind}, {len(names)} photos:", gain(out, f"{model}.single", f"{baseline}.single", names)
        )


def kth6() -> None:
    """The default fine-tuning of MobileNetV2. A larger input would add nothing to photos of 200 px."""
    ways = "single voting pooling"
    fusions = dict.fromkeys(["dain-final", "dain-intermediate", "dain-offset"], "cnn")
    run_on_kth6("kth6", "cnn dep dain tean", ways, SIZE=160, VIEWS=3)
    report("kth6", {"cnn": None, "dep": "cnn", "dain": "cnn", "tean": "dep"}, ways)
    report_by_overlap("kth6", "dain", "cnn")
    run_on_kth6("kth6", " ".join(fusions), "single", SIZE=160, VIEWS=3)
    report("kth6", fusions)


def kth6_paper() -> None:
    """The thesis's own training, which needs a GPU."""
    run_on_kth6("kth6-paper", "cnn dain", "single voting", SIZE=160, VIEWS=3, TRAIN_FLAGS="--recipe paper")
    report("kth6-paper", {"cnn": None, "dain": "cnn"}, "single voting")


def simulated() -> None:
    if not (WORK / "surfaces").exists():
        write_gtos(WORK / "surfaces", seed=1, surfaces=SIMULATED_SURFACES, lights=1)
    models = {"cnn": None, "dep": "cnn", "dain": "cnn", "tean": "dain"}
    models |= dict.fromkeys(["dain-final", "dain-intermediate", "dain-max", "dain-offset"], "dain")
    pairs = registered_pairs(WORK / "surfaces")
    run_workflow("simulated", pairs, " ".join(models), "single voting", FOLDS="1 2 3 4 5", SIZE=128)
    report("simulated", models, "single voting")


describe_machine()
WORK.mkdir(parents=True, exist_ok=True)
for part in sys.argv[2:]:
    {"kth6": kth6, "kth6-paper": kth6_paper, "simulated": simulated}[part]()
