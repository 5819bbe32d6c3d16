"""Have a released matcli write a small file of every stored kind, and record the results that they give.

Usage, from the project's root: python -m tests.released.write CHECKOUT_OF_THE_RELEASE

The inputs are simulated. So that the models compress well, the backbone has random weights of three levels, and the
large trained weights of scene models are coarsened before their results are recorded.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import timm
import torch
from safetensors.torch import save_file

from tests.scenes import UTM, imd, polygons, texture, write
from tests.support import CLASSES, TINY_BACKBONE, simulated_photo

HERE = Path(__file__).parent
COMPRESSED_FROM_BYTES = 100_000
NETWORK = f"--backbone {TINY_BACKBONE} --weights weights.safetensors --size 64 --precision fp32"
STACK = "inputs/view0.tif inputs/view1.tif"
HISTOGRAMS = "--superpixels out/segments.tif --anghist out/hist.npz"
SCENE = f"{STACK} --labels out/labels.tif --backbone {TINY_BACKBONE} --weights weights.safetensors --precision fp32"

# Each file, and the command that writes it.
FIRST_RELEASE = {
    "probe.safetensors": f"train inputs/photos.csv {NETWORK}",
    "probe.csv": "predict -m out/probe.safetensors inputs/photos.csv --split test",
    "features.npz": "features -m out/probe.safetensors inputs/photos.csv",
    "deepten.safetensors": f"train inputs/photos.csv --arch deepten --epochs 0 {NETWORK}",
    "deepten.csv": "predict -m out/deepten.safetensors inputs/photos.csv --split test",
    "segments.tif": f"superpixel {STACK}",
    "hist.npz": f"anghist {STACK} --superpixels out/segments.tif --range 0 2000",
    "reflectance.tif": "radiance-calib inputs/view0.tif --metadata inputs/metadata.IMD",
}
SECOND_RELEASE = FIRST_RELEASE | {
    "pairs.csv": "diffimg inputs/photos.csv --out-dir out/diffs --motion none --format png",
    "dain.safetensors": f"train out/pairs.csv --arch dain --epochs 0 {NETWORK}",
    "dain.csv": "predict -m out/dain.safetensors out/pairs.csv --split test",
    "s3c.safetensors": "train inputs/photos.csv --arch s3c --atoms 16 --patches 3000 --patch-size 6 --precision fp32",
    "s3c.csv": "predict -m out/s3c.safetensors inputs/photos.csv --split test --precision fp32",
    "lbp.safetensors": "train inputs/photos.csv --arch lbp --classifier knn",
    "lbp.csv": "predict -m out/lbp.safetensors inputs/photos.csv --split test",
    "manifold.csv": "embed-manifold out/features.npz --perplexity 3 --save out/manifold.safetensors",
    "labels.tif": "labels inputs/polygons.geojson --like inputs/view0.tif --test 0.3",
    "pixelnet.safetensors": "train scene.csv --arch pixelnet --steps 100 --precision fp32",
    "pixelnet.tif": f"predict -m out/pixelnet.safetensors {STACK} --precision fp32",
    "pixelnet.json": "evaluate out/pixelnet.tif --truth out/labels.tif",
    "anglnet.safetensors": f"train scene.csv --arch anglnet --stacks 1 --steps 20 {NETWORK}",
    "anglnet.tif": f"predict -m out/anglnet.safetensors {STACK} {HISTOGRAMS} --precision fp32 --multiview average "
    "--confidence out/anglnet-confidence.tif",
}
# The other kinds are stored as in 0.2.0. These hold more: hashes of photos, and a classifier for the colour view.
CHANGED_IN_THIRD = ("probe.safetensors", "probe.csv", "features.npz", "pairs.csv", "dain.safetensors", "dain.csv")
THIRD_RELEASE = {file: SECOND_RELEASE[file] for file in (*CHANGED_IN_THIRD, "labels.tif")}
for model, options, dsm in [
    ("scene-probe", "", ""),
    ("heights", "", "--dsm inputs/dsm.tif"),
    ("decoder", "--steps 20", "--dsm inputs/dsm.tif"),
    ("fcn", "--arch fcn --size 64 --steps 20", ""),
]:
    THIRD_RELEASE[f"{model}.safetensors"] = f"train {SCENE} {options} {dsm}"
    THIRD_RELEASE[f"{model}.tif"] = (
        f"predict -m out/{model}.safetensors {STACK} {dsm} --precision fp32 --confidence out/{model}-confidence.tif"
    )
THIRD_RELEASE["scene-probe.json"] = "evaluate out/scene-probe.tif --truth inputs/polygons.geojson"
# The probe keeps examples for `--add`, the manifold is a mixture of experts, and the patch codes are new.
CHANGED_BY_SEVENTH = ("probe.safetensors", "probe.csv", "features.npz", "manifold.csv", "s3c.safetensors", "s3c.csv")
SEVENTH_RELEASE = {file: SECOND_RELEASE[file] for file in CHANGED_BY_SEVENTH}
for model, options in [("fv-s3c", "--atoms 4"), ("lqp", "--atoms 8 --classifier knn")]:
    SEVENTH_RELEASE[f"{model}.safetensors"] = f"train inputs/photos.csv --arch {model} --patches 3000 {options}"
    SEVENTH_RELEASE[f"{model}.csv"] = f"predict -m out/{model}.safetensors inputs/photos.csv --split test"
RELEASES = {"0.1.0": FIRST_RELEASE, "0.2.0": SECOND_RELEASE, "0.3.0": THIRD_RELEASE, "0.7.0": SEVENTH_RELEASE}
COARSENED = ("anglnet.safetensors", "decoder.safetensors", "fcn.safetensors")
# The manifold's network is stored layer by layer at any width; at its usual width it would take 5 MB.
NARROW_MANIFOLD = "import matcli.learn.manifold_fitting as fitting; fitting._WIDTHS = (128, 32, 32, 64); "


def write_inputs(folder):
    random, lines = np.random.default_rng(0), ["path,offset,label,split"]
    (folder / "photos").mkdir(parents=True)
    for name in CLASSES:
        for number in range(6):
            for view in "ab":
                simulated_photo(name, random, (24, 32)).save(folder / f"photos/{name}{number}{view}.png")
            side = "train" if number < 4 else "test"
            lines.append(f"photos/{name}{number}a.png,photos/{name}{number}b.png,{name},{side}")
    (folder / "photos.csv").write_text("\n".join(lines) + "\n")
    boxes = [(left, top, left + 8, top + 8) for left in (4, 20, 36, 52) for top in (4, 20, 36, 52)]
    polygons(folder / "polygons.geojson", *((box, {"class": "roof" if box[0] < 32 else "grass"}) for box in boxes))
    for number in range(2):
        pixels = texture((4, 64, 64), number) / 2 + 400 * (np.arange(64) < 32)
        write(folder / f"view{number}.tif", pixels.astype(np.uint16), ["blue", "green", "red", "nir"], **UTM)
        with rasterio.open(shutil.copy(folder / f"view{number}.tif", folder / f"scaled{number}.tif"), "r+") as file:
            file.scales = [1e-4] * 4
    (folder / "metadata.IMD").write_text(imd())


def write_dsm(path):
    """The left half, where the roofs are, stands 6 m above the grass."""
    write(path, (100 + 6 * (np.indices((64, 64))[1] < 32)).astype(np.float32), compress="deflate", **UTM)


def write_weights(path):
    torch.manual_seed(0)
    state = timm.create_model(TINY_BACKBONE).state_dict()
    for tensor in state.values():
        if tensor.ndim > 1:
            tensor.copy_((tensor / tensor.std()).round().clamp(-1, 1) * tensor.std())
    save_file(state, path)


def coarsen(path):
    """Keep only the sign of the trained weights in a model's large tensors. Every other byte stays as written."""
    content = np.memmap(path, np.uint8, "r+")
    start = 8 + int.from_bytes(content[:8], "little")
    for entry in json.loads(content[8:start].tobytes()).values():
        if entry.get("dtype") == "F32" and np.prod(entry["shape"]) > 10_000:
            weights = content[start:][slice(*entry["data_offsets"])].view(np.float32)
            weights[:] = np.sign(weights) * np.abs(weights).mean()
    content.flush()


