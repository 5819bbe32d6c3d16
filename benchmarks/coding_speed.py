"""Spike-and-slab encoding against plain torch with the reference's schedule. Usage: MATCLI_DATA=... coding_speed.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from peers import plain_s3c
from PIL import Image
from timing import DATA, cost, describe_machine

from matcli.allocator import reuse_freed_memory
from matcli.classifiers.linear import fit_linear
from matcli.coding.blocks import map_blocks
from matcli.coding.branches import SHARP
from matcli.coding.patches import Patches
from matcli.coding.spike_slab import Inference, SpikeSlab
from matcli.io.models import read_model
from matcli.io.photos import read_photo
from matcli.stages.evaluate import evaluate
from matcli.threads import single_threaded_libraries
from matcli.training.hardware import cpu_has_bf16

PHOTOS = sorted((DATA / "fmd").rglob("*.jpg"))


def whitened(path: Path, stride: int) -> torch.Tensor:
    """Return a photo's patches x features, whitened as the trained model does it."""
    patches = Patches(read_photo(path) / np.float32(255), 12, False, [SHARP])
    return (torch.from_numpy(patches.cut(patches.grid(stride))) - weights["mean"]) @ weights["whitening"]


def run(title: str, photos: list[torch.Tensor], encode) -> float:
    """Print the speed, the bound and the cross-validated accuracy of `encode`, and return its patches a second."""
    encode(photos[0])
    seconds = 0.0
    bounds = []
    vectors = []
    for patches in photos:
        started = time.perf_counter()
        h, mean = (torch.cat(parts) for parts in zip(*encode(patches), strict=True))
        seconds += time.perf_counter() - started
        bounds.append(model.bound(patches[::8], h[::8], mean[::8]).mean())
        vectors.append((h.sqrt().mean(0) / weights["floor"]).log1p().numpy())
    numbers = np.arange(len(photos))
    accuracy = fit_linear(np.array(vectors), numbers * 10 // len(photos), numbers % 10)[1].accuracy
    rate = sum(map(len, photos)) / seconds
    print(f"{title}: {rate:,.0f} patches a second, bound {np.mean(bounds):.1f}, accuracy {accuracy:.1%}", flush=True)
    return rate


describe_machine()
with tempfile.TemporaryDirectory() as name:
    split, file, table = (Path(name, part) for part in ("split.csv", "s3c.safetensors", "predictions.csv"))
    cost("matcli split --test 0.5", DATA / "fmd", "-o", split)
    print("train on 500 photos:", cost("matcli train -q --arch s3c", split, "-o", file))
    print("predict the other 500:", cost("matcli predict -q --split test -m", file, split, "-o", table))
    print(f"accuracy {evaluate(table, Path(name, 'metrics.json'))['accuracy']:.1%}")
    Image.open(PHOTOS[0]).resize((8000, 6000)).save(large := Path(name, "large.jpg"))
    for title, photo in (("0.2", PHOTOS[0]), ("48", large)):
        print(f"one photo of {title} megapixels:", cost("matcli predict -q -m", file, photo))
    weights = {key: torch.tensor(array) for key, array in read_model(file, "").tensors("encoder.grey").items()}
model = SpikeSlab(*map(weights.get, SpikeSlab._fields))
photos = [whitened(path, 20) for path in PHOTOS]
reuse_freed_memory()
plain = run("plain float32", photos, lambda patches: [plain_s3c.infer(model, part) for part in patches.split(256)])
for products in [torch.bfloat16] * cpu_has_bf16() + [torch.float32]:
    infer = Inference(model, products)
    with single_threaded_libraries():
        rate = run(str(products), photos, lambda patches, infer=infer: list(map_blocks(infer, patches)))
    exact = Inference(SpikeSlab(*(part.double() for part in model)), torch.float64)
    pairs = [(infer(one)[0].mean(0), exact(one.double())[0].mean(0)) for one in (whitened(p, 6) for p in PHOTOS[::200])]
    print(
        f"  {rate / plain:.1f}x; pooled codes within {max((a - b).norm() / b.norm() for a, b in pairs):.2%} of float64"
    )
