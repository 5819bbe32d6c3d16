"""Messages and progress. Stages report here; the command line decides what is shown."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

log = logging.getLogger("matcli")

_display: Display | None = None


def set_display(display: Display | None) -> None:
    """Have `display(items, label, total)` wrap every long loop."""
    global _display
    _display = display


def silence_libraries() -> None:
    """Drop the libraries' messages that users cannot act on, in the whole process."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It copes with a read-only home folder, but says so.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It lists every odd tag, even in a file that it reads.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # It warns of odd EXIF blocks and palettes.


@contextmanager
def muted() -> Iterator[None]:
    """Drop the messages of a block that only tries out what a later stage will do and report."""
    was_disabled = log.disabled
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = was_disabled


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Return the items of a long loop, and show its progress under `label` if a display is set."""
    return _display(items, label, total) if _display else items
