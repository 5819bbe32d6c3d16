"""Legends: the id, name and colour of each class of a label raster or a map."""

import colorsys
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from matcli.errors import InputError
from matcli.io.locations import Location, display_name
from matcli.io.metadata import LegendItem
from matcli.io.streams import seekable
from matcli.tables.csv_tables import decoded_lines, open_text, read_small_table

MAX_ID = 255  # Label rasters and maps have 8 bits.
UNLABELLED = MAX_ID + 1  # Marks a pixel without a class in memory, where 0 may be a class. Files use `nodata_id`.
ID_COUNT = UNLABELLED + 1  # The length of an array that is indexed by class id.

# Under the id 0 or 255, these names mark the pixels that have no class.
_NO_CLASS = re.compile(
    r"|unlabell?ed|unclassified|undefined|unannotated|nodata|nolabel|noclass|none|null|void|ignored?"
)

_MATERIAL_COLOURS = {
    "asphalt": "#4d4d4d",
    "concrete": "#c8c3b4",
    "glass": "#7fdbe8",
    "tree": "#1b6e2e",
    "grass": "#8fd05a",
    "metal": "#9467bd",
    "ceramic": "#d9542b",
    "solar panel": "#f2c80f",
    "water": "#1f5fd0",
    "polymer": "#f28ec2",
    "soil": "#8c613c",
    "ground": "#b89f72",
    "road": "#7a7a7a",
    "building": "#c22f45",
    "vegetation": "#4ca64c",
    "forest": "#0f4d2a",
    "foliage": "#23913c",
    "sky": "#a6cdff",
    "wood": "#e8a13a",
    "gravel": "#a08fb0",
    "sand": "#f0dc96",
    "mud": "#5a3a1e",
    "snow": "#f4f8ff",
    "brick": "#a8321e",
}


class LegendEntry(NamedTuple):
    """The name and the colour of one class."""

    name: str  # Empty for a class that is known by its id alone.
    colour: str | None  # As #rrggbb.


Legend = dict[int, LegendEntry]  # By class id.


def read_legend(source: Location | None) -> Legend:
    """Read a CSV of `id,name,color`, or the labelmap.txt of a Pascal VOC export. None gives an empty legend."""
    if source is None:
        return {}
    name = display_name(source)
    with seekable(source) as path:
        legend = _read_voc_label_map(path, name) or _read_csv_legend(path, name)
    if max(legend, default=0) > MAX_ID or len(classes_of(legend)) > MAX_ID:
        raise InputError(f"{name}: maps hold {MAX_ID} classes, with ids up to {MAX_ID}; renumber it")
    return legend


def _read_voc_label_map(path: Path, name: str) -> Legend:
    """Return the classes in lines such as `road:128,0,0::`, numbered from 0; or none, if the file has other lines."""
    legend: Legend = {}
    with open_text(path) as stream:
        for line in map(str.strip, decoded_lines(stream, name)):
            found = re.fullmatch(r"([^:]+):(\d{1,3}),(\d{1,3}),(\d{1,3}):[^:]*:[^:]*", line)
            if found and max(colour := list(map(int, found.groups()[1:]))) <= 255:
                legend[len(legend)] = LegendEntry(found[1].strip(), "#" + bytes(colour).hex())
            elif line and not line.startswith("#"):
                return {}
    return legend


def _read_csv_legend(path: Path, name: str) -> Legend:
    legend: Legend = {}
    for row in read_small_table(path, ("id", "name"), ("id", "name", "color", "colour"), name):
        number = re.fullmatch(r"(\d{1,9})([.,]0*)?", row["id"])  # A spreadsheet may have saved 3 as 3.0 or 3,0.
        colour = row.get("color") or row.get("colour")
        if not number or (colour and not re.fullmatch("#?[0-9a-fA-F]{6}", colour)):
            raise InputError(
                f"{name}: the row of '{row['name']}' needs a whole id and a color like #3C1098; correct it"
            )
        entry = LegendEntry(row["name"], "#" + colour.lstrip("#").lower() if colour else None)
        if legend.setdefault(int(number[1]), entry) != entry:
            raise InputError(f"{name}: has the id {number[1]} twice; keep one")
    return legend


def numbered_legend(classes: Iterable[str]) -> Legend:
    """Return a legend that numbers these class names from 1, as a photo model's maps do."""
    return {number: LegendEntry(name, None) for number, name in enumerate(classes, 1)}


def classes_of(legend: Legend) -> Legend:
    """Return the legend without the rows that only say which id or colour is unlabelled."""
    return {
        number: entry
        for number, entry in legend.items()
        if number not in (0, MAX_ID) or not _NO_CLASS.fullmatch(re.sub(r"[\W_]+", "", entry.name.lower()))
    }


def nodata_id(legend: Legend) -> int:
    """Return the id that a file of these classes uses for unlabelled pixels: 0, or else the highest free one."""
    return next(number for number in (0, *range(MAX_ID, 0, -1)) if number not in legend)


def class_title(number: int, entry: LegendEntry) -> str:
    """Return what to call the class with the id `number`: its name, or else `class 7`."""
    return entry.name or f"class {number}"


def colour_of(number: int, entry: LegendEntry) -> str:
    """Return a class's colour as #rrggbb: its own, that of a well-known material, or one made from its id."""
    material = entry.name.lower().replace("_", " ")
    known = _MATERIAL_COLOURS.get(material) or _MATERIAL_COLOURS.get(material.removesuffix("s"))
    return entry.colour or known or _colour_from_id(number)


def _colour_from_id(number: int) -> str:
    """Return a colour that differs clearly from those of nearby ids."""
    hue = number * 0.618034 % 1  # Steps of the golden ratio spread evenly round the colour wheel.
    brightness = (0.9, 0.65, 0.8)[number % 3]
    return "#" + bytes(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.7, brightness)).hex()


def rgb(colour: str) -> tuple[int, ...]:
    """Return the red, green and blue of a colour #rrggbb, each from 0 to 255."""
    return tuple(bytes.fromhex(colour[1:]))


def legend_to_json(legend: Legend) -> list[LegendItem]:
    """Return a legend as the descriptions of rasters and models hold it. Every class gets a colour."""
    return [{"id": number, "name": entry.name, "color": colour_of(number, entry)} for number, entry in legend.items()]


def legend_from_json(entries: Iterable[LegendItem]) -> Legend:
    """Return the legend that `legend_to_json` stored. A damaged one raises KeyError, TypeError or ValueError."""
    return {
        int(entry["id"]): LegendEntry(str(entry["name"]), f"#{int(entry['color'][1:], 16):06x}") for entry in entries
    }
