"""The errors that are the user's to fix. Their message is one line: the file, the cause, the remedy."""

from collections.abc import Iterable


class InputError(Exception):
    """Bad input; the command exits with 1."""


class UsageError(InputError):
    """Options that do not go together; the command exits with 2."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".:") if lines else type(error).__name__


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
