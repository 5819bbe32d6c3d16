"""What `audit` and `split` find in real photos, beside cleanlab, cleanvision and imagededup, and how they scale.

    python benchmarks/audit.py WORK PEER_PYTHON [trashnet] [labels] [copies] [frames] [scale]

PEER_PYTHON is the interpreter of an environment that has the three peers. WORK keeps the inputs for later runs.
"""

import csv
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.fft import dctn
from skimage.metrics import structural_similarity
from timing import DATA, PEERS, PYTHON, compare, cost, describe_machine

from matcli.io.arrays import read_arrays, write_arrays
from matcli.photo.duplicates import add_signatures
from matcli.stages.audit import audit
from matcli.stages.features import features
from matcli.stages.split import split
from matcli.stages.train import train
from matcli.tables.signatures import signature_array

WORK = Path(sys.argv[1]).resolve()
PEER_PYTHON = Path(sys.argv[2])
MATCLI = (PYTHON, "-m matcli")
SIZES = (12_500, 25_000, 50_000)


def rows_of(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


def feature_file(name):
    path = WORK / f"{name}.npz"
    if not path.exists():
        train(DATA / name, WORK / "encoder.safetensors", classifier="none")
        features(DATA / name, WORK / "encoder.safetensors", path)
    return path


def trashnet():
    audit(DATA / "trashnet", WORK / "findings.csv", only="duplicate")
    for row in rows_of(WORK / "findings.csv"):
        print("trashnet:", Path(row["path"]).name, row["label"], "=", Path(row["other"]).name, row["other_label"])


def labels():
    """Change 5% of fmd's labels, 30 times over, and count the changed ones among as many top suspects."""
    arrays, meta = read_arrays(feature_file("fmd"), "fmd")
    classes, truth = np.unique(arrays["label"], return_inverse=True)
    numbers = {Path(path).name: number for number, path in enumerate(arrays["path"])}
    count = len(truth) // 20
    files, changes, found = [], [], defaultdict(list)
    for seed in range(30):
        random = np.random.default_rng(seed)
        changed = random.permutation(len(truth))[:count]
        noisy = truth.copy()
        noisy[changed] += random.integers(1, len(classes), count)
        files.append(WORK / f"noisy{seed}.npz")
        changes.append(set(changed.tolist()))
        write_arrays(files[-1], arrays | {"label": classes[noisy % len(classes)]}, meta)
        audit(files[-1], WORK / "findings.csv", only="suspect-label")
        suspects = [numbers[Path(row["path"]).name] for row in rows_of(WORK / "findings.csv")]
        found["matcli"].append(len(changes[-1].intersection(suspects[:count])))
    cost(PEER_PYTHON, PEERS / "label_issues.py", WORK / "peer.json", *files)
    for changed, rankings in zip(changes, json.loads((WORK / "peer.json").read_text()), strict=True):
        for name, ranking in rankings.items():
            found[f"cleanlab, {name}"].append(len(changed.intersection(ranking[:count])))
    for name, counts in found.items():
        print(f"changed labels found by {name}: {np.mean(counts) / count:.1%} ± {np.std(counts) / count:.1%}")


def save_copy(source, target, kind, random):
    """Save a photo again at quality 40 to 90; also at 35% to 90% of its size; or with up to 10% off each edge."""
    photo = Image.open(source).convert("RGB")
    if kind == "cropped":
        left, top, right, bottom = random.uniform(0, 0.1, 4) * np.tile(photo.size, 2)
        photo = photo.crop((left, top, photo.width - right, photo.height - bottom))
    if kind == "resized":
        photo = photo.resize(np.rint(random.uniform(0.35, 0.9) * np.array(photo.size)).astype(int).tolist())
    photo.save(target, quality=int(random.integers(40, 91)))


def report_pairs(name, pairs, planted):
    """Print the share of each kind of copy that is paired with its original, and the pairs that were not planted."""
    pairs = {frozenset(Path(path).name for path in pair) for pair in pairs}
    shares = ", ".join(f"{kind} {len(pairs & true) / len(true):.0%}" for kind, true in planted.items())
    false = pairs.difference(*planted.values())
    print(f"{name} finds {shares}; {len(false)} of its {len(pairs)} pairs were not planted", [*map(sorted, false)][:5])


def copies():
    folder = WORK / "planted"
    shutil.copytree(DATA / "fmd", folder, dirs_exist_ok=True)
    random = np.random.default_rng(0)
    originals = random.permutation(sorted((DATA / "fmd").glob("*/*.jpg")))
    planted = defaultdict(set)
    for source, kind in zip(originals, ["re-saved", "resized", "cropped"] * 100, strict=False):
        target = folder / source.parent.name / f"{kind}-{source.name}"
        save_copy(source, target, kind, random)
        planted[kind].add(frozenset((source.name, target.name)))
    ours = cost(*MATCLI, "audit -q --only duplicate,near-duplicate", folder, "-o", WORK / "findings.csv", runs=5)
    report_pairs("matcli", [(row["path"], row["other"]) for row in rows_of(WORK / "findings.csv")], planted)
    peers = {}
    for peer in ("cleanvision", "imagededup"):
        peers[peer] = cost(PEER_PYTHON, PEERS / "duplicates.py", peer, folder, WORK / "peer.json", runs=5)
        report_pairs(peer, json.loads((WORK / "peer.json").read_text()), planted)
    compare("duplicates in 1,300 photos", ours, **peers)


def frames():
    """Count the test frames with a near-identical training frame, by two measures that `split` does not use."""
    paths = sorted((DATA / "road-surfaces/images").glob("*.jpg"))
    greys = np.array([Image.open(path).convert("L").resize((88, 72), Image.LANCZOS) for path in paths])
    spectra = dctn(greys.astype(float), axes=(1, 2))[:, :8, :8].reshape(len(paths), -1)
    hashes = spectra > np.median(spectra[:, 1:], axis=1, keepdims=True)
    differing_bits = (hashes[:, None] != hashes).sum(2)
    flat = greys.reshape(len(paths), -1).astype(float)
    ssim = np.zeros((len(paths), len(paths)))
    for first, candidates in enumerate(np.argsort(-np.corrcoef(flat), axis=1)[:, :60]):
        ssim[first, candidates] = [structural_similarity(greys[first], greys[second]) for second in candidates]
    for ignores in (True, False):
        for seed in range(5):
            split(DATA / "road-surfaces", WORK / "split.csv", ignore_near_duplicates=ignores, seed=seed)
            is_test = np.array([row["split"] == "test" for row in rows_of(WORK / "split.csv")])
            across = np.ix_(is_test, ~is_test)
            highest = np.maximum(ssim, ssim.T)[across].max(1)
            fewest = differing_bits[across].min(1)
            print(
                f"{'without the search' if ignores else 'default'}, seed {seed}: of {is_test.sum()} test frames, "
                f"{(highest >= 0.8).sum()} have SSIM of 0.8 or more (highest {highest.max():.2f}), "
                f"{(fewest <= 4).sum()} a perceptual hash within 4 bits (fewest {fewest.min()})"
            )


def many_photos():
    """Write 50,000 photos of 320 x 240, as turned parts of fmd's. Every hundredth is a crop of the one before."""
    sources = sorted((DATA / "fmd").glob("*/*.jpg"))
    paths = [WORK / f"many/{sources[n % len(sources)].parent.name}/{n:05}.jpg" for n in range(SIZES[-1])]
    random = np.random.default_rng(0)
    for number, path in enumerate([] if paths[-1].exists() else paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % 100 == 99:
            save_copy(paths[number - 1], path, "cropped", random)
            continue
        angle, scale = random.uniform(0, 2 * np.pi), random.uniform(0.4, 0.75)
        turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shift = (256, 192) + random.uniform(-1, 1, 2) * (100, 40) - turn @ (160, 120)
        photo = Image.open(sources[number % len(sources)]).convert("RGB")
        photo.transform((320, 240), Image.AFFINE, np.c_[turn, shift].ravel().tolist(), Image.BILINEAR).save(path)
    return paths


def scale():
    """Time both stages. The vectors are simulated: those of the photos' sources, with noise."""
    paths = many_photos()
    arrays, meta = read_arrays(feature_file("fmd"), "fmd")
    rows = [{"path": str(path)} for path in paths]
    add_signatures(rows)
    random = np.random.default_rng(0)
    for size in SIZES:
        chosen = paths[:size]
        (WORK / "many.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in chosen))
        print(f"split of {size:,} photos:", cost(*MATCLI, "split -q", WORK / "many.csv", "-o", WORK / "split.csv"))
        vectors = np.resize(arrays["features"], (size, arrays["features"].shape[1]))
        vectors += 0.5 * arrays["features"].std(0) * random.standard_normal(vectors.shape, np.float32)
        columns = {
            "path": [str(path) for path in chosen],
            "label": [path.parent.name for path in chosen],
            "photo_hashes": [f"{number:016x}" for number in range(size)],
            "photo_signatures": signature_array(rows[:size]),
        }
        write_arrays(WORK / "many.npz", {"features": vectors, "emphasis": arrays["emphasis"], **columns}, meta)
        spent = cost(*MATCLI, "audit -q", WORK / "many.npz", "-o", WORK / "findings.csv")
        pairs = {
            frozenset(int(Path(row[column]).stem) for column in ("path", "other"))
            for row in rows_of(WORK / "findings.csv")
            if row["finding"] == "near-duplicate"
        }
        planted = {frozenset((number - 1, number)) for number in range(99, size, 100)}
        print(
            f"audit of {size:,} rows: {spent}; {len(pairs & planted) / len(planted):.1%} of the copies found",
            flush=True,
        )


PARTS = {part.__name__: part for part in (trashnet, labels, copies, frames, scale)}
WORK.mkdir(parents=True, exist_ok=True)
describe_machine()
for name in sys.argv[3:] or PARTS:
    PARTS[name]()
