"""What the vendors' quality masks mean. Each function is a `MaskRule` that marks clouds, shadows and faulty pixels.

Snow, water and light haze are left alone, since they are ground or let it be seen.
"""

import numpy as np

_QA_PIXEL_BITS = 0b11111  # Fill, dilated cloud, cirrus, cloud and cloud shadow.
_SCL_CLASSES = (0, 1, 3, 8, 9, 10)  # No data, defective, cloud shadow, two grades of cloud, and cirrus.
_UDM2_BANDS = [2, 4, 5]  # Shadow, heavy haze and cloud, counted from 0.


def qa_pixel(numbers: np.ndarray) -> np.ndarray:
    """Mark by Landsat Collection 2's QA_PIXEL band."""
    return np.nan_to_num(numbers[0], nan=1).astype(np.uint16) & _QA_PIXEL_BITS > 0


def scl(numbers: np.ndarray) -> np.ndarray:
    """Mark by Sentinel-2's scene classification layer."""
    return np.isin(numbers[0], _SCL_CLASSES)


def udm2(numbers: np.ndarray) -> np.ndarray:
    """Mark by Planet's usable data mask, which has a band for each class."""
    return (numbers[_UDM2_BANDS] == 1).any(0)
