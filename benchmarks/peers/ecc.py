"""Differential images by OpenCV's ECC on four levels, in two processes. Usage: ecc.py PAIRS.csv OUT_DIR"""

import csv
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
import tifffile

STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)


def ecc(base, offset):
    levels = [[cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (base, offset)]]
    for _ in range(3):
        levels.append([cv2.pyrDown(view) for view in levels[-1]])
    matrix = np.eye(2, 3, dtype=np.float32)
    for first, second in reversed(levels):
        matrix[:, 2] *= 2
        matrix = cv2.findTransformECC(first, second, matrix, cv2.MOTION_AFFINE, STOP)[1]
    return matrix


def subtract(row):
    cv2.setNumThreads(1)
    base, offset = (cv2.imread(row[column], cv2.IMREAD_COLOR_RGB) for column in ("path", "offset"))
    try:
        matrix = ecc(base, offset)
    except cv2.error:
        return
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(np.float32(offset), matrix, base.shape[1::-1], flags=flags, borderValue=[np.nan] * 3)
    tifffile.imwrite(Path(sys.argv[2], Path(row["path"]).stem + ".tif"), (warped - base) / 255, photometric="rgb")


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(exist_ok=True)
    with Path(sys.argv[1]).open() as table, Pool(2) as pool:
        pool.map(subtract, list(csv.DictReader(table)), chunksize=1)
