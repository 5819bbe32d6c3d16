"""A scikit-learn random forest on texture filters of the views' mean and deviation, and on height if there is a DSM.

Usage: forest.py LABELS DSM|- OUTPUT VIEW..., where LABELS is a raster on the views' grid, as `matcli labels` writes it.
"""

import sys
import warnings

import cv2
import numpy as np
import rasterio
from rasterio.warp import Resampling, reproject
from sklearn.ensemble import RandomForestClassifier

warnings.simplefilter("ignore")
labels_file, dsm_file, output, *view_files = sys.argv[1:]


def read_view(name):
    with rasterio.open(name) as file:
        return file.read(masked=True).astype(np.float32).filled(np.nan)


def blur(plane, sigma):
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def contrast(plane, sigma):
    return np.sqrt(np.maximum(blur(plane * plane, sigma) - blur(plane, sigma) ** 2, 0))


with rasterio.open(labels_file) as file:
    labels, profile = file.read(1), file.profile | {"count": 1}
    is_training = (labels != file.nodata) & (file.read(2) == 1 if file.count > 1 else True)
views = np.stack([read_view(name) for name in view_files])
planes = np.concatenate([np.nanmean(views, 0), *([np.nanstd(views, 0)] if len(views) > 1 else [])])
planes = np.where(np.isnan(planes), np.nanmean(planes, (1, 2), keepdims=True), planes)
features = [*planes, *(blur(plane, sigma) for plane in planes for sigma in (1, 3, 8))]
features += [contrast(planes[: views.shape[1]].mean(0), sigma) for sigma in (1, 3, 8)]
if dsm_file != "-":
    surface = np.full(labels.shape, np.nan, np.float32)
    grid = {"dst_transform": profile["transform"], "dst_crs": profile["crs"], "dst_nodata": np.nan}
    with rasterio.open(dsm_file) as file:
        reproject(rasterio.band(file, 1), surface, resampling=Resampling.bilinear, **grid)
    surface = np.nan_to_num(surface - np.nanmedian(surface))
    side = round(30 / profile["transform"].a) | 1
    height = surface - cv2.morphologyEx(surface, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    features += [height.clip(0, 3), height.clip(0, 12), contrast(surface, 1), contrast(surface, 3)]
rows = np.stack(features, axis=2)
forest = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(rows[is_training], labels[is_training])
with rasterio.open(output, "w", **profile) as file:
    file.write(forest.predict(rows.reshape(-1, len(features))).reshape(labels.shape), 1)