def main(release):
    def run(arguments, prelude=""):
        script = prelude + "from matcli.cli.main import main; main()"
        command, environment = [sys.executable, "-c", script, *arguments.split()], os.environ | {"PYTHONPATH": release}
        return subprocess.run(command, cwd=work, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    if not (HERE / "inputs").exists():
        write_inputs(HERE / "inputs")
    if not (HERE / "inputs/dsm.tif").exists():
        write_dsm(HERE / "inputs/dsm.tif")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        shutil.copytree(HERE / "inputs", work / "inputs")
        write_weights(work / "weights.safetensors")
        rows = "".join(f"{view},out/labels.tif,out/segments.tif,out/hist.npz\n" for view in STACK.split())
        (work / "scene.csv").write_text("path,mask,superpixels,anghist\n" + rows)
        version = run("--version").split()[-1]
        for file, command in RELEASES[version].items():
            run(f"{command} -o out/{file}", NARROW_MANIFOLD if (version, file) == ("0.2.0", "manifold.csv") else "")
            if file in COARSENED:
                coarsen(work / "out" / file)
        for path in (work / "out").glob("*.*"):
            if path.stat().st_size >= COMPRESSED_FROM_BYTES:
                path.with_name(path.name + ".xz").write_bytes(lzma.compress(path.read_bytes()))
                path.unlink()
        shutil.copytree(work / "out", HERE / version)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
