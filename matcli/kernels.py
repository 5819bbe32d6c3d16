"""Compiling the few loops that no library runs fast enough."""

import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps

from matcli.hashing import digest

# Full fast-math would assume that there is no NaN, but NaN is nodata. These flags allow fused multiply-add, and
# ignore the sign of zero.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


def kernel[Function: Callable[..., Any]](function: Function, **overrides: Any) -> Function:
    """Compile a function with numba on its first use, and keep the code on disk. `overrides` are numba's options.

    The compiled function releases the interpreter lock, so that tiles can run side by side on threads.
    """
    compiled = numba.njit(**_OPTIONS | overrides)(function)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # Neither the installation nor the home folder can be written.
        compiled.enable_caching()
        compiled._cache._cache_file = _KernelFiles(Path(compiled._cache.cache_path), function)
    return compiled


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` whose numbers are all finite. Its sums may be reordered, and so vectorised."""
    return kernel(function, fastmath=True)


class _KernelFiles:
    """The store behind numba's cache, with a file named after each signature and CPU.

    numba's own store numbers its files through a shared index. Two jobs that compile different signatures at once
    take the same number, and one signature is left with the other's code.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder = folder
        self._function = function

    def load(self, key: tuple[Any, ...]) -> Any:
        """Return the compiled code for `key`, or None if it is missing, damaged or from other source code."""
        with suppress(OSError):
            content = self._path(key).read_bytes()
            header, _, code = content.partition(b"\n")
            if header == self._header(code):
                return pickle.loads(code)
        return None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        """Store the compiled code for `key`. A full disk only means compiling again next time."""
        code = dumps(compiled)
        partial = self._folder / f"{os.urandom(8).hex()}.partial"
        try:
            partial.write_bytes(self._header(code) + b"\n" + code)
            partial.replace(self._path(key))
        except OSError:
            partial.unlink(missing_ok=True)

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, cpu, _ = key
        name = f"{self._function.__module__} {signature} {cpu} {numba.__version__} {sys.implementation.cache_tag}"
        return self._folder / f"{self._function.__name__}-{digest(name)}.kernel"

    def _header(self, code: bytes) -> bytes:
        """Return the checksums of the function's source file and of its compiled code."""
        source = Path(self._function.__code__.co_filename).read_bytes()
        return b"%d %d" % (zlib.crc32(source), zlib.crc32(code))
