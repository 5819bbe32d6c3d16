"""Patch codes over many splits. Usage: MATCLI_DATA=... coding_splits.py WORK fmd|kth6 [ROW ...]

Each code has one dictionary, learned without labels from photos that are never scored, so a photo is encoded only once.
Features are kept in WORK.
"""

import sys
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
from peers import plain_s3c
from sklearn.svm import SVC
from timing import DATA, describe_machine

from matcli.classifiers.choice import fit_classifier
from matcli.classifiers.standardisation import Standardised
from matcli.coding import dictionaries
from matcli.coding.patches import Patches
from matcli.coding.spike_slab import SpikeSlab
from matcli.stages.features import features
from matcli.stages.split import split
from matcli.stages.train import train
from matcli.tables.csv_tables import read_small_table

WORK, DATA_SET, CHOSEN = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
USUAL_CONTRAST = 0.08
TUNING_SEED = 100  # The settings of fv-s3c were chosen on the training half of this split of FMD.
normalised_cut = Patches.cut


def unnormalised_cut(self, centres):
    """Cut grey patches that keep their contrast, by multiplying each with what it was divided by."""
    self.with_levels = True
    values = normalised_cut(self, centres)
    return values[:, :-2] * np.exp(values[:, -1:] / 2) / np.float32(USUAL_CONTRAST)


def reference_coder(weights, matmul_dtype):
    model = SpikeSlab(*map(weights.get, SpikeSlab._fields))
    return lambda patches: plain_s3c.infer(model, patches)


# Each row's options of `train`. A row whose name starts with `free` leaves the slabs' means free, as the paper does.
ROWS = {
    "free": {"arch": "s3c"},
    "free-contrast": {"arch": "s3c"},
    "free-19-steps": {"arch": "s3c"},
    "free-mean": {"arch": "s3c", "pooling": "mean"},
    "free-stride-3": {"arch": "s3c", "stride": 3},
    "free-longer": {"arch": "s3c", "patches": 862_000},
    "free-signed": {"arch": "s3c", "signed": True},
    "free-ms4c": {"arch": "ms4c"},
    **{arch: {"arch": arch} for arch in ("s3c", "s4c", "ms4c", "fv-s3c", "kmeans", "lqp", "texton")},
}


@contextmanager
def changed_method(row: str):
    """Make the changes to the method that a row needs and that no option makes."""
    method = dictionaries.SPIKE_AND_SLAB if row.startswith("free") else dictionaries.POSITIVE_SPIKE_AND_SLAB
    if row == "free-19-steps":
        method = method._replace(coder=reference_coder)
    cut = unnormalised_cut if row == "free-contrast" else normalised_cut
    with patch.object(dictionaries, "POSITIVE_SPIKE_AND_SLAB", method), patch.object(Patches, "cut", cut):
        yield


def encoded(row: str, for_dictionary: list[Path], photos: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return the photos' features, and the emphasis of each feature."""
    model, file = (WORK / f"{DATA_SET}-{row}.{suffix}" for suffix in ("safetensors", "npz"))
    if not file.exists():
        with changed_method(row):
            train(for_dictionary, model, classifier="none", **ROWS[row])
            features(photos, model, file)
    with np.load(file) as arrays:
        return arrays["features"], arrays["emphasis"]


def predictions(kind, vectors, emphasis, labels, folds, is_test) -> np.ndarray:
    """Fit a classifier to the other rows, and return its classes for the test rows."""
    known, new = vectors[~is_test], vectors[is_test]
    if kind == "svm":
        rows = Standardised(known, emphasis)
        known, new = ((part - rows.mean) * rows.scale for part in (known, new))
        return SVC(C=10, kernel="precomputed").fit(known @ known.T, labels[~is_test]).predict(new @ known.T)
    classifier, _ = fit_classifier(kind, known, labels[~is_test], folds[~is_test], emphasis)
    return np.array([classifier.logits(vector).argmax() for vector in new])


def results(rows, for_dictionary, photos, folds, tests):
    """Yield a title for each code and classifier, with splits x photos: 1 if right, 0 if wrong, NaN if not tested."""
    labels = np.unique([path.relative_to(DATA).parts[1] for path in photos], return_inverse=True)[1]
    for row in CHOSEN or rows:
        vectors, emphasis = encoded(row, for_dictionary, photos)
        for kind in ["linear", "svm"] + ["exp-chi2"] * bool(vectors.min() >= 0):
            right = np.full((len(tests), len(photos)), np.nan)
            for scores, is_test in zip(right, tests, strict=True):
                scores[is_test] = predictions(kind, vectors, emphasis, labels, folds, is_test) == labels[is_test]
            yield f"{row}, {kind}", 100 * right


def fmd() -> None:
    """Ten random splits into halves. Every twentieth photo is for the dictionary, and is never tested on."""
    photos = sorted((DATA / "fmd").rglob("*.jpg"))
    numbers = np.arange(len(photos))
    candidates = numbers[numbers % 20 > 0].reshape(10, -1)  # A row for each class.
    tests = [np.isin(numbers, np.random.default_rng(seed).permuted(candidates, axis=1)[:, :50]) for seed in range(10)]
    split(DATA / "fmd", WORK / "tuning.csv", test=0.5, seed=TUNING_SEED)
    sides = {Path(row["path"]).name: row["split"] for row in read_small_table(WORK / "tuning.csv", [], [])}
    is_untuned = np.array([sides[path.name] == "test" for path in photos])
    for title, right in results(
        ["free", "free-mean", "s3c", "s4c", "ms4c", "fv-s3c", "lqp"], photos[::20], photos, numbers % 5, tests
    ):
        accuracies = np.nanmean(right, axis=1)
        untuned = np.nanmean(right[:, is_untuned])
        print(f"{title}: {accuracies.mean():.1f} ± {accuracies.std(ddof=1):.1f}; outside the tuning half {untuned:.1f}")


def kth6() -> None:
    """All six choices of two samples to train on, for every fifth photo. The next photos are for the dictionary."""
    everything = sorted((DATA / "kth6").rglob("*.jpg"))
    photos = everything[::5]
    letters = np.unique([path.parent.name for path in photos], return_inverse=True)[1]
    samples = np.unique([str(path.parent) for path in photos], return_inverse=True)[1]
    tests = [np.isin(letters, pair) for pair in combinations(range(4), 2)]
    first = None
    for title, right in results(ROWS, everything[1::5], photos, letters, tests):
        # The splits share their photos, so the uncertainty is that of a mean over the physical samples.
        by_sample = np.array([np.nanmean(right[:, samples == sample]) for sample in np.unique(samples)])
        first = by_sample if first is None else first
        gains = by_sample - first
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        print(f"{title}: {by_sample.mean():.1f}; against the first line {gains.mean():+.1f} ± {error:.1f}", flush=True)


describe_machine()
WORK.mkdir(parents=True, exist_ok=True)
{"fmd": fmd, "kth6": kth6}[DATA_SET]()
