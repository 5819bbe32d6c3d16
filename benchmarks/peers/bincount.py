"""Angular histograms of 8-band reflectance views with numpy's bincount.

Usage: bincount.py SEGMENTS.tif OUT.npz VIEW.tif...
"""

import sys

import numpy as np
import rasterio

with rasterio.open(sys.argv[1]) as file:
    segments = file.read(1).ravel().astype(np.int64)
size = (segments.max() + 1) * 16
coarse, fine = np.zeros(size, np.int64), np.zeros(size, np.int64)
for path in sys.argv[3:]:
    with rasterio.open(path) as file:
        luminance = file.read([1, 2, 3, 4, 5]).mean(0).ravel()
    valid = np.isfinite(luminance) & (segments > 0)
    luminance, first = luminance[valid], segments[valid] * 16
    coarse += np.bincount(first + np.clip(luminance * 16, 0, 15).astype(np.int64), minlength=size)
    inside = (luminance >= 0.03) & (luminance <= 0.27)
    fine += np.bincount(
        first[inside] + np.minimum((luminance[inside] - 0.03) * (16 / 0.24), 15).astype(np.int64), minlength=size
    )
count = coarse.reshape(-1, 16).sum(1)
hist = np.hstack([coarse.reshape(-1, 16), fine.reshape(-1, 16)]) / np.maximum(count, 1)[:, None]
np.savez(sys.argv[2], hist=hist.astype(np.float32), count=count)
