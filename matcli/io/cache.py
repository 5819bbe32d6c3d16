"""The folder for what matcli can work out again, but only slowly."""

import os
from collections.abc import Callable
from pathlib import Path

from matcli.errors import InputError
from matcli.io import streams
from matcli.progress import log


def cache_path(*parts: str) -> Path:
    """Return the path of a file in the cache, which need not exist."""
    # Unlike Path.home, this does not raise for a user who has no home, as in some containers.
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("MATCLI_CACHE") or Path(home, "matcli"), *parts)


def write_to_cache(path: Path, write: Callable[[Path], object]) -> bool:
    """Have `write` make a file of the cache, and return whether that worked. A failure costs only time."""
    try:
        with streams.output(path) as scratch:
            write(scratch)
    except InputError, OSError:
        log.warning(f"{path.parent}: cannot be written, so the next run repeats this work; set MATCLI_CACHE elsewhere")
        return False
    return True
