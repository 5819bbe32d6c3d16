"""The mean of aligned views."""

from collections.abc import Iterable

import numpy as np

from matcli.kernels import kernel


def mean_of_valid(views: Iterable[tuple[np.ndarray, float]], shape: tuple[int, ...]) -> np.ndarray:
    """Return the float32 mean of arrays of `shape`, each given with its nodata value. It is NaN where none is valid."""
    total = np.zeros(shape, np.float32)
    count = np.zeros(shape, np.float32)
    for values, nodata in views:
        _add_valid(values.ravel(), nodata, total.ravel(), count.ravel())
    with np.errstate(invalid="ignore"):
        return np.divide(total, count, out=total)


@kernel
def _add_valid(values: np.ndarray, nodata: float, total: np.ndarray, count: np.ndarray) -> None:
    """Add each of the `values` that is finite and not nodata to `total`, and count it."""
    for index in range(len(values)):
        value = np.float32(values[index])
        is_valid = (value - value == 0) & (values[index] != nodata)  # x - x is 0 only if x is finite.
        total[index] += value if is_valid else np.float32(0)
        count[index] += np.float32(is_valid)
