"""Elementwise functions for the spike-and-slab kernel, written so that numba can vectorise (SIMD) its loop.

Each has a plain Python definition, and an overload that numba compiles in its place for one number.
"""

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
# Taylor's coefficients of 2 artanh(x).
_A3, _A5, _A7 = (np.float32(2 / power) for power in (3, 5, 7))


def sigmoid_and_softplus(x: Any) -> tuple[Any, Any]:
    """Return the sigmoid and the softplus of a tensor or, inside a kernel, of one float32."""
    return x.sigmoid(), functional.softplus(x)


def widened(stored: Any) -> Any:
    """Return a float32, or the uint16 bits of a bfloat16, as a float32. This works only inside a kernel."""


def narrowed(value: Any, like: Any) -> Any:
    """Return a float32 in the stored form of `like`, reversing `widened`. This works only inside a kernel."""


@overload(sigmoid_and_softplus, **_INLINED)
def _sigmoid_and_softplus(x: Any) -> Callable[..., Any]:
    # The library's exp and log are calls, which would keep the loop from being vectorised.
    def compiled(x: Any) -> Any:
        one = np.float32(1)
        two = np.float32(2)
        # exp(-|x|) is 2 ** whole, made from its exponent bits, times a polynomial in the fraction f.
        power = max(-abs(x) * _LOG2_E, np.float32(-60))
        whole = np.floor(power + np.float32(0.5))
        f = power - whole
        scale = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
        decay = scale * (one + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * _C5)))))
        reciprocal = one / ((one + decay) * (two + decay))  # One division serves both results.
        t = decay * (one + decay) * reciprocal  # log(1 + decay) is 2 artanh(t).
        logarithm = t * (two + t * t * (_A3 + t * t * (_A5 + t * t * _A7)))
        sigmoid = (one if x > 0 else decay) * (two + decay) * reciprocal
        return sigmoid, max(x, np.float32(0)) + logarithm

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
