"""The same AngLNet run plainly: float32, each view whole, with a dense histogram image.

Usage: plain_map.py MODEL SEGMENTS HISTOGRAMS OUTPUT VIEW...
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
import torch
from torch.nn import functional

from matcli.io.models import read_model
from matcli.scene.model import load_scene_model
from matcli.scene.segmenters import build_segmenter

model_file, segments, histograms, output, *views = sys.argv[1:]
model = load_scene_model(read_model(Path(model_file), model_file))
net = build_segmenter(model).eval()
with rasterio.open(segments) as file:
    dense = torch.from_numpy(np.load(histograms)["hist"][file.read(1)]).permute(2, 0, 1)[None].contiguous()
    profile = file.profile | {"dtype": "uint8"}
votes = torch.zeros(len(model.legend), *dense.shape[2:])
with torch.inference_mode():
    reduced = [dense[..., step // 2 :: step, step // 2 :: step] for step in model.spec.histogram_strides]
    for view in views:
        with rasterio.open(view) as file:
            image = torch.from_numpy((file.read() - model.mean[:, None, None]) / model.std[:, None, None])
        scores = functional.interpolate(net(image.nan_to_num()[None], reduced).fine, image.shape[1:], mode="bilinear")
        votes.scatter_add_(0, scores.max(1).indices, image[:1].isfinite().float())
with rasterio.open(output, "w", **profile) as file:
    file.write(np.array(list(model.legend), np.uint8)[votes.max(0).indices.numpy()], 1)
