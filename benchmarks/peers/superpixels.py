"""SLIC by a peer on an RGB GeoTIFF. Prints the seconds that the segmentation alone took.

Usage: superpixels.py scikit-image|fast-slic IMAGE.tif OUT.tif THREADS
"""

import sys
import time

import numpy as np
import rasterio

with rasterio.open(sys.argv[2]) as file:
    image, profile = np.ascontiguousarray(np.moveaxis(file.read(), 0, 2)), file.profile
count = image.shape[0] * image.shape[1] // 125
if sys.argv[1] == "fast-slic":
    from fast_slic.avx2 import SlicAvx2

    started = time.perf_counter()
    ids = SlicAvx2(num_components=count, num_threads=int(sys.argv[4])).iterate(image)
else:
    from skimage.segmentation import slic

    started = time.perf_counter()
    ids = slic(image, count)
print(time.perf_counter() - started)
with rasterio.open(sys.argv[3], "w", **profile | {"count": 1, "dtype": "uint32", "photometric": "minisblack"}) as file:
    file.write(ids.astype(np.uint32), 1)
