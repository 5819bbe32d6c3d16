"""Maxar's image metadata, from an IMD or XML file or from the copy that an earlier stage embedded."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.locations import is_virtual, real_path
from matcli.io.protection import note_read

BAND_NAMES = {
    **{"P": "pan", "C": "coastal", "B": "blue", "G": "green", "Y": "yellow", "R": "red", "RE": "rededge"},
    **{"N": "nir", "N2": "nir2", **{f"S{number}": f"swir{number}" for number in range(1, 9)}},
}
ANGLES = {
    "sun_elevation": ("meanSunEl", "sunEl"),
    "sun_azimuth": ("meanSunAz", "sunAz"),
    "view_elevation": ("meanSatEl", "satEl"),
    "view_azimuth": ("meanSatAz", "satAz"),
    "off_nadir": ("meanOffNadirViewAngle", "offNadirViewAngle"),
}
MAX_BYTES = 64 << 20  # A long strip's XML, with its ephemeris, has a few megabytes.

TILE_IN_NAME = re.compile(r"[_-]R\d+C\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Metadata:
    """`fields` has upper-case keys such as IMAGE_1.SATID, in the file's order."""

    name: str
    fields: dict[str, str]

    @property
    def band_codes(self) -> list[str]:
        groups = (key.partition(".")[0] for key in self.fields if key.startswith("BAND_") and "." in key)
        return [group.removeprefix("BAND_") for group in dict.fromkeys(groups)]

    @property
    def band_names(self) -> list[str]:
        return [BAND_NAMES.get(code, code.lower()) for code in self.band_codes]

    def find(self, *names: str) -> str | None:
        """The first of these fields that is there, in whichever group."""
        for name in map(str.upper, names):
            for key, value in self.fields.items():
                if key == name or key.endswith("." + name):
                    return value
        return None

    def text(self, *names: str) -> str:
        value = self.find(*names)
        if not value:
            raise InputError(f"{self.name}: has no {names[0]}; give the vendor's complete IMD or XML with --metadata")
        return value

    def number(self, *names: str) -> float:
        text = self.text(*names)
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.name}: its {names[0]} is '{text}', not a number; use the vendor's own file")
        return value

    def acquired(self) -> datetime:
        text = self.text("firstLineTime", "earliestAcqTime")
        try:
            moment = datetime.fromisoformat(text)
        except ValueError as error:
            raise InputError(
                f"{self.name}: its firstLineTime '{text}' is not an ISO date; use the vendor's file"
            ) from error
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def angles(self) -> dict[str, float]:
        """In degrees; those that the file lacks are left out."""
        return {angle: self.number(*names) for angle, names in ANGLES.items() if self.find(*names)}


def read_metadata(path: Path, name: str) -> Metadata:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name}: is larger than {MAX_BYTES >> 20} MB, so not an IMD or XML file; check --metadata")
    note_read([path])
    text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    fields: dict[str, str] = {}
    for key, value in _xml_fields(text, name) if text.startswith("<") else _imd_fields(text, name):
        if fields.setdefault(key, value) != value:
            raise InputError(f"{name}: gives {key} twice, as '{fields[key]}' and '{value}'; keep one")
    return Metadata(name, fields)


def _imd_fields(text: str, name: str) -> Iterator[tuple[str, str]]:
    if not re.search(r"\bEND\s*;\W*$", text[-256:], re.IGNORECASE):
        raise InputError(f"{name}: is cut off or is not an IMD file, since it does not end with 'END;'; copy it again")
    group = ""
    for line in re.split(r"[;\r\n]", text):
        key, equals, value = line.partition("=")
        key, value = key.strip().upper(), value.strip().strip('"').strip()
        if key in ("BEGIN_GROUP", "END_GROUP"):
            group = f"{value.upper()}." if key == "BEGIN_GROUP" else ""
        elif equals and not value.startswith("("):
            yield group + key, value


def _xml_fields(text: str, name: str) -> Iterator[tuple[str, str]]:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{name}: is cut off or is not XML ({error}); copy it again") from error

    def tag(element: ElementTree.Element) -> str:
        return element.tag.rpartition("}")[2].upper()

    images = 0
    for child in next((element for element in root.iter() if tag(element) == "IMD"), ()):
        images += tag(child) == "IMAGE"
        group = f"IMAGE_{images}" if tag(child) == "IMAGE" else tag(child)
        leaves = [(f"{group}.{tag(leaf)}", leaf) for leaf in child] or [(group, child)]
        yield from ((key, (leaf.text or "").strip()) for key, leaf in leaves if not len(leaf))


def metadata_of(image: Raster) -> Metadata | None:
    """What the image carries, or else the file beside it: its own, or for a tile the whole scene's."""
    if "vendor" in image.meta:
        return Metadata(image.name, image.meta["vendor"])
    if image.is_piped or is_virtual(image.source):
        return None
    for path in dict.fromkeys([image.path, real_path(image.path)]):
        beside = {entry.name.lower(): entry for entry in path.parent.iterdir()}
        for stem in (path.stem, TILE_IN_NAME.sub("", path.stem)):
            for suffix in (".imd", ".xml"):
                sidecar = beside.get(stem.lower() + suffix)
                if sidecar and (metadata := read_metadata(sidecar, str(sidecar))).fields:
                    return metadata
    return None
