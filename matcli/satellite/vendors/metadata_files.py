"""Reading the vendors' metadata files, which may lie in an archive, and may be damaged or hostile."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from matcli.errors import InputError
from matcli.io.archives import files_in, read_start, shown
from matcli.io.protection import note_read

MAX_METADATA_BYTES = 64 << 20  # A long strip's XML, with its ephemeris, has a few megabytes.
_MAX_QUOTED_LENGTH = 40
_NO_FILE_NAME = re.compile(r"[:<{}\x00-\x1f]|[^/]{200}|.{1000}")  # GDAL's own syntax, or too long for a file.


@dataclass(frozen=True)
class Fields:
    """Named values from a metadata file. One that is missing or damaged raises InputError, which names the file.

    Attributes:
        name: What messages call the file.
        values: The text of each field.
    """

    name: str
    values: Mapping[str, str]

    @classmethod
    def of_xml(cls, name: str, element: ElementTree.Element | None) -> Fields:
        """Return the text of all that lies below an element, by tag. Of a tag that repeats, the first counts."""
        below = [] if element is None else list(element.iter())
        return cls(name, {child.tag: " ".join((child.text or "").split()) for child in reversed(below)})

    def __contains__(self, key: str) -> bool:
        return bool(self.values.get(key))

    def text(self, key: str) -> str:
        """Return the text of a field, or raise InputError if it is missing or empty."""
        if key not in self:
            raise InputError(f"{self.name}: has no {key}; use the vendor's complete file")
        return self.values[key]

    def number(self, key: str) -> float:
        """Return a field that must be a finite number."""
        try:
            value = float(self.text(key))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self._damaged(key, "a number")
        return value

    def positive(self, key: str) -> float:
        """Return a field that must be a number above zero."""
        if self.number(key) <= 0:
            raise self._damaged(key, "above zero")
        return self.number(key)

    def cloud_share(self, key: str) -> float | None:
        """Return a percentage as a share from 0 to 1, or None if it is missing, or negative for "not assessed"."""
        return min(self.number(key) / 100, 1) if key in self and self.number(key) >= 0 else None

    def time(self, *keys: str) -> datetime:
        """Return the time in one field, or in one for the date and one for the time of day. UTC is the default."""
        try:
            moment = datetime.fromisoformat("T".join(map(self.text, keys)))
        except ValueError as error:
            raise self._damaged(keys[-1], "part of an ISO date") from error
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def _damaged(self, key: str, expected: str) -> InputError:
        value = self.values[key][:_MAX_QUOTED_LENGTH]
        return InputError(f"{self.name}: its {key} is {value!r}, which is not {expected}; use the vendor's own file")


def read_metadata_text(path: Path, name: str) -> str:
    """Return the text of a metadata file, and note it as an input so that no output replaces it."""
    content = read_start(path, MAX_METADATA_BYTES + 1)
    if len(content) > MAX_METADATA_BYTES:
        raise InputError(
            f"{name}: is larger than {MAX_METADATA_BYTES >> 20} MB, so not a vendor's metadata; give the vendor's file"
        )
    note_read([path])
    return content.decode("utf-8-sig", errors="replace").strip()


def has_root(text: str, tag: str) -> bool:
    """Return whether `text` is XML that opens with an element whose tag matches the pattern, even if it is cut off."""
    return text.startswith("<") and bool(re.search(rf"<(\w+:)?(?:{tag})[\s>]", text[:4096]))


def parse_xml(text: str, name: str) -> ElementTree.Element:
    """Return the root of an XML document, with the namespaces taken off all tags."""
    if "<!ENTITY" in text:  # They can expand without bound, or name other files.
        raise InputError(f"{name}: declares XML entities, which no vendor's metadata does; use the vendor's own file")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{name}: is cut off or is not XML ({error}); copy it again") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_xml(path: Path) -> ElementTree.Element:
    """Return the root of an XML file, as `parse_xml` does."""
    return parse_xml(read_metadata_text(path, shown(path)), shown(path))


def find_file(folder: Path, *names: str) -> Path | None:
    """Return the first of these files that a folder has, in any letter case."""
    present = {file.name.lower(): file for file in files_in(folder)}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def path_inside(metadata: Path, reference: str) -> Path:
    """Return the path of a file that a metadata file names, or raise InputError if it leaves that file's folder."""
    relative = PurePosixPath(reference.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or _NO_FILE_NAME.search(reference):
        raise InputError(
            f"{shown(metadata)}: names the file {reference[:80]!r}, which is outside the delivery; "
            "use the vendor's own file"
        )
    return metadata.parent / relative


def required_file(metadata: Path, reference: str, role: str) -> Path:
    """Return a file that a metadata file names and that must be there. `role` says what it is, for the message."""
    path = path_inside(metadata, reference)
    if found := find_file(path.parent, path.name):
        return found
    raise InputError(f"{shown(metadata)}: its {role} is missing ({path.name}); get the whole delivery")
