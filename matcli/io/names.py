"""File names made from users' text."""

import re
from collections.abc import Iterable


def plain_name(text: str) -> str:
    """Safe in a path, a shell and a Makefile."""
    return re.sub(r"[^\w.+-]+", "_", text).lstrip(".-")[:100] or "_"


def distinct_names(texts: Iterable[str]) -> list[str]:
    """Plain names that differ even where letter case does not count; a repeat gets a number."""
    names: dict[str, str] = {}
    for text in texts:
        name = plain_name(text)
        while name.lower() in names:
            name += f"-{len(names) + 1}"
        names[name.lower()] = name
    return list(names.values())
