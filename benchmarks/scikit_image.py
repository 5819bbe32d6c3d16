"""Local binary patterns against scikit-image's, on every tenth FMD photo. Usage: MATCLI_DATA=... scikit_image.py"""

import subprocess
import time
import warnings
from collections.abc import Callable

import numpy as np
from skimage.feature import local_binary_pattern
from timing import DATA, PYTHON, describe_machine

from matcli.coding.lbp import MULTI_SCALE, lbp_features
from matcli.coding.patches import grey
from matcli.io.photos import read_photo

PHOTOS = sorted((DATA / "fmd").rglob("*.jpg"))[::10]
IMPORT_TIMER = """
import time, numpy
started = time.process_time()
from skimage.feature import local_binary_pattern
print(time.process_time() - started)
"""


def scikit_image_features(photo: np.ndarray, pattern: str, multi_scale: bool) -> np.ndarray:
    """Return what `lbp_features` does for `plain` and `uniform`, with the bins in scikit-image's order."""
    parts = []
    for neighbours, radius in MULTI_SCALE if multi_scale else MULTI_SCALE[:1]:
        method = "default" if pattern == "plain" else "nri_uniform"
        count = 2**neighbours if pattern == "plain" else neighbours * (neighbours - 1) + 3
        bins = local_binary_pattern(photo, neighbours, radius, method)[radius:-radius, radius:-radius]
        parts.append(np.bincount(bins.astype(int).ravel(), minlength=count) / bins.size)
    return np.sqrt(np.concatenate(parts), dtype=np.float32)


def milliseconds_each(function: Callable[..., object], items: list, *arguments: object) -> float:
    """Return the mean CPU time of `function(item, *arguments)`."""
    started = time.process_time()
    for item in items:
        function(item, *arguments)
    return 1000 * (time.process_time() - started) / len(items)


if __name__ == "__main__":
    describe_machine()
    warnings.filterwarnings("ignore", "Applying `local_binary_pattern`")
    photos = [grey(read_photo(path) / np.float32(255)) for path in PHOTOS]
    reading = milliseconds_each(lambda path: grey(read_photo(path) / np.float32(255)), PHOTOS)
    for arch, options in {"lbp": ("plain", False), "mlbp": ("uniform", True)}.items():
        ours = milliseconds_each(lbp_features, photos, *options)
        theirs = milliseconds_each(scikit_image_features, photos, *options)
        print(
            f"{arch}, CPU time a photo: matcli {ours:.1f} ms; scikit-image {theirs:.1f} ms ({theirs / ours:.1f}x, "
            f"or {(theirs + reading) / (ours + reading):.1f}x with {reading:.1f} ms of reading)"
        )
    seconds = float(subprocess.check_output([PYTHON, "-c", IMPORT_TIMER]))
    print(f"importing scikit-image's function takes {seconds:.2f} s more in each process")
