"""`embed-manifold` against openTSNE, on ResNet-18 features of crops of kth6. Usage: MATCLI_DATA=... manifold.py WORK"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from openTSNE import TSNE
from scipy.spatial import cKDTree
from sklearn.decomposition import PCA
from timing import DATA, cost, describe_machine

from matcli.io.models import read_model
from matcli.io.photos import read_photo
from matcli.manifold.model import load_manifold
from matcli.threads import thread_count

WORK, FITTED, NEW, CROP = Path(sys.argv[1]), 60_000, 10_000, 64


def crop_features() -> tuple[np.ndarray, np.ndarray]:
    import timm
    import torch

    net = (
        timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
        .eval()
        .to(memory_format=torch.channels_last)
    )
    random, vectors, labels = np.random.default_rng(0), [], []
    for path in sorted((DATA / "kth6").rglob("*.jpg")):
        photo = read_photo(path)
        crops = np.stack([photo[y : y + CROP, x : x + CROP] for y, x in random.integers(200 - CROP, size=(28, 2))])
        with torch.inference_mode(), torch.autocast("cpu"):
            vectors.append(net(torch.from_numpy(crops).permute(0, 3, 1, 2) / 58 - 2).float().numpy())
        labels += [path.parts[-3]] * len(crops)
    order = random.permutation(len(labels))[: FITTED + NEW]
    return PCA(128, random_state=0).fit_transform(np.concatenate(vectors)[order]), np.array(labels)[order]


def neighbour_accuracy(fitted: np.ndarray, new: np.ndarray | None = None) -> str:
    classes = np.unique(labels, return_inverse=True)[1]
    nearest = cKDTree(fitted).query(fitted, 11)[1][:, 1:] if new is None else cKDTree(fitted).query(new, 10)[1]
    votes = np.eye(classes.max() + 1)[classes[nearest]].sum(1).argmax(1)
    return f"{np.mean(votes == (classes[:FITTED] if new is None else classes[FITTED:][: len(new)])):.2%}"


def timed(function, argument):
    started = time.perf_counter()
    return function(argument), time.perf_counter() - started


describe_machine()
WORK.mkdir(parents=True, exist_ok=True)
if not (WORK / "all.npz").exists():
    np.savez(WORK / "all.npz", *crop_features())
vectors, labels = np.load(WORK / "all.npz").values()
np.savez(WORK / "fitted.npz", features=vectors[:FITTED], label=labels[:FITTED])
ours = cost("matcli embed-manifold -q", WORK / "fitted.npz", "--save", WORK / "m.safetensors", "-o", WORK / "m.csv")
with (WORK / "m.csv").open() as table:
    positions = np.array([[row["x"], row["y"]] for row in csv.DictReader(table)], float)
print(f"matcli, whole process: {ours}; 10-NN accuracy {neighbour_accuracy(positions)}")
manifold = load_manifold(read_model(WORK / "m.safetensors", ""))
embedding, fitting = timed(TSNE(perplexity=30, n_jobs=thread_count(), random_state=0).fit, vectors[:FITTED, :50])
print(f"openTSNE, fit alone: {fitting:.1f} s ({fitting / ours.seconds:.2f}x); accuracy {neighbour_accuracy(embedding)}")
for count in (NEW, NEW // 10):
    new = vectors[FITTED:][:count]
    theirs, transforming = timed(embedding.transform, new[:, :50])
    placed, alone = timed(lambda rows: manifold.positions(manifold.projection(rows)), new)
    print(f"placing {count:,}: transform {transforming:.2f} s, accuracy {neighbour_accuracy(embedding, theirs)}")
    print(f"  matcli {alone:.3f} s ({transforming / alone:.0f}x), accuracy {neighbour_accuracy(positions, placed)}")
    print(f"  with nearest classes and novelty {transforming / timed(manifold.place, new)[1]:.0f}x")
