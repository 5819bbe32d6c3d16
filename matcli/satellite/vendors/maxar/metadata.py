"""Parsing Maxar's image metadata, which comes as an IMD file and as an XML file with the same fields."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from matcli.errors import InputError
from matcli.satellite.vendors.metadata_files import parse_xml

# The common name of each of Maxar's band codes.
BAND_NAMES = {
    "P": "pan",
    "C": "coastal",
    "B": "blue",
    "G": "green",
    "Y": "yellow",
    "R": "red",
    "RE": "rededge",
    "RE1": "rededge",  # Legion has two.
    "RE2": "rededge2",
    "N": "nir",
    "N2": "nir2",
    **{f"S{number}": f"swir{number}" for number in range(1, 9)},
}

_XML_SIGN = re.compile(r"<(\w+:)?(isd|IMD)[\s>]", re.IGNORECASE)
_IMD_SIGN = re.compile(r"\bBEGIN_GROUP\s*=", re.IGNORECASE)


def is_maxar_metadata(text: str) -> bool:
    """Return whether `text` looks like Maxar's IMD or XML, even if it is cut off."""
    return bool((_XML_SIGN if text.startswith("<") else _IMD_SIGN).search(text))


def parse_fields(text: str, name: str) -> dict[str, str]:
    """Return the fields of an IMD or XML file in its order, under upper-case keys such as IMAGE_1.SATID.

    An XML file that is not Maxar's has none. `name` is what messages call the file.
    """
    fields: dict[str, str] = {}
    for key, value in _xml_fields(text, name) if text.startswith("<") else _imd_fields(text, name):
        if fields.setdefault(key, value) != value:
            raise InputError(f"{name}: gives {key} twice, as '{fields[key]}' and '{value}'; keep one")
    return fields


def _imd_fields(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each `key = value;` statement, except for lists in brackets."""
    if not re.search(r"\bEND\s*;\W*$", text[-256:], re.IGNORECASE):
        raise InputError(f"{name}: is cut off or is not an IMD file, since it does not end with 'END;'; copy it again")
    prefix = ""
    for statement in re.split(r"[;\r\n]", text):
        key, equals, value = statement.partition("=")
        key = key.strip().upper()
        value = value.strip().strip('"').strip()
        if key == "BEGIN_GROUP":
            prefix = f"{value.upper()}."
        elif key == "END_GROUP":
            prefix = ""
        elif equals and not value.startswith("("):
            yield prefix + key, value


def _xml_fields(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each field of the IMD element, named as in an IMD file."""
    root = parse_xml(text, name)
    image_count = 0
    for child in next((element for element in root.iter() if _tag(element) == "IMD"), ()):
        group = _tag(child)
        if group == "IMAGE":  # An IMD file numbers these groups.
            image_count += 1
            group = f"IMAGE_{image_count}"
        leaves = [(f"{group}.{_tag(leaf)}", leaf) for leaf in child] or [(group, child)]
        yield from ((key, (leaf.text or "").strip()) for key, leaf in leaves if not len(leaf))


def _tag(element: ElementTree.Element) -> str:
    """Return an element's tag in upper case."""
    return element.tag.upper()
