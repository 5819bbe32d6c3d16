"""Accuracy of the default photo model: by names alone, trained, extended, on unknown photos and on collages.

Its prompts and settings were chosen on every third photo of FMD, every fifth of kth6 and every eighth of trashnet.
Those may be trained on here, but only the part `all_photos` scores them.

Usage: MATCLI_DATA=... python benchmarks/default_model.py WORK [PART ...]
The parts are names, trained, uneven, all_photos, added, unknown, dense and int8.
"""

import csv
import logging
import os
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from collages import collages
from sklearn.metrics import roc_auc_score
from timing import DATA, describe_machine

import matcli
from matcli.stages.evaluate import evaluate
from matcli.stages.features import features
from matcli.stages.predict import predict
from matcli.stages.train import train

WORK = Path(sys.argv[1]).resolve()
ENCODER, MODEL, ROWS, PREDICTIONS = (WORK / name for name in ("encoder", "model", "rows.npz", "predictions.csv"))
NAMES_ENCODER = WORK / "names"
TUNED_ON_EVERY = {"fmd": 3, "kth6": 5, "trashnet": 8}
USED_EVERY = {"fmd": 1, "kth6": 1, "trashnet": 3}
DRAWS = 10


class DataSet:
    """A data set's features, which are computed once."""

    def __init__(self, name):
        paths = sorted(map(str, (DATA / name).rglob("*.jpg")))
        self.is_scored = (np.arange(len(paths)) % TUNED_ON_EVERY[name] > 0)[:: USED_EVERY[name]]
        self.paths = np.array(paths[:: USED_EVERY[name]])
        folders = [Path(path).relative_to(DATA / name).parts[:-1] for path in self.paths]
        self.labels = np.array([parts[0] for parts in folders])
        self.samples = np.array(["/".join(parts) if len(parts) > 1 else "" for parts in folders])
        self.classes = np.unique(self.labels)
        self.name = name

    def write(self, rows, labels=None, encoder=ENCODER):
        """A feature file of these rows."""
        file = WORK / f"{self.name}-{encoder.name}.npz"
        if not file.exists():
            features(self.paths.tolist(), encoder, file)
        arrays = dict(np.load(file))
        arrays |= {key: arrays[key][rows] for key in ("features", "path", "photo_hashes")}
        np.savez(ROWS, **arrays, label=(self.labels if labels is None else labels)[rows], sample=self.samples[rows])
        return ROWS

    def answers(self, rows, labels=None, **model):
        """The rows that `predict` writes, by default with the latest model."""
        file = self.write(rows, labels, NAMES_ENCODER if "classes" in model else ENCODER)
        predict(file, output=PREDICTIONS, ignore_labels=True, **model or {"model": MODEL})
        with PREDICTIONS.open() as stream:
            return list(csv.DictReader(stream))

    def accuracy(self, trained, labels=None, **model):
        rows = np.setdiff1d(np.flatnonzero(self.is_scored), trained)
        return 100 * np.mean([row["pred"] == row["label"] for row in self.answers(rows, labels, **model)])

    def shots(self, count, seed):
        random = np.random.default_rng(seed)
        return np.concatenate([random.permutation(np.flatnonzero(self.labels == one))[:count] for one in self.classes])


def summary(values):
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}"


def names():
    for name, data in SETS.items():
        rows = data.answers(np.flatnonzero(data.is_scored), classes=data.classes.tolist())
        right = np.mean([row["pred"] == row["label"] for row in rows])
        novel = np.mean([row["novel"] == "yes" for row in rows])
        print(f"{name}, names alone: {right:.1%} of {len(rows)} photos; {novel:.1%} are called novel")
    rows = SETS["fmd"].answers(np.flatnonzero(SETS["fmd"].is_scored), classes=None)
    hits = [row["pred"] == row["label"].replace("stone", "rock") for row in rows]
    print(f"fmd, the built-in list: {np.mean(hits):.1%} get the very name of their class")


