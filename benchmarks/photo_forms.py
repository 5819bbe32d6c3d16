"""The default model's accuracy on FMD's test half, saved again in the forms that cameras and editors give.

Usage: MATCLI_DATA=... python benchmarks/photo_forms.py WORK
"""

import csv
import os
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image
from timing import DATA

from matcli.stages.evaluate import evaluate
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train

WORK = Path(sys.argv[1]).resolve()
PROPHOTO = imagecodecs.cms_profile(
    "rgb",
    whitepoint=[0.3457, 0.3585, 1],
    primaries=[0.7347, 0.2653, 1, 0.1596, 0.8404, 1, 0.0366, 0.0001, 1],
    gamma=1.8,
)


def as_it_is(pixels, stem):
    Image.fromarray(pixels).save(path := f"{stem}.png", compress_level=1)
    return path


def twelve_bits(pixels, stem):
    tifffile.imwrite(path := f"{stem}.tif", pixels.astype(np.uint16) * 16, photometric="rgb")
    return path


def prophoto(pixels, stem):
    wide = imagecodecs.cms_transform(
        pixels, imagecodecs.cms_profile("srgb"), PROPHOTO, colorspace="rgb", outcolorspace="rgb"
    )
    Image.fromarray(wide).save(path := f"{stem}.jpg", quality=95, icc_profile=PROPHOTO)
    return path


def heic(pixels, stem):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path := f"{stem}.heic", enc_params={"preset": "ultrafast"})
    return path


def transparent_margin(pixels, stem):
    canvas = Image.new("RGBA", (3 * pixels.shape[1], 3 * pixels.shape[0]))
    canvas.paste(Image.fromarray(pixels), (0, 0))
    canvas.save(path := f"{stem}.png", compress_level=1)
    return path


def strip(pixels, stem):
    height, width = pixels.shape[:2]
    return as_it_is(pixels[height // 2 - width // 8 : height // 2 + width // 8], stem)


WORK.mkdir(parents=True, exist_ok=True)
split(DATA / "fmd", WORK / "split.csv", test=0.5, seed=11)
train(WORK / "split.csv", WORK / "model.safetensors")
with (WORK / "split.csv").open() as stream:
    rows = [row for row in csv.DictReader(stream) if row["split"] == "test"]

for save in (as_it_is, twelve_bits, prophoto, heic, transparent_margin, strip):
    manifest = WORK / f"{save.__name__}.csv"
    with manifest.open("w") as stream:
        writer = csv.writer(stream)
        writer.writerow(["path", "label"])
        for number, row in enumerate(rows):
            pixels = np.asarray(Image.open(WORK / row["path"]).convert("RGB"))
            writer.writerow([save(pixels, WORK / f"{save.__name__}{number}"), row["label"]])
    predict(manifest, WORK / "model.safetensors", WORK / "predictions.csv", bits=12 if save is twelve_bits else None)
    print(f"{save.__name__}: {evaluate(WORK / 'predictions.csv', os.devnull)['accuracy']:.1%}", flush=True)
