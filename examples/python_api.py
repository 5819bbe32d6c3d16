"""Call matcli's array functions and stages from Python, on simulated surfaces.

Usage: python examples/python_api.py NEW_FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from matcli.imaging.differences import difference, fit_pair
from matcli.io.photos import read_photo
from matcli.stages.evaluate import evaluate
from matcli.stages.example import example
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train

work = Path(sys.argv[1])
example("gtos", work / "pairs")
example("s3c", work / "photos")

# Array functions: register the first pair of photos, and compute its differential image.
photos = sorted(work.glob("pairs/data/color_imgs/*/*.jpg"))
base = read_photo(photos[0])
offset = read_photo(photos[1])
fit = fit_pair(base, offset)
differential_image = difference(base, offset, fit.matrix)  # It is NaN where the photos do not overlap.
print(f"correlation {fit.correlation:.2f}; mean difference {np.nanmean(abs(differential_image)):.3f}")

# Stages: train a model that needs no pretrained weights, and score it on held-out photos.
split(work / "photos/data", work / "split.csv")
train(work / "split.csv", work / "model.safetensors", arch="mlbp")
predict(work / "split.csv", work / "model.safetensors", work / "predictions.csv", split="test")
metrics = evaluate(work / "predictions.csv", work / "metrics.json")
print(f"accuracy {metrics['accuracy']:.0%}")