def trained():
    kth6 = SETS["kth6"]
    letters = np.array([sample[-1] for sample in kth6.samples])
    protocols = {
        ("fmd", "half"): [SETS["fmd"].shots(50, seed) for seed in range(5)],
        ("kth6", "two samples"): [np.flatnonzero(np.isin(letters, pair)) for pair in combinations("abcd", 2)],
        ("trashnet", "3 a class"): [SETS["trashnet"].shots(3, seed) for seed in range(DRAWS)],
        ("fmd", "3 a class"): [SETS["fmd"].shots(3, seed) for seed in range(DRAWS)],
    }
    protocols |= {(name, "1 a class"): [data.shots(1, seed) for seed in range(DRAWS)] for name, data in SETS.items()}
    for (name, title), splits in protocols.items():
        data = SETS[name]
        numbers = np.searchsorted(data.classes, data.labels)
        half = len(data.classes) // 2
        results, gaps = {}, []
        for seed, rows in enumerate(splits):
            shuffled = np.random.default_rng(seed).permutation(data.classes)
            half_wrong = np.concatenate([shuffled[:half], np.roll(shuffled[half:], 1)])[np.argsort(shuffled)]
            for kind, labels in {
                "names": data.labels,
                "--no-names": data.labels,
                "numbers": numbers.astype(str),
                "codes": np.array(["Cr", "Ps", "Sc", "In", "Pa", "Rs", "Ab", "Xy", "Lm", "Qq"])[numbers],
                "shuffled": shuffled[numbers],
                "half wrong": half_wrong[numbers],
            }.items():
                train(data.write(rows, labels), MODEL, no_names=kind == "--no-names")
                results.setdefault(kind, []).append(data.accuracy(rows, labels))
                if kind == "names":
                    gaps.append(100 * evaluate(PREDICTIONS, os.devnull)["calibration_error"])
        figures = "; ".join(f"{kind} {summary(values)}" for kind, values in results.items())
        print(f"{name}, {title}: {figures}; calibration error {np.mean(gaps):.1f}")


def uneven():
    """Classes of one photo beside larger ones, and the smallest job of all: two classes of one photo."""
    for counts in ((1, 1), (20, 1), (20, 20, 20, 20, 20, 1)):
        for name, data in SETS.items():
            results = {"names": [], "--no-names": []}
            for seed in range(DRAWS):
                random = np.random.default_rng(seed)
                classes = random.permutation(data.classes)[: len(counts)]
                members = [random.permutation(np.flatnonzero(data.labels == one)) for one in classes]
                rows = np.concatenate([numbers[:count] for numbers, count in zip(members, counts, strict=True)])
                tested = np.setdiff1d(np.flatnonzero(data.is_scored & np.isin(data.labels, classes)), rows)
                is_last = data.labels[tested] == classes[-1]
                for kind, figures in results.items():
                    train(data.write(rows), MODEL, no_names=kind == "--no-names")
                    is_right = np.array([row["pred"] == row["label"] for row in data.answers(tested)])
                    figures.append((is_right[~is_last].mean(), is_right[is_last].mean()))
            shown = (f"{kind} {(100 * np.mean(figures, axis=0)).round(1)}" for kind, figures in results.items())
            print(f"{name}, {counts} photos, accuracy on the other classes and on the last:", "; ".join(shown))


def all_photos():
    """FMD's usual protocols, which also score the photos that the settings were chosen on."""
    data = SETS["fmd"]
    data.is_scored, held_back = np.ones_like(data.is_scored), data.is_scored
    halves = []
    for seed in range(5):
        train(data.write(rows := data.shots(50, seed)), MODEL)
        halves.append(data.accuracy(rows))
    print(f"all of fmd: names alone {data.accuracy([], classes=data.classes.tolist()):.1f}; half {summary(halves)}")
    data.is_scored = held_back


