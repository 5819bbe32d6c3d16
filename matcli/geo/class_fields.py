"""Choosing the attribute that gives the class of each polygon, line or point."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from matcli.errors import InputError, listing
from matcli.geo.legends import Legend
from matcli.tables.labels import class_key

_CLASS_FIELD = re.compile(r"(class|label|material)([ _-]?(name|id|code))?")
_REMEDY = "name the one that holds the classes with `matcli labels --field`"
_MAX_NAMES_WITHOUT_REPEAT = 12  # More polygons than this, each with a name of its own, are objects and not classes.

Fields = Mapping[str, Sequence[Any]]  # Each attribute's value for each polygon.


def cell_text(value: Any) -> str:
    """Return an attribute as text. A whole number reads the same whether it is stored as an integer or a float."""
    if value is None:
        return ""
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def field_texts(fields: Fields, name: str, count: int) -> list[str]:
    """Return the text in the field `name`, given in lower case, for each of `count` polygons.

    Fields whose names differ only in letter case fill each other's gaps. A missing field gives empty texts.
    """
    columns = [values for field, values in fields.items() if field.strip().lower() == name]
    return [next(filter(None, (cell_text(values[row]) for values in columns)), "") for row in range(count)]


def checked_by_person(fields: Fields, classes: Sequence[str]) -> list[bool]:
    """Return for each polygon whether a person gave or confirmed its class.

    That is false only if it still has the class that `labels --from` predicted, and `checked` is not ticked.
    """
    ticks = field_texts(fields, "checked", len(classes))
    predictions = field_texts(fields, "predicted", len(classes))
    return [
        tick.lower() in ("true", "1", "yes") or class_key(predicted) != class_key(current)
        for tick, predicted, current in zip(ticks, predictions, classes, strict=True)
    ]


def class_field(file: str, fields: Fields, count: int, given: str | None, legend: Legend) -> str:
    """Return the name, in lower case, of the field that holds the classes of `count` polygons.

    `given` is the user's choice, if any. This raises InputError rather than guess between two fields that disagree.
    """
    names = dict.fromkeys(field.strip().lower() for field in fields)
    texts = {name: field_texts(fields, name, count) for name in names}
    filled = {name: values for name, values in texts.items() if any(values)}
    if given:
        candidates = [name for name in filled if name == given.strip().lower()]
    elif {"class", "checked", "predicted"} <= texts.keys():  # As `labels --from` writes them.
        candidates = [name for name in filled if name == "class"]
    else:
        candidates = _plausible_fields(filled, legend)
    if not candidates:
        wanted = given or "class, label, material or name"
        raise InputError(f"{file}: has no filled field named {wanted} (it has: {listing(filled) or 'none'}); {_REMEDY}")
    best = min(candidates, key=lambda name: _are_ids(filled[name]))  # Names come before ids.
    if not all(_says_the_same(filled[best], filled[name]) for name in candidates):
        raise InputError(f"{file}: the classes could be in any of the fields {listing(candidates)}; {_REMEDY}")
    are_all_different = len(set(filled[best])) == count
    if best == "name" and not (given or legend) and are_all_different and count > _MAX_NAMES_WITHOUT_REPEAT:
        raise InputError(f"{file}: every feature has a name of its own, so those are not its classes; {_REMEDY}")
    return best


def is_class_field(name: str) -> bool:
    """Return whether a field's name says that it holds classes, as `Class` or `material_id` do."""
    return bool(_CLASS_FIELD.fullmatch(name.strip().lower()))


def known_keys(legend: Legend) -> set[str]:
    """Return the ids and the names of a legend, as `class_key` spells them, and the empty text."""
    return {"", *map(str, legend), *(class_key(entry.name) for entry in legend.values())}


def _plausible_fields(filled: Mapping[str, list[str]], legend: Legend) -> list[str]:
    """Return the fields with a class-like name, or else `name` and any other text field that repeats a value.

    If the legend knows all the values of some of those fields, only they are returned.
    """
    candidates = list(filter(is_class_field, filled))
    if not candidates and "name" in filled:
        repeating = (name for name, values in filled.items() if 1 < len(set(values)) < len(values))
        candidates = ["name", *(name for name in repeating if name != "name" and not _are_numbers(filled[name]))]
    known = known_keys(legend)
    return [name for name in candidates if set(map(class_key, filled[name])) <= known] or candidates


def _are_ids(values: Sequence[str]) -> bool:
    return all(value.isdecimal() for value in values if value)


def _are_numbers(values: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+\d.e]*", value) for value in values)


def _says_the_same(names: Sequence[str], other: Sequence[str]) -> bool:
    """Return whether a second field repeats the classes, or gives an id for each."""
    pairs = set(zip(map(class_key, names), map(class_key, other), strict=True))
    if not _are_ids(other) or _are_ids(names):
        return all(first == second for first, second in pairs)
    # Names and ids must pair up one to one.
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})
