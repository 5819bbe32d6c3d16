"""The errors that are the user's to fix. Their message is one line: the file, the cause, the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input; the command exits with 1."""


class UsageError(InputError):
    """Options that do not go together; the command exits with 2."""


class InputErrors(InputError):
    """Several problems that were found together. The message has a line for each of `problems`."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


@contextmanager
def noting_problem(problems: list[str]) -> Iterator[None]:
    """Add the message of an InputError in the block to `problems`, and carry on after the block."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, cut short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".:") if lines else type(error).__name__


def listing(names: Iterable[object], max_count: int = 8) -> str:
    """Return names separated by commas, for a message. Those beyond `max_count` are only counted."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + more
