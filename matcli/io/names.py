"""File names made from users' text."""

import re
from collections.abc import Iterable


def plain_name(text: str) -> str:
    """Return `text` as a name of at most 100 characters that is safe in a path, a shell and a Makefile."""
    return re.sub(r"[^\w.+-]+", "_", text).lstrip(".-")[:100] or "_"


def distinct_names(texts: Iterable[str]) -> list[str]:
    """Return a plain name for each text. A name that repeats another, in any letter case, gets a number."""
    names: dict[str, str] = {}
    for text in texts:
        name = plain_name(text)
        while name.lower() in names:
            name += f"-{len(names) + 1}"
        names[name.lower()] = name
    return list(names.values())
