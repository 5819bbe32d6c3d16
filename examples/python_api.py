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
from matcli.stages.index import index
from matcli.stages.predict import predict
from matcli.stages.train import train

work = Path(sys.argv[1])
example("gtos", work)

# Array functions: register the first pair of photos, and compute its differential image.
photos = sorted(work.glob("data/color_imgs/*/*.jpg"))
base = read_photo(photos[0])
offset = read_photo(photos[1])
fit = fit_pair(base, offset)
differential_image = difference(base, offset, fit.matrix)  # It is NaN where the photos do not overlap.
print(f"correlation {fit.correlation:.2f}; mean difference {np.nanmean(abs(differential_image)):.3f}")

# Stages: train a model that needs no pretrained weights, and let the views of each test capture vote.
index(work / "data", work / "views.csv", fold=1)
train(work / "views.csv", work / "model.safetensors", arch="mlbp")
predict(work / "views.csv", work / "model.safetensors", work / "captures.csv", split="test", multiview="voting")
metrics = evaluate(work / "captures.csv", work / "metrics.json")
print(f"accuracy {metrics['accuracy']:.0%}")
