"""What glibc's malloc does with freed memory. With another C library, these functions do nothing."""

import ctypes
from contextlib import suppress

# The parameters of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for this process to use again.

    Otherwise it hands each large block back to the kernel, and zeroing it again takes a fifth of a network's time.
    """
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Hand freed memory back to the kernel. Call it between large pieces of work, so that their gaps do not add up."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
