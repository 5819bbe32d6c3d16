"""Compiling the few loops that no library runs fast enough."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math freedom but assuming that there is no NaN, since NaN is nodata.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


def kernel(function: Function, **overrides: Any) -> Function:
    """Compiled on first use and kept on disk. It releases the interpreter lock, so tiles run side by side."""
    try:
        return numba.njit(cache=True, **_OPTIONS | overrides)(function)  # type: ignore[call-overload]
    except RuntimeError:  # Neither the installation nor the home folder can be written.
        return numba.njit(**_OPTIONS | overrides)(function)  # type: ignore[call-overload]


def summing_kernel(function: Function) -> Function:
    """A kernel for finite numbers that may add them up in any order, and so on vectors."""
    return kernel(function, fastmath=True)
