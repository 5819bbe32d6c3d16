"""The thesis's Tables 3.4 and 2.2, over many splits. Usage: MATCLI_DATA=... angular_accuracy.py WORK PART ...

The parts are kth6, kth6-pooling, kth6-probe, kth6-paper, simulated and simulated-probe. A part that ends in -probe
needs the one without that ending to have run. The networks are trained by the `gtos` workflow, which keeps its files
in WORK and takes further settings from MAKEFLAGS.
"""

import json
import subprocess
import sys
from collections import defaultdict
from itertools import combinations, product
from pathlib import Path

import numpy as np
from timing import DATA, describe_machine

from matcli.imaging.difference_files import describe_difference
from matcli.simulate.surfaces import write_gtos
from matcli.stages.diffimg import diffimg
from matcli.stages.features import features
from matcli.stages.index import index
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train
from matcli.tables.csv_tables import read_small_table

WORK = Path(sys.argv[1]).resolve()
RULES = Path(__file__).resolve().parents[1] / "pipelines/gtos.mk"
KTH_FOLDS = ["".join(pair) for pair in combinations("abcd", 2)]  # The two samples of each class that are tested on.
SIMULATED_SURFACES = 20
WIDE_OVERLAP = 0.3
NETWORKS = {"SIZE": 128, "VIEWS": 3, "TRAIN_FLAGS": "--precision fp32"}


def simulated_surfaces() -> Path:
    if not (WORK / "surfaces").exists():
        write_gtos(WORK / "surfaces", seed=1, surfaces=SIMULATED_SURFACES)
    return WORK / "surfaces"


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


def colour_features(both: Path) -> Path:
    """Return a feature file with only the colour stream's part of another, as the encoder alone would write it."""
    with np.load(both) as file:
        arrays = {name: file[name] for name in file if name != "colour_only"}
    meta = json.loads(str(arrays["meta"]))
    width = meta.pop("colour_features")
    arrays |= {"features": arrays["features"][:, :width], "emphasis": arrays["emphasis"][:width]}
    np.savez(WORK / "probe.npz", **arrays | {"meta": json.dumps(meta)})
    return WORK / "probe.npz"


def run_probes(out: str, photos: Path, folds: dict) -> None:
    """Score the default frozen encoder with and without differences. `folds` has the options of `split` for each."""
    encoder, classifier, rows = (WORK / name for name in ("encoder.safetensors", "classifier.safetensors", "split.npz"))
    both = WORK / f"{out}-probe-diff.npz"
    if not both.exists():  # Each pair is encoded only once.
        train(registered_pairs(photos), encoder, stream="diff", classifier="none")
        features(registered_pairs(photos), encoder, both)
    for fold, (model, file) in product(folds, {"probe": colour_features(both), "probe-diff": both}.items()):
        split(file, rows, **folds[fold])
        train(rows, classifier)
        for way, multiview in {"single": None, "voting": "voting"}.items():
            predict(rows, classifier, WORK / out / f"fold{fold}/{model}.{way}.csv", split="test", multiview=multiview)


def photo_name(row: dict[str, str]) -> str:
    """Return a name that is the same in every table. File names alone recur from class to class."""
    return f"{row['sample']}/{Path(row['path']).name}"


def accuracy_by_sample(out: str, run: str, photos: set[str] | None = None) -> np.ndarray:
    """Return the accuracy on each physical sample over all folds, in percent. `photos` limits it to those files."""
    outcomes = defaultdict(list)
    for table in (WORK / out).glob(f"fold*/{run}.csv"):
        for row in read_small_table(table, [], []):
            if photos is None or photo_name(row) in photos:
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
            overlap = describe_difference(WORK / row["diff"])["fit"]["overlap"]
            kind = "wide overlap" if overlap >= WIDE_OVERLAP else "narrow overlap"
        photos[kind].add(photo_name(row))
    for kind, names in sorted(photos.items()):
        print(
            f"{out}, {model}, {kind}, {len(names)} photos:", gain(out, f"{model}.single", f"{baseline}.single", names)
        )


def kth6() -> None:
    """The default fine-tuning of MobileNetV2."""
    run_on_kth6("kth6", "cnn dain dep tean", "single voting", **NETWORKS)
    report("kth6", {"cnn": None, "dep": "cnn", "dain": "cnn", "tean": "dep"}, "single voting")
    report_by_overlap("kth6", "dain", "cnn")


def kth6_pooling() -> None:
    run_on_kth6("kth6", "dain tean", "single pooling", **NETWORKS)
    report("kth6", {"dain": None, "tean": None}, "pooling")


def kth6_paper() -> None:
    """The thesis's own training, which needs a GPU."""
    run_on_kth6("kth6-paper", "cnn dain", "single voting", **NETWORKS | {"TRAIN_FLAGS": "--recipe paper"})
    report("kth6-paper", {"cnn": None, "dain": "cnn"}, "single voting")


def kth6_probe() -> None:
    run_probes("kth6", DATA / "kth6", {fold: {"test_samples": f"*/sample_[{fold}]"} for fold in KTH_FOLDS})
    report("kth6", {"probe": "cnn", "probe-diff": "probe"}, "single voting")
    report_by_overlap("kth6", "probe-diff", "probe")


def simulated() -> None:
    models = {"cnn": None, "dain": "cnn"}
    models |= dict.fromkeys(["tean", "dain-final", "dain-intermediate", "dain-max", "dain-offset"], "dain")
    splits = {f"SPLIT_FLAGS.{fold}": f"--folds 2 --fold {fold}" for fold in (1, 2)}
    pairs = registered_pairs(simulated_surfaces())
    run_workflow("simulated", pairs, " ".join(models), "single", FOLDS="1 2", **splits, **NETWORKS)
    report("simulated", models)


def simulated_probe() -> None:
    run_probes("simulated", simulated_surfaces(), {fold: {"folds": 2, "fold": fold} for fold in (1, 2)})
    report("simulated", {"probe": "cnn", "probe-diff": "dain"})


describe_machine()
WORK.mkdir(parents=True, exist_ok=True)
for part in sys.argv[2:]:
    globals()[part.replace("-", "_")]()
