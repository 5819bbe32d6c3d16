"""Class names. `Brick` and `brick` are one class, as are the two ways Unicode spells an accent."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from matcli.errors import InputError

MAX_CLASSES = 2000


def class_key(label: str) -> str:
    """Return a label in the form that all its spellings share, for comparing and sorting."""
    return unicodedata.normalize("NFKC", label).strip().casefold()


def class_names(labels: Iterable[str], source: str) -> list[str]:
    """Return the classes in alphabetical order, each in its commonest spelling. Messages name the `source`."""
    names: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        names.setdefault(class_key(label), label)
    if len(names) > MAX_CLASSES:
        raise InputError(f"{source}: has {len(names)} classes, past the limit of {MAX_CLASSES}; check its labels")
    return [names[key] for key in sorted(names)]


def class_numbers(labels: Iterable[str], classes: Iterable[str]) -> list[int]:
    """Return each label's index in `classes`. Raises KeyError for a label that is not among them."""
    numbers = {class_key(name): number for number, name in enumerate(classes)}
    return [numbers[class_key(label)] for label in labels]
