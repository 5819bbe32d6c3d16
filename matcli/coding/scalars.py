"""Functions that mean the same on a torch tensor and, inside a kernel, on one number, where they run on vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from torch.nn import functional

_INLINED: dict[str, Any] = {
    "strict": False,
    "jit_options": {"error_model": "numpy", "forceinline": True, "fastmath": {"contract"}},
}
_LOG2_E = np.float32(1.4426950409)
# Taylor's coefficients of 2 ** x, good to 3e-6 between -0.5 and 0.5.
_C1, _C2, _C3, _C4, _C5 = (np.float32(math.log(2) ** power / math.factorial(power)) for power in range(1, 6))
_A3, _A5, _A7 = (np.float32(2 / power) for power in (3, 5, 7))


def sigmoid_and_softplus(x: Any) -> tuple[Any, Any]:
    return x.sigmoid(), functional.softplus(x)


def widened(stored: Any) -> Any:
    """Kernels only: a float32, or the bits of a bfloat16, as a float32."""


def narrowed(value: Any, like: Any) -> Any:
    """Kernels only: the reverse of `widened`, to the type of `like`."""


@overload(sigmoid_and_softplus, **_INLINED)
def _sigmoid_and_softplus(x: Any) -> Callable[..., Any]:
    def compiled(x: Any) -> Any:  # The library's functions are calls, which would keep a loop from using vectors.
        one, two = np.float32(1), np.float32(2)
        power = max(-abs(x) * _LOG2_E, np.float32(-60))
        whole = np.floor(power + np.float32(0.5))
        f, scale = power - whole, np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
        small = scale * (one + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * _C5)))))
        shared = one / ((one + small) * (two + small))
        t = small * (one + small) * shared  # log(1 + small) is 2 artanh(t).
        logarithm = t * (two + t * t * (_A3 + t * t * (_A5 + t * t * _A7)))
        return (one if x > 0 else small) * (two + small) * shared, max(x, np.float32(0)) + logarithm

    return compiled


@overload(widened, **_INLINED)
def _widened(stored: Any) -> Callable[..., Any]:
    if isinstance(stored, types.Integer):
        return lambda stored: np.uint32(np.uint32(stored) << np.uint32(16)).view(np.float32)
    return lambda stored: stored


@overload(narrowed, **_INLINED)
def _narrowed(value: Any, like: Any) -> Callable[..., Any]:
    if isinstance(like, types.Integer):
        return lambda value, like: np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))
    return lambda value, like: value