def added():
    data = SETS["fmd"]
    results = {"photos of the other five": [], "their names": []}
    for seed in range(5):
        rows = data.shots(50, seed)
        first = np.random.default_rng(seed).permutation(data.classes)[:5]
        is_first = np.isin(data.labels[rows], first)
        train(data.write(rows[is_first]), WORK / "first", model=ENCODER)
        train(data.write(rows[~is_first]), MODEL, model=WORK / "first", add=True)
        results["photos of the other five"].append(data.accuracy(rows))
        train([], MODEL, model=WORK / "first", add=True, classes=np.setdiff1d(data.classes, first).tolist())
        results["their names"].append(data.accuracy(rows))
    for kind, values in results.items():
        print(f"fmd, five classes and then --add with {kind}: {summary(values)}")


def unknown():
    data = SETS["fmd"]
    results = {"trained": [], "trained, --no-names": [], "names alone": []}
    for seed in range(DRAWS):
        known = np.random.default_rng(seed).permutation(data.classes)[:5]
        half = data.shots(50, seed)
        tested = np.setdiff1d(np.flatnonzero(data.is_scored), half)
        is_unknown = ~np.isin(data.labels[tested], known)
        for kind, figures in results.items():
            model = {"classes": known.tolist()} if kind == "names alone" else {"model": MODEL}
            train(data.write(half[np.isin(data.labels[half], known)]), MODEL, no_names="--no-names" in kind)
            novelty = np.array([float(row["novelty"]) for row in data.answers(tested, **model)])
            at_five = np.mean(novelty[is_unknown] > np.quantile(novelty[~is_unknown], 0.95))
            flagged, alarms = np.mean(novelty[is_unknown] > 0.5), np.mean(novelty[~is_unknown] > 0.5)
            figures.append((roc_auc_score(is_unknown, novelty), at_five, flagged, alarms))
    for kind, figures in results.items():
        auroc, at_five, flagged, alarms = np.mean(figures, axis=0)
        print(f"five known, {kind}: AUROC {auroc:.3f}, {at_five:.1%} at 5%; novel: {flagged:.1%}, {alarms:.1%} falsely")


def dense():
    data = SETS["fmd"]
    half = data.shots(50, 0)
    unseen = np.setdiff1d(np.flatnonzero(data.is_scored), half)
    examples = list(collages(data.paths[unseen], data.labels[unseen], count=100, seed=1))
    train(data.write(half), MODEL, model=ENCODER)
    (WORK / "half.csv").write_text("path,label\n" + "".join(f"{data.paths[n]},{data.labels[n]}\n" for n in half))
    train(WORK / "half.csv", WORK / "small", backbone="convnext_tiny.fb_in22k")
    for file, quick in (("model", False), ("model", True), ("names", False), ("small", True)):
        model = matcli.load(WORK / file)
        names = np.array(model.classes)
        shares = [np.mean(names[model.segment(picture, quick=quick)] == truth) for picture, truth, _ in examples]
        print(f"collages, {file}{', quick' if quick else ''}: {np.mean(shares):.1%} of pixels", flush=True)


def int8():
    data = SETS["fmd"]
    half = data.shots(50, 0)
    unseen = np.setdiff1d(np.flatnonzero(data.is_scored), half)
    train(data.write(half), MODEL, model=ENCODER)
    rounded = np.array([row["pred"] for row in data.answers(unseen)])
    exact = data.classes[matcli.load(MODEL, precision="fp32").predict(data.paths[unseen].tolist()).argmax(1)]
    accuracies = [np.mean(answers == data.labels[unseen]) for answers in (rounded, exact)]
    print("int8 {:.1%}, fp32 {:.1%};".format(*accuracies), f"{np.sum(rounded != exact)} of {len(unseen)} differ")


if __name__ == "__main__":
    describe_machine()
    logging.getLogger("matcli").setLevel(logging.ERROR)
    train(DATA / "fmd", ENCODER, classifier="none")
    train([], NAMES_ENCODER, classes=sorted(folder.name for folder in (DATA / "fmd").iterdir() if folder.is_dir()))
    SETS = {name: DataSet(name) for name in TUNED_ON_EVERY}
    parts = {part.__name__: part for part in (names, trained, uneven, all_photos, added, unknown, dense, int8)}
    for name in sys.argv[2:] or parts:
        parts[name]()
