"""Stages and array functions from Python, on simulated surfaces. Usage: python_api.py NEW_FOLDER"""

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
base, offset = map(read_photo, sorted(work.glob("data/color_imgs/*/*.jpg"))[:2])
fit = fit_pair(base, offset)
print(f"correlation {fit.correlation:.2f}; mean difference {np.nanmean(abs(difference(base, offset, fit.matrix))):.3f}")

index(work / "data", work / "views.csv", fold=1)
train(work / "views.csv", work / "model.safetensors", arch="mlbp")
predict(work / "views.csv", work / "model.safetensors", work / "captures.csv", split="test", multiview="voting")
print(f"accuracy {evaluate(work / 'captures.csv', work / 'metrics.json')['accuracy']:.0%}")
