"""What the vendors' quality masks mean. Each function is a `MaskRule` that marks clouds, shadows and faulty pixels.

Snow, water and light haze are left alone, since they are ground or let it be seen.
"""

import numpy as np

_QA_PIXEL_BITS = 0b11111  # Fill, dilated cloud, cirrus, cloud and cloud shadow.
_BQA_FILL_OR_CLOUD = 0b10001
_BQA_CONFIDENCES = (0b11 << 7, 0b11 << 11)  # Of cloud shadow and of cirrus. Both bits set mean high.
_UDM_BITS = 0b11  # Fill and cloud.
_SCL_CLASSES = (0, 1, 3, 8, 9, 10)  # No data, defective, cloud shadow, two grades of cloud, and cirrus.
_UDM2_BANDS = [2, 4, 5]  # Shadow, heavy haze and cloud, counted from 0.


def qa_pixel(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels that Landsat Collection 2's QA_PIXEL band flags as fill, cloud, cirrus or shadow."""
    return _flags(numbers) & _QA_PIXEL_BITS > 0


def bqa(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels that Landsat Collection 1's BQA band flags as fill or cloud, or surely as cirrus or shadow."""
    flags = _flags(numbers)
    shadow, cirrus = (flags & bits == bits for bits in _BQA_CONFIDENCES)
    return (flags & _BQA_FILL_OR_CLOUD > 0) | shadow | cirrus


def scl(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels that Sentinel-2's scene classification calls missing, defective, cloud, cirrus or shadow."""
    return np.isin(numbers[0], _SCL_CLASSES)


def msk_classi(numbers: np.ndarray) -> np.ndarray:
    """Return the cloudy pixels by Sentinel-2's level-1C mask, whose bands are opaque cloud, cirrus and snow."""
    return (numbers[:2] > 0).any(0)


def udm2(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels under cloud, heavy haze or shadow by Planet's usable data mask, which has a band for each."""
    return (numbers[_UDM2_BANDS] == 1).any(0)


def udm(numbers: np.ndarray) -> np.ndarray:
    """Return the pixels that Planet's older unusable data mask flags as fill or cloud."""
    return _flags(numbers) & _UDM_BITS > 0


def _flags(numbers: np.ndarray) -> np.ndarray:
    """Return the first band as bits. A missing pixel gets the first bit, which means fill in all these masks."""
    return np.nan_to_num(numbers[0], nan=1).astype(np.uint16)
