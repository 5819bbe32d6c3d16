"""Messages and progress. Stages report here; the command line decides what is shown."""

import logging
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
